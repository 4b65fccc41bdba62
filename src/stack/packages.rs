//! What a repository's packages are called, and how a published package shows once it is installed.

use std::collections::BTreeSet;

use super::ALL;
use super::recipe::{Folder, Survey};
use super::symptoms::between;

impl Folder<'_> {
    pub(super) fn package_names(self) -> Vec<String> {
        let (python, go, maven) = (self.toml("pyproject.toml"), self.text("go.mod"), self.text("pom.xml"));
        let (node, rust) = (self.json("package.json"), self.toml("Cargo.toml"));
        let (setup_cfg, setup_py) = (self.text("setup.cfg"), self.text("setup.py"));
        let gradle = self.text("settings.gradle") + &self.text("settings.gradle.kts");
        let declared = [
            node["name"].as_str(),
            rust["package"]["name"].as_str(),
            python["project"]["name"].as_str(),
            python["tool"]["poetry"]["name"].as_str(),
            assigned(&setup_cfg, "name"),
            assigned(&setup_py, "NAME").or(assigned(&setup_py, "name")),
            go.lines().find_map(|line| line.strip_prefix("module ")).map(str::trim),
            between(maven.rsplit("</parent>").next().unwrap_or_default(), "<artifactId>", "<"),
            assigned(&gradle, "rootProject.name"),
        ];
        declared.into_iter().flatten().filter(|name| !name.is_empty()).map(String::from).collect()
    }
}

/// The word that `key` is first set to, at the start of a line or of a call.
fn assigned<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = |part: &'a str| part.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=');
    let value = text.split(['\n', '(']).find_map(value)?;
    value.split([' ', '"', '\'', ',', ')', '\r']).find(|word| !word.is_empty())
}

impl Survey<'_> {
    /// In their [`plain_name`]s.
    pub fn own_packages(&self) -> BTreeSet<String> {
        let folders: BTreeSet<_> = self.marks().map(|(folder, _)| folder).chain([""]).collect();
        let names = folders.into_iter().flat_map(|folder| self.folder(folder).package_names());
        names.map(|name| plain_name(&name)).collect()
    }
}

/// The [`plain_name`] of the published package that an installed file stands for. `read` gives installed files.
pub fn published(path: &str, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    ALL.iter().find_map(|stack| stack.published(path, read)).map(|name| plain_name(&name))
}

/// The same for all of a package's spellings, and for each of a Go module's major versions.
pub fn plain_name(name: &str) -> String {
    let major = name.rsplit_once("/v").filter(|(_, number)| number.parse::<u32>().is_ok());
    major.map_or(name, |(name, _)| name).to_lowercase().replace(['_', '.'], "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_by_any_of_its_stacks_files() {
        let rows = [
            ("package.json", r#"{"name": "my-fares"}"#),
            ("lib/pyproject.toml", "[project]\nname = \"My_Fares\""),
            ("setup.py", "setup(\n    name='my.fares',\n)"),
            ("setup.py", "NAME = \"my-fares\"\r\nsetup(name=NAME)"),
            ("setup.cfg", "[metadata]\nname = my-fares\n"),
            ("crates/a/Cargo.toml", "[package]\nname = \"my_fares\""),
            ("go.mod", "module my-fares/v2\n"),
            ("pom.xml", "<parent><artifactId>all</artifactId></parent><artifactId>my-fares</artifactId>"),
            ("settings.gradle", "rootProject.name = 'my-fares'"),
        ];
        for (path, text) in rows {
            let (top, edited) = (tempfile::tempdir().unwrap(), |it: &str| (it == path).then(|| text.into()));
            let survey =
                Survey { top: top.path(), files: &[path.into()], host_has: &|_| false, edited: &edited };
            assert_eq!(Vec::from_iter(survey.own_packages()), ["my-fares"], "{text}");
        }
    }

    #[test]
    fn a_published_package_is_told_from_a_build_of_the_clone() {
        let read = |path: &str| match path {
            "node_modules/next/package.json" => Some(r#"{"name": "fares"}"#.into()),
            "own/fares-1.0.dist-info/direct_url.json" => Some(r#"{"url": "file:///workspace"}"#.into()),
            "git/fares-1.0.dist-info/direct_url.json" => Some(r#"{"url": "https://example.org/a"}"#.into()),
            ".m2/repository/org/x/fares/maven-metadata-local.xml" => Some("<version>2.1</version>".into()),
            _ => None,
        };
        let rows = [
            ("node_modules/next/package.json", Some("fares")),
            ("dist/package.json", None),
            ("lib/my_fares-2.0.dist-info/INSTALLER", Some("my-fares")),
            ("git/fares-1.0.dist-info/INSTALLER", Some("fares")),
            ("own/fares-1.0.dist-info/INSTALLER", None),
            (".cache/uv/archive-v0/x/fares-1.0.dist-info/METADATA", None),
            (".cargo/registry/cache/index-1/base-64-0.2.1-rc.1.crate", Some("base-64")),
            (".cargo/git/db/fares-0a1b/HEAD", Some("fares")),
            ("target/package/fares-1.0.0.crate", None),
            ("go/pkg/mod/cache/download/example.com/!fares/v2/@v/v2.0.1.zip", Some("example-com/fares")),
            ("go/pkg/mod/cache/download/example.com/fares/@v/v1.0.0.mod", None),
            (".m2/repository/org/x/fares/2.0/fares-2.0.jar", Some("fares")),
            (".m2/repository/org/x/fares/2.1/fares-2.1.jar", None),
            (".gradle/caches/modules-2/files-2.1/org.x/fares/2.0/0a1b/fares-2.0.jar", Some("fares")),
            ("target/fares-2.0.jar", None),
        ];
        for (path, expected) in rows {
            assert_eq!(published(path, &read).as_deref(), expected, "{path}");
        }
    }
}
