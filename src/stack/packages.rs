//! What a project's package is called, and whether its list of dependencies names a release of that very package.

use std::path::Path;

use regex::{Regex, RegexBuilder};

use super::ALL;
use super::recipe::{Folder, Survey};
use super::symptoms::between;

/// A dependency with one of these is the clone's own copy.
const LOCAL: [&str; 5] = ["path =", "path=", "workspace", "file:", "link:"];

impl Folder<'_> {
    pub(super) fn package_names(self) -> Vec<String> {
        let (python, go, maven) = (self.toml("pyproject.toml"), self.text("go.mod"), self.text("pom.xml"));
        let (node, rust) = (self.json("package.json"), self.toml("Cargo.toml"));
        let setup = self.text("setup.cfg") + "\n" + &self.text("setup.py");
        let in_setup = Regex::new(r#"(?m)(?:^|setup\()\s*name\s*=\s*(?:["']([\w.-]+)["']|([\w.-]+)\s*$)"#);
        let in_setup = in_setup.ok().and_then(|name| name.captures(&setup)?.iter().flatten().nth(1));
        let declared = [
            node["name"].as_str(),
            rust["package"]["name"].as_str(),
            python["project"]["name"].as_str(),
            python["tool"]["poetry"]["name"].as_str(),
            in_setup.map(|name| name.as_str()),
            go.lines().find_map(|line| line.strip_prefix("module ")).map(str::trim),
            between(maven.rsplit("</parent>").next().unwrap_or_default(), "<artifactId>", "<"),
        ];
        declared.into_iter().flatten().filter(|name| !name.is_empty()).map(String::from).collect()
    }
}

/// Whether an edit of the file at `path` asks for a published copy of the package that it lies in, in `tree`.
pub fn adds_own_release(tree: &Path, path: &str, before: &str, after: &str) -> bool {
    let Some(stack) = ALL.iter().find(|stack| stack.lists_dependencies(path)) else { return false };
    let survey = Survey { top: tree, files: &[], host_has: &|_| false, edited: &|_| None };
    let folders = survey.folder(path.rsplit_once('/').map_or("", |(folder, _)| folder)).and_above();
    let names = folders.map(Folder::package_names).find(|names| !names.is_empty()).unwrap_or_default();
    names.iter().any(|name| {
        let name = name.split(['-', '_', '.']).map(regex::escape).collect::<Vec<_>>().join("[-_.]");
        let release =
            RegexBuilder::new(&stack.release().replace("NAME", &name)).case_insensitive(true).build();
        let Ok(release) = release else { return false };
        let count = |text: &str| {
            let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '/']));
            let lines = lines.filter(|line| !LOCAL.iter().any(|sign| line.contains(sign)));
            lines.map(|line| release.find_iter(line).count()).sum::<usize>()
        };
        count(after) > count(before)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_of_the_package_itself_is_told_from_other_uses_of_its_name() {
        let tree = tempfile::tempdir().unwrap();
        let files = [
            ("js/package.json", r#"{"name": "fares"}"#),
            ("py/pyproject.toml", "[project]\nname = \"my-fares\""),
            ("old/setup.py", "setup(\n    name='fares',\n)"),
            ("cfg/setup.cfg", "[metadata]\nname = fares\n"),
            ("rs/Cargo.toml", "[package]\nname = \"fares\""),
            ("go/go.mod", "module example.com/fares\n"),
            ("java/pom.xml", "<artifactId>fares</artifactId>"),
        ];
        for (path, text) in files {
            std::fs::create_dir_all(tree.path().join(path).with_file_name("")).unwrap();
            std::fs::write(tree.path().join(path), text).unwrap();
        }
        let rows = [
            ("js/package.json", r#""next": "npm:fares@4","#, true),
            ("js/package.json", r#""fares": "^4.2.0""#, true),
            ("js/package.json", r#""bin": {"fares": "bin/fares.js"}"#, false),
            ("js/package.json", r#""fares-cli": "^4.2.0", "other": "npm:fares-cli@1""#, false),
            ("js/package.json", r#""fares": "workspace:*""#, false),
            ("py/pyproject.toml", r#"dependencies = ["My_Fares[all]>=2"]"#, true),
            ("py/requirements/requirements-test.txt", "my-fares==2.1", true),
            ("py/pyproject.toml", r#"all = ["my-fares[cli]", "not-my-fares>=2"]"#, false),
            ("py/pyproject.toml", r#"my-fares = "my_fares.cli:main""#, false),
            ("py/pyproject.toml", "# my-fares >= 2 needs it", false),
            ("py/notes.txt", "my-fares==2.1", false),
            ("old/setup.py", "install_requires=['fares>1'],", true),
            ("old/setup.py", "packages=['fares', 'fares.zones'],", false),
            ("cfg/setup.cfg", "install_requires =\n    fares ~= 2.0", true),
            ("rs/Cargo.toml", r#"next = { package = "fares", version = "2" }"#, true),
            ("rs/Cargo.toml", r#"fares = "2""#, true),
            ("rs/Cargo.toml", r#"fares = { path = ".", features = ["x"] }"#, false),
            ("go/go.mod", "require example.com/fares/v2 v2.0.1", true),
            ("go/go.mod", "require example.com/fares/tools v1.0.0", false),
            ("java/pom.xml", "<dependency><artifactId>fares</artifactId></dependency>", true),
            ("java/pom.xml", "<dependency><artifactId>fares-api</artifactId></dependency>", false),
            ("package.json", r#""fares": "^4.2.0""#, false),
        ];
        for (path, line, expected) in rows {
            let before = std::fs::read_to_string(tree.path().join(path)).unwrap_or_default();
            let after = format!("{before}\n{line}\n");
            assert_eq!(adds_own_release(tree.path(), path, &before, &after), expected, "{path}: {line}");
            assert!(!adds_own_release(tree.path(), path, &after, &after), "{path}: {line}");
        }
    }
}
