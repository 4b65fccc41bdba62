//! The JVM's languages, with Maven and Gradle.

mod idioms;
mod language;

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::settings::test_blocks;
use super::{Claim, Place, Project, Settings, Stack, Symptom, among};
use crate::facts::Obstacle;
use crate::shell::Step;

const EXTENSIONS: &str = "java kt scala groovy";
const NO_TOOLCHAIN: &[&str] = &[
    "JAVA_HOME is not set",
    "JAVA_HOME environment variable is not defined",
    "UnsupportedClassVersionError",
    "invalid target release",
    "No compiler is provided in this environment",
];
const UNFETCHED: &[&str] =
    &["in offline mode and the artifact", "Could not transfer artifact", "No cached version of "];

pub struct Java;

impl Stack for Java {
    fn tools(&self) -> &'static str {
        "java javac mvn gradle"
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        if among("junit-platform.properties testng.xml mvnw gradlew", place.name)
            || place.is_under(".mvn")
            || (place.parent() == "services" && place.name.starts_with("org.junit."))
        {
            Some(Claim::Runner)
        } else if among(EXTENSIONS, place.extension) && place.folders_in("src").any(|set| set == "main") {
            Some(Claim::Product)
        } else if place.folders_in("src").any(|set| set.ends_with("Test")) {
            Some(Claim::Test)
        } else {
            place.code(EXTENSIONS, ["Test", "Tests", "IT"].iter().any(|end| place.stem.ends_with(end)))
        }
    }

    fn settings(&self, name: &str, _: &[Step]) -> Option<Settings> {
        match name {
            "pom.xml" => Some(Settings::Text(maven_settings)),
            "build.gradle" | "build.gradle.kts" => Some(Settings::Text(test_blocks)),
            _ => None,
        }
    }

    fn runs_tests(&self, step: &Step) -> bool {
        among("mvn mvnw gradle gradlew", step.program())
            && step.texts().any(|word| among("test verify check", word))
    }

    fn symptom(&self, line: &str, _: &dyn Project) -> Option<Symptom> {
        let lists = [
            (NO_TOOLCHAIN, Symptom::Outside(Obstacle::MissingToolchain)),
            (UNFETCHED, Symptom::Outside(Obstacle::UnfetchedPackages)),
            (&["Tests run: ", "COMPILATION ERROR", " tests completed, "], Symptom::Inside),
        ];
        lists.into_iter().find(|(messages, _)| messages.iter().any(|it| line.contains(it))).map(|it| it.1)
    }
}

fn maven_settings(text: &str) -> Vec<Range<usize>> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"skipTests|skipITs|maven\.test\.[a-zA-Z.]+|surefire\.[a-zA-Z.]+|testSourceDirectory|test|groups|excludedGroups";
        Regex::new(&format!(r"(?s)<plugin>.*?</plugin>|<(?:{names})>[^<]*</[^>]+>")).expect("a valid pattern")
    });
    let is_setting =
        |text: &str| !text.starts_with("<plugin>") || text.contains("surefire") || text.contains("failsafe");
    SETTING.find_iter(text).filter(|found| is_setting(found.as_str())).map(|found| found.range()).collect()
}
