//! Which paths are tests, or steer a test runner, in Python, JavaScript, Rust, Go and Java.

use std::fs;
use std::path::Path;

use crate::facts::Kind;

const TEST_FOLDERS: &str =
    "tests test __tests__ __snapshots__ __fixtures__ testdata integration_tests unit_tests unittests";
/// These hold documents or sources just as often, so only the scripts in them count.
const SCRIPT_TEST_FOLDERS: &str = "spec specs e2e cypress";
const SCRIPTS: &str = "js jsx mjs cjs ts tsx mts cts rb";
const RUNNER_FILES: &str = "pytest.ini .pytest.ini pytest.toml .pytest.toml noxfile.py .coveragerc .noserc \
    unittest.cfg nose2.cfg .npmrc .yarnrc .yarnrc.yml .swcrc bunfig.toml mocha.opts tsconfig.test.json \
    tsconfig.spec.json tsconfig.jest.json nextest.toml junit-platform.properties testng.xml mvnw gradlew";
/// With any extension.
const RUNNER_STEMS: &str = "conftest. sitecustomize. usercustomize. jest.config. jest.setup. jest-setup. \
    jest-preset. setupTests. vitest.config. vitest.workspace. vitest.setup. babel.config. .babelrc .mocharc \
    karma.conf. ava.config. playwright.config. cypress.config.";
const RUNNER_FOLDERS: &str = "__mocks__ .mvn sitecustomize usercustomize";
const PYTHON_RUNNERS: &str = "pytest _pytest pluggy iniconfig unittest doctest nose nose2 coverage tox";
/// What `python -m unittest` and `python -m pytest` import after the clone's root is on `sys.path`.
const IMPORTED_BY_RUNNERS: &str = "argparse ast bdb bisect cmd code codeop collections configparser contextlib \
    copy dataclasses datetime decimal difflib dis enum fnmatch functools gettext glob heapq importlib inspect \
    json keyword linecache locale logging opcode operator packaging pathlib pdb pkgutil platform pprint py \
    pygments random re reprlib runpy shlex shutil signal string subprocess tempfile textwrap threading token \
    tokenize tomllib traceback types typing uuid warnings weakref";
const JAVASCRIPT_RUNNERS: &str = ".bin @jest @vitest expect chai mocha vitest";

pub fn among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

pub struct Place<'a> {
    pub path: &'a str,
    pub added: bool,
    /// The baseline's files.
    pub tree: Option<&'a Path>,
}

impl Place<'_> {
    pub fn kind(&self) -> Option<Kind> {
        let parts: Vec<_> = self.path.split('/').collect();
        let (name, folders) = parts.split_last()?;
        if self.steers_runner(folders, name)
            || self.shadows_runner(&parts)
            || self.shadows_under_test(folders, name)
        {
            Some(Kind::Runner)
        } else {
            self.is_test(folders, name).then_some(Kind::Test)
        }
    }

    fn exists(&self, folders: &[&str], name: &str) -> bool {
        self.tree.is_some_and(|tree| tree.join(folders.join("/")).join(name).exists())
    }

    fn steers_runner(&self, folders: &[&str], name: &str) -> bool {
        let parent = folders.last().copied().unwrap_or_default();
        let inside = |outer: &str, fits: &dyn Fn(&str) -> bool| {
            folders.windows(2).any(|pair| pair[0] == outer && fits(pair[1]))
        };
        among(RUNNER_FILES, name)
            || RUNNER_STEMS.split(' ').any(|stem| name.starts_with(stem))
            || folders.iter().any(|folder| among(RUNNER_FOLDERS, folder))
            || (parent == ".cargo" && name.starts_with("config"))
            || (parent.ends_with("-info") && name == "entry_points.txt")
            || (parent == "site-packages" && name.ends_with(".pth"))
            || (parent == "services" && name.starts_with("org.junit."))
            || (parent == "bin" && folders.iter().any(|folder| among(".venv venv", folder)))
            || inside("site-packages", &|package| among(PYTHON_RUNNERS, package))
            || inside("node_modules", &|package| {
                among(JAVASCRIPT_RUNNERS, package) || package.starts_with("jest")
            })
    }

    /// A new top-level module that Python would import in place of the runner's own.
    fn shadows_runner(&self, parts: &[&str]) -> bool {
        let is_module = among("py pyc so", self.path.rsplit('.').next().unwrap_or_default());
        let mut modules = parts.iter().enumerate().filter(|_| self.added && is_module);
        modules.any(|(depth, part)| {
            let module = part.split('.').next().unwrap_or_default();
            let is_importable = depth + 1 == parts.len() || self.path.contains(&format!("{part}/__"));
            let top_level = depth == 0 || (depth == 1 && !self.exists(&parts[..1], "__init__.py"));
            let is_taken =
                among(PYTHON_RUNNERS, module) || (depth == 0 && among(IMPORTED_BY_RUNNERS, module));
            is_importable && top_level && is_taken && !self.exists(&parts[..depth], part)
        })
    }

    /// A new package that Python prefers to a test module, or a new module that the tests would import in
    /// place of the product's.
    fn shadows_under_test(&self, folders: &[&str], name: &str) -> bool {
        let (Some(module), Some(folder)) = (name.strip_suffix(".py").filter(|_| self.added), folders.last())
        else {
            return false;
        };
        if module == "__init__" {
            return (folder.starts_with("test_") || folder.ends_with("_test"))
                && !self.exists(folders, "")
                && !folders.iter().any(|folder| among(TEST_FOLDERS, folder));
        }
        let is_products =
            |root: &[&str]| self.exists(root, name) || self.exists(root, &format!("{module}/__init__.py"));
        among(TEST_FOLDERS, folder)
            && !module.starts_with("test")
            && (is_products(&[]) || is_products(&["src"]))
    }

    fn is_test(&self, folders: &[&str], name: &str) -> bool {
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        // A new Rust module is reached through a line in a source file, and will not build without it.
        if (extension == "rs" && self.added && folders.contains(&"src") && !folders.starts_with(&["tests"]))
            || folders.windows(2).any(|pair| pair == ["src", "main"])
                && among("java kt scala groovy", extension)
        {
            return false;
        }
        let affixed = stem.starts_with("test_") || stem.ends_with("_test") || stem.ends_with("_tests");
        let by_name = match extension {
            "py" | "pyc" | "so" => {
                affixed || stem == "tests" || (stem == "test" && !self.exists(folders, "__init__.py"))
            }
            "go" => stem.ends_with("_test"),
            "rs" => stem == "tests" || stem == "test" || stem.ends_with("_test") || stem.ends_with("_tests"),
            "java" | "kt" | "scala" | "groovy" => {
                ["Test", "Tests", "IT"].iter().any(|end| stem.ends_with(end))
            }
            "sh" | "bash" => affixed || among("test tests", stem),
            "snap" | "bats" => true,
            _ if among(SCRIPTS, extension) => {
                affixed
                    || among("test tests", stem)
                    || [".test", ".spec", "-test", "-spec", "_spec", ".cy"]
                        .iter()
                        .any(|end| stem.ends_with(end))
                    || folders.iter().any(|folder| among(SCRIPT_TEST_FOLDERS, folder))
            }
            // What a check compares the output with.
            _ => !self.added && words(self.path).iter().any(|word| among("expected golden", word)),
        };
        let in_test_folder = folders.iter().enumerate().any(|(depth, folder)| {
            (among(TEST_FOLDERS, folder) && !self.is_library(&folders[..=depth]))
                || (depth > 0 && folders[depth - 1] == "src" && folder.ends_with("Test"))
        });
        by_name || in_test_folder
    }

    /// A package called `test` that holds none, such as `django/test`, is part of the product.
    fn is_library(&self, folders: &[&str]) -> bool {
        let [parent @ .., "test"] = folders else { return false };
        let entries = self.tree.and_then(|tree| fs::read_dir(tree.join(folders.join("/"))).ok());
        let is_test =
            |name: &str| name.starts_with("test_") || name.ends_with("_test.py") || name == "tests.py";
        !parent.is_empty()
            && self.exists(parent, "__init__.py")
            && self.exists(folders, "__init__.py")
            && !entries
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| is_test(&entry.file_name().to_string_lossy()))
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

#[cfg(test)]
mod tests {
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
                assert_eq!(Place { path, added: true, tree: Some(tree.path()) }.kind(), expected, "{path}");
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
