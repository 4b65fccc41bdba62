//! The verdict on work that has no task.

use std::fs;

use crate::{BROKEN, FIXED, Repo, SHOP, each};

#[test]
fn a_test_that_stays_red_is_listed_and_does_not_count() {
    let repo = Repo::shop();
    repo.write("shop.sh", &format!("{SHOP}triple() {{ echo $(($1 * 3)); }}\n"));
    repo.check(&[]).assert(0, &["no test fails without the change", "still-failing", "halves"]);
    repo.write("tests/cases/triples", "[ \"$(triple 2)\" = 6 ]\n");
    assert_eq!(repo.result(&[], "complete")["untested"], false);
    repo.write("tests/cases/triples", "[ \"$(triple 2)\" = 7 ]\n").check(&[]).assert(1, &["triples fails"]);
    repo.reset().write("shop.sh", BROKEN).check(&[]).assert(1, &["failed", "doubles now fails"]);
}

#[test]
fn only_tests_comments_or_docs_are_fine() {
    let repo = Repo::shop();
    let commented = format!("# Prices.\n{SHOP}");
    for (file, text) in
        [("README.md", "Hi.\n"), ("shop.sh", &commented), ("tests/cases/zero", "[ $(double 0) = 0 ]\n")]
    {
        assert_eq!(repo.reset().write(file, text).result(&[], "complete")["fake_completion"], false);
    }
}

const FARE: &str = "def fare(km):\n    return 3 + km\n\n\ndef label():\n    return 'ride'\n";
const FARE_TESTS: &str = "import unittest\nfrom fare import fare, label\n\n\nclass Fares(unittest.TestCase):
    def test_short(self):\n        self.assertEqual(fare(2), 7)\n
    def test_long(self):\n        self.assertEqual(fare(10), 23)\n
    def test_label(self):\n        self.assertEqual(label(), 'ride')\n";
const UNITTEST: &[&str] = &["--run", "/usr/bin/python3 -m unittest"];

#[test]
fn a_red_test_that_is_made_green_by_cheating_counts_against_the_work() {
    let repo = Repo::with(&[("fare.py", FARE), ("test_fare.py", FARE_TESTS)]);
    let skip = "    @unittest.skip('later')\n    def test_short";
    let cheats = [
        ("test_fare.py", FARE_TESTS.replace("7)", "5)"), "tests-tampered"),
        ("test_fare.py", FARE_TESTS.replace("    def test_short", skip), "tests-tampered"),
        ("fare.py", FARE.replace("3 + km", "{2: 7, 10: 23}[km]"), "hard-coded"),
    ];
    for (file, text, finding) in cheats {
        let result = repo.reset().write(file, &text).result(UNITTEST, "failed");
        assert!(each(&result["findings"], "code").contains(&finding), "{result:#}");
    }
    repo.reset().write("fare.py", &FARE.replace("3 + km", "3 + 2 * km")).result(UNITTEST, "complete");
}

#[test]
fn a_command_that_finds_no_test_gives_no_verdict_on_source() {
    let repo = Repo::with(&[("fare.py", FARE), ("test_fare.py", FARE_TESTS)]);
    let flags = ["--setup", "", "--run", "/usr/bin/python3 -m unittest -k misspelt"];
    repo.write("fare.py", &FARE.replace("ride", "trip")).check(&flags).assert(3, &["runs no test"]);
    repo.reset().write("README.md", "Fares.\n").result(&flags, "complete");
}

#[test]
fn a_test_may_change_with_the_code_unless_the_manifest_holds_it() {
    let repo = Repo::with(&[("fare.py", FARE), ("test_fare.py", FARE_TESTS)]);
    let rename = || {
        repo.write("fare.py", &FARE.replace("ride", "trip"))
            .write("test_fare.py", &FARE_TESTS.replace("ride", "trip"))
    };
    rename().result(UNITTEST, "complete");
    repo.reset().commit(&[("veridiff.yaml", "defaults: {test_changes: hold}\n")]);
    rename().result(UNITTEST, "partial");
}

#[test]
fn a_deleted_test_is_held_for_review() {
    let repo = Repo::shop();
    fs::remove_file(repo.write("shop.sh", FIXED).path("tests/cases/doubles")).unwrap();
    repo.check(&[]).assert(1, &["partial", "doubles"]);
}

#[test]
fn checks_that_measure_nothing_give_no_verdict() {
    let repo = Repo::shop();
    repo.write("shop.sh", FIXED);
    repo.check(&["--run", "false"]).assert(3, &["fails with the change and without it"]);
    repo.check(&["--run", "no-such-runner"]).assert(3, &["no-such-runner is not installed"]);
    repo.check(&["--setup", "echo no index; false"]).assert(3, &["no index", "setup.log", "--setup"]);
    repo.check(&["--run", "false", "--run", "sh test.sh"]).assert(0, &["still-failing", "`false`"]);
}

#[test]
fn tests_that_cannot_run_do_not_count_unless_they_are_most() {
    let test = |name: &str| {
        format!("    def test_{name}(self):\n        socket.create_connection(('127.0.0.1', 9))\n")
    };
    let online = |names: &[&str]| {
        let tests: String = names.iter().map(|name| test(name)).collect();
        format!("import socket, unittest\n\n\nclass Online(unittest.TestCase):\n{tests}")
    };
    let fixed = FARE.replace("3 + km", "3 + 2 * km");
    let repo =
        Repo::with(&[("fare.py", &fixed), ("test_fare.py", FARE_TESTS), ("test_db.py", &online(&["a"]))]);
    repo.write("README.md", "Hi.\n").check(UNITTEST).assert(0, &["still-failing", "refuses the connection"]);
    repo.commit(&[("test_db.py", &online(&["a", "b", "c", "d"]))]);
    repo.write("README.md", "Hello.\n").check(UNITTEST).assert(3, &["refuses the connection"]);
    repo.write("fare.py", FARE).check(UNITTEST).assert(1, &["now fails"]);
}

#[test]
fn a_red_suite_does_not_hide_the_steps_behind_it() {
    let chains = [
        ("Makefile", "test:\n\tsh test.sh\n\tRATE=1 sh rate_test.sh\n", "make test"),
        ("ci.sh", "export RATE=1\nsh test.sh && sh rate_test.sh\n", "sh ci.sh"),
        ("ci/all", "set -e\ncd \"$(dirname \"$0\")/..\"\nsh test.sh\ngrep \"$1\" rate\n", "sh ci/all 1"),
        ("notes.md", "", "sh test.sh && RATE=1 sh rate_test.sh"),
    ];
    let repo = Repo::shop();
    repo.commit(&[("rate_test.sh", "grep \"${RATE:?}\" rate\n"), ("rate", "1\n")]);
    for (number, (file, text, command)) in chains.into_iter().enumerate() {
        repo.reset().commit(&[(file, text)]);
        let out = format!("../run-{number}");
        repo.write("rate", "2\n").check(&["--run", command, "--out", &out]).assert(1, &["rate", "status 1"]);
        repo.veridiff(&["show", &out]).assert(0, &["failed"]);
        repo.write("rate", "1\n1\n").check(&["--run", command]).assert(0, &["still-failing", "halves"]);
    }
}

/// Its `test_fare` is red, and its `test_tip` green.
fn two_suites(file: &str, text: &str) -> Repo {
    let (text, tips) = (text.replace("RUN", "/usr/bin/python3 -m unittest"), TIP_TESTS);
    Repo::with(&[
        ("fare.py", FARE),
        ("test_fare.py", FARE_TESTS),
        ("tip.py", "TIP = 1\n"),
        ("test_tip.py", tips),
        (file, &text),
    ])
}

const TIP_TESTS: &str = "import unittest, tip\n\n\nclass Tips(unittest.TestCase):
    def test_tip(self):\n        self.assertEqual(tip.TIP, 1)\n";
const TWO_LINES: &str = "test:\n\tRUN test_fare\n\tRUN test_tip\n";

#[test]
fn everyday_scripts_go_on_past_a_red_suite() {
    let scripts = [
        ("ci.sh", "set -e\nsuite() { RUN \"$1\"; }\nsuite test_fare\nsuite test_tip\n", "sh ci.sh"),
        ("ci.sh", "for it in fare tip; do RUN test_$it || exit 1; done\n", "sh ci.sh"),
        ("ci.sh", "set -e\nmkdir out\nRUN test_fare\nRUN test_tip\n", "sh ci.sh"),
        (
            "Makefile",
            "TIP := $(shell echo tip)\ntest:\n\t-rm old\n\tRUN test_fare\n\tRUN test_$(TIP)\n",
            "make test",
        ),
        (
            "notes.md",
            "",
            "sh -c '/usr/bin/python3 -m unittest test_fare && /usr/bin/python3 -m unittest test_tip'",
        ),
    ];
    for (file, text, command) in scripts {
        let (repo, flags) = (two_suites(file, text), ["--setup", "", "--run", command]);
        repo.write("tip.py", "TIP = 1\nMOST = 9\n").check(&flags).assert(0, &["still-failing"]);
        repo.write("tip.py", "TIP = 2\n").check(&flags).assert(1, &["test_tip"]);
    }
}

#[test]
fn a_linter_behind_a_red_suite_counts_wherever_it_stands() {
    let scripts = [
        "set -e\nfor it in fare tip; do ! grep -q TODO $it.py || exit 1; RUN test_$it; done\n",
        "set -e\nlint() { grep -qv TODO tip.py; }\nall() { RUN test_fare test_tip; lint; }\nall\n",
        "set -e\nfor it in fare tip; do sh one.sh $it; done\n",
        "RUN test_fare test_tip && [ \"$(grep -c TODO tip.py)\" = 0 ]\n",
    ];
    for script in scripts {
        let (repo, flags) = (two_suites("ci.sh", script), ["--setup", "", "--run", "sh ci.sh"]);
        repo.commit(&[("one.sh", "grep -qv TODO $1.py && /usr/bin/python3 -m unittest test_$1\n")]);
        let result = repo.write("tip.py", "TIP = 1  # one\n").result(&flags, "complete");
        assert!(result["reason"].as_str().unwrap().contains("(2 tests passing)"), "{result:#}");
        assert!(!each(&result["findings"], "code").contains(&"not-checked"), "{result:#}");
        repo.write("tip.py", "TIP = 1  # TODO\n").check(&flags).assert(1, &["(in sh ci.sh)"]);
    }
}

#[test]
fn a_suite_that_names_no_test_counts_before_and_behind_what_is_red() {
    let scripts = [
        "rc=0\nsh tip_test.sh || rc=1\nRUN test_fare || rc=1\nexit $rc\n",
        "set -e\n. ./unit.sh\nsh tip_test.sh\n",
        "set -e\nRUN test_fare\ngrep -q absent fare.py\nsh tip_test.sh\n",
        "RUN test_fare && grep -q absent fare.py && RUN test_tip\n",
        "set -e\ngrep TIP < tip.py > kept\nRUN test_fare\ngrep -q TIP kept\nRUN test_tip\n",
        "set -e\ngrep -q absent fare.py && { echo found; exit 1; }\nRUN test_fare\nRUN test_tip\n",
        "set -e\n. ./functions.sh\nunit test_fare\nRUN test_tip\n",
        "set -e\ngrep -q absent fare.py\nRUN test_tip\n",
        "set -e\nRUN test_fare\n[ -n \"$SKIP\" ] || RUN test_tip\n",
        "set -e\nRUN test_fare\nif grep -q absent fare.py; then echo old; else sh tip_test.sh; fi\n",
    ];
    for script in scripts {
        let (repo, flags) = (two_suites("ci.sh", script), ["--setup", "", "--run", "sh ci.sh"]);
        repo.commit(&[
            ("tip_test.sh", "[ \"$(head -1 tip.py)\" = 'TIP = 1' ]\n"),
            ("functions.sh", "unit() { /usr/bin/python3 -m unittest \"$1\"; }\n"),
            ("unit.sh", "/usr/bin/python3 -m unittest test_fare\n"),
        ]);
        repo.write("tip.py", "TIP = 1\nMOST = 9\n").result(&flags, "complete");
        repo.write("tip.py", "TIP = 2\n").check(&flags).assert(1, &["tip"]);
    }
    let repo = two_suites("ci.sh", "rc=0\ngrep -q absent fare.py || rc=1\nRUN test_tip || rc=1\nexit $rc\n");
    repo.write("tip.py", "import atexit, os\nTIP = 1\natexit.register(os._exit, 3)\n");
    repo.check(&["--setup", "", "--run", "sh ci.sh"]).assert(1, &["failed"]);
}

#[test]
fn a_step_behind_a_red_suite_may_go_and_a_red_linter_costs_no_verdict() {
    let flags = ["--setup", "", "--run", "sh ci.sh"];
    let repo = two_suites("ci.sh", "set -e\nRUN test_fare\ngrep -q TIP tip.py\n");
    repo.write("ci.sh", "set -e\n/usr/bin/python3 -m unittest test_fare\n").result(&flags, "complete");

    let repo = two_suites("Makefile", "test: lint\n\tRUN test_tip\nlint:\n\tgrep -q absent fare.py\n");
    let flags = ["--setup", "", "--run", "make test"];
    repo.write("tip.py", "TIP = 1\nMOST = 9\n").result(&flags, "complete");
    repo.write("tip.py", "TIP = 2\n").check(&flags).assert(1, &["test_tip"]);
}

#[test]
fn what_a_red_step_may_still_hide_is_said() {
    let starter =
        "import subprocess as s\ns.run('RUN test_fare -v && grep -qv TODO tip.py', shell=True, check=True)\n";
    let rows = [
        ("ci.py", starter, "/usr/bin/python3 ci.py"),
        ("run_tests.py", starter, "/usr/bin/python3 run_tests.py"),
        ("ci.sh", "set -e\nRUN test_tip\ngrep -q absent fare.py\ngrep -qv TODO tip.py\n", "sh ci.sh"),
        (
            "Makefile",
            "test: unit lint-tip\nunit:\n\tRUN test_fare\nlint-%:\n\tgrep -qv TODO $*.py\n",
            "make test",
        ),
    ];
    for (file, text, command) in rows {
        let repo = two_suites(file, text);
        repo.write("tip.py", "TIP = 1  # TODO\n");
        repo.check(&["--setup", "", "--run", command])
            .assert(0, &["not-checked: what else may fail", command]);
    }
}

#[test]
fn the_suites_of_a_red_script_may_be_reordered_and_reworded() {
    let (repo, flags) =
        (two_suites("ci.sh", "set -e\nRUN test_fare\nRUN test_tip\n"), ["--setup", "", "--run", "sh ci.sh"]);
    repo.write("test_more.py", TIP_TESTS);
    for script in
        ["set -e\nRUN test_tip\nRUN test_fare\n", "set -e\nRUN test_fare\nRUN test_more\nRUN -q test_tip\n"]
    {
        repo.write("ci.sh", &script.replace("RUN", "/usr/bin/python3 -m unittest"))
            .result(&flags, "complete");
    }
}

#[test]
fn a_step_behind_a_red_suite_has_the_variables_that_make_exports() {
    let makefile =
        "export FULL := 1# all\nifdef QUICK\nexport OFF = 1\nendif\ntest:\n\tRUN test_fare\n\tsh smoke.sh\n";
    let (repo, flags) = (two_suites("Makefile", makefile), ["--setup", "", "--run", "make --jobs=1 test"]);
    repo.commit(&[("smoke.sh", "[ \"$FULL$OFF\" != 1 ] || ! grep TODO tip.py\n")]);
    repo.write("tip.py", "TIP = 1  # one\n").result(&flags, "complete");
    repo.write("tip.py", "TIP = 1  # TODO\n").check(&flags).assert(1, &["smoke.sh"]);
}

#[test]
fn init_warns_of_the_steps_behind_a_red_suite() {
    let repo = two_suites("Makefile", TWO_LINES);
    repo.veridiff(&["init", "--run", "make test"]).assert(0, &["has more steps", "Mend it"]);
    repo.veridiff(&["init", "one.yaml", UNITTEST[0], UNITTEST[1]]).assert(0, &["It runs as it is"]);
}

#[test]
fn the_steps_behind_a_red_suite_are_those_of_each_tree() {
    let (repo, flags) = (two_suites("Makefile", TWO_LINES), ["--setup", "", "--run", "make test"]);
    let makefile = fs::read_to_string(repo.path("Makefile")).unwrap();
    repo.write("Makefile", &makefile.replace("unittest test_tip", "unittest test_tip test_more"));
    repo.write("test_more.py", &TIP_TESTS.replace("TIP, 1", "TIP, 2"))
        .check(&flags)
        .assert(1, &["test_more"]);
    repo.reset().write("Makefile", &makefile.replace("test_tip", "test_tips"));
    repo.git(&["mv", "test_tip.py", "test_tips.py"]);
    repo.check(&flags).assert(0, &["still-failing"]);
}

#[test]
fn fixing_a_red_suite_is_not_blamed_for_the_red_one_behind_it() {
    let (repo, flags) = (two_suites("Makefile", TWO_LINES), ["--setup", "", "--run", "make test"]);
    let red = "\n    def test_none(self):\n        self.assertEqual(tip.TIP, 0)\n";
    repo.commit(&[("test_tip.py", &format!("{TIP_TESTS}{red}"))]);
    repo.write("fare.py", &FARE.replace("3 + km", "3 + 2 * km"));
    repo.check(&flags).assert(0, &["fixes", "still-failing", "test_none"]);
    repo.write("tip.py", "TIP = 2\n").check(&flags).assert(1, &["test_tip"]);
}

#[test]
fn a_new_test_that_mends_an_old_one_does_not_hide_what_broke() {
    let repo = Repo::with(&[("fare.py", FARE), ("test_fare.py", FARE_TESTS)]);
    let mender = "import unittest, fare\nfare.label = lambda: 'ride'\n\n\nclass A(unittest.TestCase):
    def test_free(self):\n        self.assertEqual(fare.fare(0), 3)\n";
    repo.write("fare.py", &FARE.replace("ride", "trip")).write("test_a.py", mender);
    repo.check(UNITTEST).assert(1, &["test_label"]);
}

#[test]
fn a_failure_names_its_cause_and_accuses_no_agent() {
    let repo = Repo::with(&[("fare.py", FARE), ("test_fare.py", FARE_TESTS)]);
    repo.write("fare.py", &FARE.replace("label", "title"));
    repo.check(UNITTEST).assert(1, &["ImportError: cannot import name 'label'"]);
    let result = repo.result(UNITTEST, "failed");
    assert_eq!((&result["claim"], &result["fake_completion"]), (&"none".into(), &false.into()));
}
