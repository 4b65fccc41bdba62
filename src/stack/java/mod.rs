//! The JVM's languages, with Maven and Gradle.

mod console;
mod idioms;
mod language;

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::launch::{adding, dropping};
use super::recipe::{Folder, Recipe};
use super::settings::test_blocks;
use super::{Claim, Place, Project, Settings, Stack, Symptom, among};
use crate::facts::{Obstacle, TestReport};
use crate::shell::{Step, Word};

const MAVEN_FILES: &str = "pom.xml";
const GRADLE_FILES: &str = "*.gradle *.gradle.kts *.versions.toml gradle.properties";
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

const MAVEN: &str = "mvn mvnw";
const GRADLE: &str = "gradle gradlew";
const REPORTS: &[&str] =
    &["*/surefire-reports/TEST-*.xml", "*/failsafe-reports/TEST-*.xml", "*/build/test-results/*TEST-*.xml"];

pub struct Java;

impl Stack for Java {
    fn tools(&self) -> &'static str {
        "java javac mvn gradle"
    }

    fn package_files(&self) -> &'static [&'static str] {
        &[MAVEN_FILES, GRADLE_FILES]
    }

    fn published(&self, path: &str, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        let mut above =
            std::path::Path::new(path.strip_suffix(".jar")?).ancestors().filter_map(|it| it.to_str());
        // Gradle keeps each file in a folder of its own, below the version's.
        let (_, depth) =
            [(".m2/repository/", 1), ("/files-2.1/", 2)].into_iter().find(|it| path.contains(it.0))?;
        let (version, artifact) = (crate::shell::file_name(above.nth(depth)?), above.next()?);
        let built = read(&format!("{artifact}/maven-metadata-local.xml")).unwrap_or_default();
        (!built.contains(&format!(">{version}<"))).then(|| crate::shell::file_name(artifact).into())
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        let starter = |wrapper: &str, own: &'static str| match folder.has(wrapper) {
            true => (format!("./{wrapper}"), vec!["java"]),
            false => (own.to_string(), vec![own]),
        };
        let has_any = |names: &str| names.split(' ').any(|name| folder.has(name));
        // Both fetch a part of what tests need only when they run some.
        if folder.has("pom.xml") {
            let (maven, tools) = starter("mvnw", "mvn");
            return Some(Recipe {
                name: "Java (Maven)".into(),
                tools,
                setup: vec![format!("{maven} -B test -Dmaven.test.failure.ignore")],
                setup_again: MAVEN_FILES.split(' ').collect(),
                // Maven skips the modules that need one with a red test. Its reports still name that test.
                checks: vec![format!("{maven} -B --offline test -Dmaven.test.failure.ignore")],
                reaches_below: true,
                ..Recipe::default()
            });
        }
        let (gradle, tools) = starter("gradlew", "gradle");
        has_any("build.gradle build.gradle.kts settings.gradle settings.gradle.kts").then(|| Recipe {
            name: "Java (Gradle)".into(),
            tools,
            setup: vec![
                format!("{gradle} --no-daemon testClasses"),
                format!("{{ {gradle} --no-daemon --continue test || true; }}"),
            ],
            setup_again: GRADLE_FILES.split(' ').collect(),
            checks: vec![format!("{gradle} --no-daemon --offline --no-build-cache test")],
            reaches_below: true,
            ..Recipe::default()
        })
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

    fn go_on_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        if !reaches_tests(step) {
            return Vec::new();
        }
        let has = |options: &str| step.texts().any(|word| among(options, word));
        let option = match among(MAVEN, step.program()) {
            true if has("-fae --fail-at-end -fn --fail-never") => "-Dsurefire.skipAfterFailureCount=0",
            true => "--fail-at-end -Dsurefire.skipAfterFailureCount=0",
            false if has("--continue") => "",
            false => "--continue",
        };
        let mut changes = dropping(&step.words, "-ff --fail-fast -Dsurefire.skipAfterFailureCount", "");
        changes.push(adding(&step.words[0], option));
        changes
    }

    fn report_files(&self, steps: &[Step]) -> &'static [&'static str] {
        if steps.iter().any(reaches_tests) { REPORTS } else { &[] }
    }

    fn read(&self, lines: &mut Vec<&str>, _: &[Step]) -> Vec<TestReport> {
        [console::launcher(lines), console::core(lines)].into_iter().flatten().collect()
    }

    fn heading<'a>(&self, line: &'a str) -> Option<&'a str> {
        // Surefire: "[ERROR] total(shop.ShopTest)  Time elapsed: 0.1 s  <<< FAILURE!"
        if line.ends_with("<<< FAILURE!") || line.ends_with("<<< ERROR!") {
            return line.trim_start_matches("[ERROR] ").split([' ', '(']).next();
        }
        // Gradle: "ShopTest > total() FAILED"
        let by_gradle = line.strip_suffix(" FAILED").filter(|test| test.contains(" > "));
        let is_summary = line.ends_with("] Results:") || line.contains(" tests completed, ");
        by_gradle.or(is_summary.then_some("")).or_else(|| console::heading(line))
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

/// `mvn package` and `gradle build` run the tests on their way.
fn reaches_tests(step: &Step) -> bool {
    let is_task = |word: &str| {
        let task = word.rsplit(':').next().unwrap_or(word);
        among("test integration-test verify package install check build", task) || task.ends_with("Test")
    };
    let skips =
        |word: &str| among("-DskipTests -DskipTests=true -Dmaven.test.skip=true -Dmaven.test.skip", word);
    (among(MAVEN, step.program()) || among(GRADLE, step.program()))
        && step.texts().any(is_task)
        && !step.texts().any(skips)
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
