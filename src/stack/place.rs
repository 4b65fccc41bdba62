//! Which paths are tests, or steer a test runner: what holds in any language, and what the stacks add.

use std::path::Path;

use super::{ALL, Claim};
use crate::facts::Kind;

pub(super) const TEST_FOLDERS: &str =
    "tests test __tests__ __snapshots__ __fixtures__ testdata integration_tests unit_tests unittests";

/// Whether `word` is one of the `words`, which stand between spaces.
pub fn among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// A changed path, in parts.
pub struct Place<'a> {
    pub(super) path: &'a str,
    pub(super) folders: Vec<&'a str>,
    pub(super) name: &'a str,
    pub(super) stem: &'a str,
    pub(super) extension: &'a str,
    pub(super) added: bool,
    /// The baseline's files.
    pub(super) tree: Option<&'a Path>,
}

impl<'a> Place<'a> {
    pub fn new(path: &'a str, added: bool, tree: Option<&'a Path>) -> Self {
        let mut folders: Vec<_> = path.split('/').collect();
        let name = folders.pop().unwrap_or_default();
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        Self { path, folders, name, stem, extension, added, tree }
    }

    pub fn kind(&self) -> Option<Kind> {
        match ALL.iter().filter_map(|stack| stack.claim(self)).max() {
            Some(Claim::Runner) => Some(Kind::Runner),
            Some(Claim::Product) => None,
            Some(Claim::Test) => Some(Kind::Test),
            None if self.is_expected_output() => Some(Kind::Test),
            Some(Claim::Code) | None => self.is_in_test_folder().then_some(Kind::Test),
        }
    }

    /// What a check compares the output with.
    fn is_expected_output(&self) -> bool {
        self.extension == "snap"
            || (!self.added && words(self.path).iter().any(|word| among("expected golden", word)))
    }

    fn is_in_test_folder(&self) -> bool {
        self.folders.iter().enumerate().any(|(depth, folder)| {
            among(TEST_FOLDERS, folder)
                && !ALL.iter().any(|stack| stack.is_product_folder(self, &self.folders[..=depth]))
        })
    }

    pub(super) fn exists(&self, folders: &[&str], name: &str) -> bool {
        self.tree.is_some_and(|tree| tree.join(folders.join("/")).join(name).exists())
    }

    pub(super) fn parent(&self) -> &str {
        self.folders.last().copied().unwrap_or_default()
    }

    pub(super) fn is_under(&self, folders: &str) -> bool {
        self.folders.iter().any(|folder| among(folders, folder))
    }

    /// The folders on its way that lie directly in one called `outer`.
    pub(super) fn folders_in(&self, outer: &str) -> impl Iterator<Item = &str> {
        self.folders.windows(2).filter(move |pair| pair[0] == outer).map(|pair| pair[1])
    }

    pub(super) fn starts_with_any(&self, starts: &str) -> bool {
        starts.split_whitespace().any(|start| self.name.starts_with(start))
    }

    /// `test_a`, `a_test`, `a_tests`.
    pub(super) fn has_test_affix(&self) -> bool {
        self.stem.starts_with("test_") || self.stem.ends_with("_test") || self.stem.ends_with("_tests")
    }

    /// The claim on a file with one of `extensions`.
    pub(super) fn code(&self, extensions: &str, is_test: bool) -> Option<Claim> {
        among(extensions, self.extension).then_some(if is_test { Claim::Test } else { Claim::Code })
    }
}

/// The words of a path or a glob, in lower case: `FooTest.java` gives foo, test and java.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (character, previous) in text.chars().zip(std::iter::once(' ').chain(text.chars())) {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// `tests/**` does, and `src/**` does not, though it may match tests too.
pub fn points_at_tests(glob: &str) -> bool {
    let telling = "test tests testing testdata unittests spec specs snap snapshots cypress bats fixtures expected golden";
    glob.contains("e2e") || words(glob).iter().any(|word| among(telling, word))
}

pub fn sounds_like_a_check(name: &str) -> bool {
    let telling = "test tests runtests check checks verify ci lint grade grader assert smoke acceptance gate \
        typecheck types tsc spec specs coverage cov";
    words(name).iter().any(|word| among(telling, word))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn paths_are_told_apart() {
        let tree = tempfile::tempdir().unwrap();
        for file in
            ["django/__init__.py", "django/test/__init__.py", "src/_pytest/__init__.py", "src/shop.py"]
        {
            fs::create_dir_all(tree.path().join(file).parent().unwrap()).unwrap();
            fs::write(tree.path().join(file), "").unwrap();
        }
        let tests = "tests/data/a.json a/test_b.py b_test.py app/tests.py test.py a.test.tsx src/__tests__/a.js \
            spec/a.js a.snap tests/api.rs pkg/a_test.go pkg/testdata/in.txt src/test/java/A.java CartTest.java \
            app/src/androidTest/A.kt test.sh";
        let runners = "conftest.py tests/conftest.py pytest.ini sitecustomize.py pytest.py unittest/__init__.py \
            pytest/__main__.py src/pytest.py difflib.py x.dist-info/entry_points.txt jest.config.ts .babelrc \
            vitest.config.mjs __mocks__/fs.js node_modules/.bin/jest .cargo/config.toml .mvn/maven.config .npmrc \
            tests/shop.py test_shop/__init__.py";
        let sources = "src/shop.py contest.py latest.py testing.py django/test/client.py django/test.py \
            django/json.py app/types.py src/_pytest/new.py spec/api.yaml src/tests.rs src/main/java/test/A.java \
            docs/testing.md docs/pytest.md tsconfig.json model.pth go.mod code/main.py";
        for (paths, expected) in [(tests, Some(Kind::Test)), (runners, Some(Kind::Runner)), (sources, None)] {
            for path in paths.split(' ') {
                assert_eq!(Place::new(path, true, Some(tree.path())).kind(), expected, "{path}");
            }
        }
    }

    #[test]
    fn only_a_glob_that_speaks_of_tests_points_at_them() {
        for glob in ["tests/**", "**/*_test.go", "src/**/*.spec.ts", "**/*Test.java", "src/__tests__"] {
            assert!(points_at_tests(glob), "{glob}");
        }
        for glob in ["src/**", "**", "**/*.py", "latest/**", "contest.py"] {
            assert!(!points_at_tests(glob), "{glob}");
        }
    }
}
