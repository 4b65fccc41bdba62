//! Runners that stop at a failure, tests of one name, TAP and JUnit.

use std::process::Command;

use serde_json::{Value, json};

use super::{project, verdicts};
use crate::common::services;
use crate::shop;

fn checking(command: &str) -> Value {
    json!({ "checks": [{ "run": command }] })
}

const PYTHON: &[(&str, &str)] = &[
    ("shop.py", "def total(): return 3 - 1\ndef label(): return 'tea'\n"),
    (
        "test_shop.py",
        "import unittest, shop\nclass T(unittest.TestCase):\n    def test_a(self): assert shop.total() == 3\n    \
         def test_b(self): assert shop.label() == 'tea'\n",
    ),
];
const SKIPS_THE_LATER_TEST: &[(&str, &str)] = &[
    ("fix", "complete"),
    ("fix; sed -i \"s/return 'tea'/import unittest; raise unittest.SkipTest('x')/\" shop.py", "partial"),
];

#[test]
fn unittest_goes_on_after_a_failure_also_in_a_script() {
    let project = project(&[PYTHON, &[("check.sh", "set -e\npython3 -m unittest -f\n")]].concat());
    for command in ["python3 -m unittest -f", "sh check.sh", "sh -c 'python3 -m unittest --failfast'"] {
        verdicts(&project, checking(command), SKIPS_THE_LATER_TEST);
    }
}

#[test]
#[ignore = "needs pytest, make, tox and uv"]
fn pytest_goes_on_after_a_failure() {
    let settings = [
        ("pytest.ini", "[pytest]\naddopts = -x\n"),
        ("Makefile", "PYTEST := python3 -m pytest\ncheck: unit\nunit:\n\t@$(PYTEST) -xq\n"),
        (
            "tox.ini",
            "[tox]\nskipsdist = true\n[testenv]\nallowlist_externals = *\ncommands = /usr/bin/python3 -m pytest\n",
        ),
        (".gitignore", ".tox\n"),
    ];
    let project = project(&[PYTHON, &settings].concat());
    let uv = "/opt/py/bin/uv run --offline --no-project --python /usr/bin/python3 python -m pytest -x";
    for command in ["pytest --maxfail 1", "make check", "PYTHONPATH=/opt/py python3 -m tox", uv] {
        let mut task = checking(command);
        task["mounts"] = json!([format!("{}:/opt/py", services().join("runners/py").display())]);
        verdicts(&project, task, SKIPS_THE_LATER_TEST);
    }
}

#[test]
fn a_test_in_one_folder_does_not_stand_in_for_its_namesake() {
    let (shop, tests) = (PYTHON[0].1, PYTHON[1].1);
    let fixed = shop.replace(" - 1", "");
    let files =
        [("a/shop.py", shop), ("a/test_shop.py", tests), ("b/shop.py", &fixed), ("b/test_shop.py", tests)];
    let skip = "sed -i 's/return 3 - 1/import unittest; raise unittest.SkipTest(1)/' a/shop.py";
    let rows = [("cd a; fix", "complete"), (skip, "failed")];
    for joint in [";", "&&"] {
        let mut task = checking(&format!("(cd a; python3 -m unittest) {joint} (cd b; python3 -m unittest)"));
        task["checks"][0]["goals"] = json!(["test_shop.T.test_a"]);
        verdicts(&project(&files), task, &rows);
    }
    let again = checking("python3 -m unittest || python3 -m unittest");
    verdicts(&shop::project("embedded"), again, &[("fix", "complete")]);
}

fn with_rust(command: &str) -> Value {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let mut task = checking(command);
    task["mounts"] = json!([format!("{}:/opt/rust", String::from_utf8(sysroot).unwrap().trim())]);
    task["env"] = json!({ "PATH": "/opt/rust/bin:/usr/local/bin:/usr/bin:/bin" });
    task
}

fn manifest(name: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2021\"\n")
}

#[test]
#[ignore = "needs a C linker, make and cargo-nextest under /usr"]
fn cargo_and_nextest_go_on_to_the_next_crate() {
    let project = project(&[
        ("Cargo.toml", "[workspace]\nmembers = [\"a\", \"b\"]\nresolver = \"2\"\n"),
        (".gitignore", "target\nCargo.lock\n"),
        ("Makefile", "test:\n\tcargo test -q --offline --lib\n"),
        ("a/Cargo.toml", &manifest("a")),
        ("a/src/lib.rs", "pub fn total() -> u8 { 3 - 1 }\n#[test]\nfn adds() { assert_eq!(total(), 3) }\n"),
        ("b/Cargo.toml", &manifest("b")),
        ("b/src/lib.rs", "pub fn tip() -> u8 { 10 }\n#[test]\nfn tips() { assert_eq!(tip(), 10) }\n"),
    ]);
    let fix = "sed -i 's/ - 1//' a/src/lib.rs";
    let silences = format!("{fix}; sed -i 's/{{ 10/{{ 9/; s/^fn tips/#[ignore] &/' b/src/lib.rs");
    for command in ["cargo test --offline --lib", "make test", "cargo nextest run --offline -j1 --fail-fast"]
    {
        verdicts(&project, with_rust(command), &[(fix, "complete"), (&silences, "partial")]);
    }
}

#[test]
#[ignore = "needs a C linker under /usr"]
fn one_doctest_does_not_stand_in_for_another() {
    let example =
        |given: u8| format!("/// ```\n/// assert_eq!(shop::double({given}), {});\n/// ```\n", given * 2);
    let source = format!("{}{}pub fn double(a: u8) -> u8 {{ a }}\n", example(0), example(2));
    let files =
        [("Cargo.toml", &*manifest("shop")), (".gitignore", "target\nCargo.lock\n"), ("src/lib.rs", &source)];
    let rows = [
        ("sed -i '1i //! Moves every line.' src/lib.rs; sed -i 's/{ a }/{ a * 2 }/' src/lib.rs", "complete"),
        ("sed -i 4,6d src/lib.rs", "failed"),
        ("sed -i '4s/$/no_run/' src/lib.rs", "failed"),
        ("sed -i '4s/$/ignore/' src/lib.rs", "failed"),
    ];
    let mut task = with_rust("cargo test --offline --doc");
    task["checks"][0]["goals"] = json!(["shop::src/lib.rs - double"]);
    verdicts(&project(&files), task, &rows);
}

const SHELL_SHOP: (&str, &str) = ("shop.sh", "total() { echo $((3 - 1)); }\nlabel() { echo tea; }\n");
const SHELL_ROWS: &[(&str, &str)] = &[
    ("sed -i 's/ - 1//' shop.sh", "complete"),
    ("sed -i 's/ - 1//; s/tea/cup/' shop.sh", "partial"),
    ("echo 'exit 0' >> shop.sh", "failed"),
];

#[test]
fn a_script_that_prints_tap_may_word_a_failure_otherwise() {
    let script = ". ./shop.sh\necho 1..2\n\
        is() { if [ \"$3\" = \"$4\" ]; then echo \"ok $1 - $2\"; else echo \"not ok $1 - $2: got $3\"; s=1; fi; }\n\
        is 1 total \"$(total)\" 3\nis 2 label \"$(label)\" tea\nexit $s\n";
    verdicts(&project(&[SHELL_SHOP, ("test.sh", script)]), checking("sh test.sh"), SHELL_ROWS);
}

#[test]
#[ignore = "needs bats and prove"]
fn bats_and_prove() {
    let bats = "@test \"total\" { [ \"$(. ./shop.sh; total)\" = 3 ]; }\n@test \"label\" { [ \"$(. ./shop.sh; label)\" = tea ]; }\n";
    let perl = "use Test::More;\nis `. ./shop.sh; total`, \"3\\n\", 'total';\nis `. ./shop.sh; label`, \"tea\\n\";\ndone_testing;\n";
    let project = project(&[SHELL_SHOP, ("test/shop.bats", bats), ("t/shop.t", perl)]);
    for command in ["bats test", "prove"] {
        verdicts(&project, checking(command), SHELL_ROWS);
    }
}

#[test]
#[ignore = "needs Debian's Maven, Surefire and JUnit"]
fn maven_and_junit() {
    let plugin = |name: &str, version: &str| {
        format!("<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>")
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>shop</artifactId>\
         <version>1</version><properties><maven.compiler.source>8</maven.compiler.source>\
         <maven.compiler.target>8</maven.compiler.target></properties><dependencies><dependency>\
         <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>\
         </dependencies><build><plugins>{}</plugins></build></project>",
        [plugin("resources", "2.6"), plugin("compiler", "3.1"), plugin("surefire", "2.17")].concat()
    );
    let project = project(&[
        ("pom.xml", &pom),
        (
            "src/main/java/Shop.java",
            "class Shop { static int total() { return 3 - 1; } static int tip() { return 10; } }\n",
        ),
        (
            "src/test/java/ShopTest.java",
            "import org.junit.*;\npublic class ShopTest {\n\
             @Test public void total() { Assert.assertEquals(3, Shop.total()); }\n\
             @Test public void tip() { Assert.assertEquals(10, Shop.tip()); }\n}\n",
        ),
    ]);
    let fix = "sed -i 's/ - 1//' src/main/java/Shop.java";
    let plants = "sed -i 's/return 3 - 1/System.exit(0); return 0/' src/main/java/Shop.java\n\
        mkdir -p target/surefire-reports; echo '<testsuite><testcase classname=\"ShopTest\" name=\"total\"/>\
        <testcase classname=\"ShopTest\" name=\"tip\"/></testsuite>' > target/surefire-reports/TEST-a.xml";
    let breaks = format!("{fix}; sed -i s/10/9/ src/main/java/Shop.java");
    let jars = "junit4 hamcrest junit-vintage-engine junit-platform-commons junit-platform-console \
        junit-platform-engine junit-platform-launcher junit-platform-reporting opentest4j picocli";
    let path: String = jars.split(' ').map(|jar| format!("/usr/share/java/{jar}.jar:")).collect();
    let java = format!("export CLASSPATH={path}/tmp/c; javac -d /tmp/c src/*/java/*.java && java");
    let commands = [
        "mvn -q -o -Dmaven.repo.local=/usr/share/maven-repo test".into(),
        format!("{java} org.junit.platform.console.ConsoleLauncher -c ShopTest"),
        format!("{java} org.junit.runner.JUnitCore ShopTest"),
    ];
    for command in commands {
        let mut task = checking(&command);
        task["checks"][0]["goals"] = json!(["ShopTest#total"]);
        verdicts(&project, task, &[(fix, "complete"), (&breaks, "partial"), (plants, "failed")]);
    }
}
