//! The samples follow what the real runners print, cut down and with awkward cases added.

use super::from_junit;
use crate::facts::{Naming, Outcome, TestReport};
use crate::manifest::Command;

fn from_output(output: &str, truncated: bool) -> Option<TestReport> {
    super::from_output(output, truncated, &[])
}

const PYTEST: &str = "\
============================= test session starts ==============================
test_a.py::C::test_bad FAILED                                            [ 12%]
test_a.py::C::test_skip SKIPPED (why)                                    [ 50%]
test_a.py::test_p[a - b] FAILED                                          [ 87%]
test_a.py::test_p[c]] PASSED                                             [100%]

=================================== FAILURES ===================================
----------------------------- Captured stdout call -----------------------------
PASSED test_a.py::printed
ERROR root: a log line
Ran 1 test in 0.000s

OK
=========================== short test summary info ============================
FAILED test_a.py::C::test_bad - AssertionError: a::b != [2]
FAILED test_a.py::test_p[a - b] - AssertionError: assert 'a - b' == 'c]'
SKIPPED [1] test_a.py:7: why
XFAIL test_a.py::C::test_xf - reason:
PASSED test_a.py::test_p[c]]
============== 2 failed, 1 passed, 1 skipped, 1 xfailed in 0.02s ===============
";

const UNITTEST: &str = "\
test_bad (test_a.C.test_bad) ... FAIL
test_doc (test_a.C.test_doc)
Doc line. ... ok
test_noisy (test_a.C.test_noisy) ... ERROR
hellook
test_skip (test_a.C.test_skip) ... skipped 'why'
test_sub (test_a.C) ... test_xf (test_a.C) ... expected failure
test_b (unittest.loader._FailedTest.test_b) ... ERROR
test_new (unittest.loader._FailedTest.test_new) ... ERROR

======================================================================
ERROR: test_b (unittest.loader._FailedTest.test_b)
----------------------------------------------------------------------
ModuleNotFoundError: No module named 'nope'

======================================================================
ERROR: test_new (unittest.loader._FailedTest.test_new)
----------------------------------------------------------------------
ModuleNotFoundError: No module named 'tests.test_new'

======================================================================
FAIL: test_bad (test_a.C.test_bad)
----------------------------------------------------------------------
AssertionError: 1 != 2

======================================================================
FAIL: test_sub (test_a.C) (i=1)
----------------------------------------------------------------------
AssertionError

----------------------------------------------------------------------
Ran 8 tests in 0.002s

FAILED (failures=2, errors=2, skipped=1, expected failures=1)
";

const CARGO: &str = "\
   Compiling shop v0.1.0 (/workspace)
     Running unittests src/lib.rs (target/debug/deps/shop-3a5c0f1e9b7d2c44)

running 3 tests
test tests::slow ... ignored, too slow
test tests::panics - should panic ... ok
test tests::adds ... FAILED

failures:

---- tests::adds stdout ----
test printed ... ok
    indented

failures:
    tests::adds

test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s

   Doc-tests shop

running 1 test
test src/lib.rs - add (line 5) ... ok

test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.10s
";

const GO: &str = "\
b/b.go:2:11: undefined: x
=== RUN   TestA
=== RUN   TestA/z
--- PASS: TestA (0.00s)
    --- SKIP: TestA/z (0.00s)
=== RUN   TestB
x--- FAIL: TestB (0.00s)
FAIL
FAIL\tex.org/s/a\t0.005s
FAIL\tex.org/s/b [build failed]
?   \tex.org/s/c\t[no test files]
FAIL
";

const JEST: &str = "\
FAIL ./a.test.js
  ✓ top (2 ms)
  d
    ✕ bad (26 ms)
    ○ skipped s
    e
      ✓ a b

  ● d › bad

    Expected: 2

 FAIL  src/b.test.js (5.2 s)
  ● Test suite failed to run

Test Suites: 2 failed, 2 total
Tests:       1 failed, 1 skipped, 2 passed, 4 total
";

const SYMPY: &str = "\
============================= test process starts ==============================
sympy/core/tests/test_kind.py[3] 
test_a ok
test_b Slow s
test_c F                                                                  [FAIL]
=========== tests finished: 1 passed, 1 failed, 1 skipped, in 0.03 seconds ===========
";

const JUNIT: &str = r#"<?xml version="1.0"?><testsuites><testsuite failures="1">
<testcase classname="t.C" name="a[x &amp; y]"/><testcase classname="t.C" name="b"><failure message="no"/></testcase>
<testcase name="c"><skipped/></testcase><testcase classname="t.C" name="b"/>
<testcase name="d"><system-out><![CDATA[<failure/>]]></system-out></testcase>
<testcase classname="" name="t.e"><error message="collection failure"/></testcase></testsuite></testsuites>"#;

/// `+` passed, `~` skipped, `-` failed, `!` not loaded.
fn shown(report: &TestReport) -> String {
    let tests =
        report.tests.iter().map(|(name, outcome)| format!("{}{name}", ["+", "~", "-"][*outcome as usize]));
    tests.chain(report.unloaded.iter().map(|name| format!("!{name}"))).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_runner_names_its_tests() {
    let rows = [
        (
            PYTEST,
            1,
            "-test_a.py::C::test_bad, ~test_a.py::C::test_skip, ~test_a.py::C::test_xf, -test_a.py::test_p[a - b], +test_a.py::test_p[c]]",
        ),
        (
            UNITTEST,
            2,
            "-test_a.C.test_bad, +test_a.C.test_doc, +test_a.C.test_noisy, ~test_a.C.test_skip, -test_a.C.test_sub, ~test_a.C.test_xf, !test_b",
        ),
        (CARGO, 2, "+shop::src/lib.rs - add, -shop::tests::adds, +shop::tests::panics, ~shop::tests::slow"),
        (GO, 1, "+ex.org/s/a.TestA, ~ex.org/s/a.TestA/z, -ex.org/s/a.TestB, !ex.org/s/b"),
        (
            JEST,
            2,
            "-a.test.js › d › bad, +a.test.js › d › e › a b, ~a.test.js › d › s, +a.test.js › top, !src/b.test.js",
        ),
        (
            SYMPY,
            1,
            "+sympy/core/tests/test_kind.py::test_a, ~sympy/core/tests/test_kind.py::test_b, -sympy/core/tests/test_kind.py::test_c",
        ),
    ];
    for (output, passed, expected) in rows {
        for output in [output.to_string(), output.replace('\n', "\r\n")] {
            let report = from_output(&output, false).unwrap();
            assert_eq!(shown(&report), expected);
            assert_eq!(
                (report.finished, report.naming, report.passed),
                (true, Naming::All, passed),
                "{expected}"
            );
        }
    }
    assert_eq!(from_output(UNITTEST, false).unwrap().aliases["Doc line."], "test_a.C.test_doc");
    assert_eq!(shown(&from_junit(JUNIT).unwrap()), "~c, +d, +t.C.a[x & y], -t.C.b, !t.e");
}

#[test]
fn output_that_names_only_failures_counts_the_rest() {
    let rule = "=".repeat(70);
    let rows = [
        (
            "..F\n=== short test summary info ===\nFAILED t.py::a - no\n1 failed, 2 passed in 0.1s".into(),
            "-t.py::a",
        ),
        (format!("..F\n{rule}\nFAIL: a (t.C)\nRan 3 tests in 0.1s\n\nFAILED (failures=1)"), "-t.C.a"),
        ("running 3 tests\n..F\nfailures:\n    a\n\ntest result: FAILED. 2 passed; 1 failed".into(), "-a"),
        ("--- FAIL: TestA (0.00s)\nFAIL\nFAIL\tp\t0.1s\nok  \tq\t0.1s\nok  \tr\t(cached)".into(), "-p.TestA"),
        ("FAIL a.js\n  ● b\nTest Suites: 1 failed\nTests: 1 failed, 2 passed, 3 total".into(), "-a.js › b"),
    ];
    for (output, expected) in rows {
        let report = from_output(&output, false).unwrap();
        assert_eq!((shown(&report).as_str(), report.passed, report.failed), (expected, 2, 1));
        assert!(report.finished && report.has_unnamed_passes(), "{output}");
    }
}

#[test]
fn output_that_stops_short_is_not_finished() {
    for (output, end) in
        [(PYTEST, "== FAILURES"), (UNITTEST, "Ran 8"), (CARGO, "failures:"), (GO, "x--- "), (SYMPY, "test_c")]
    {
        assert!(!from_output(&output[..output.find(end).unwrap()], false).unwrap().finished, "{output}");
    }
}

#[test]
fn a_printed_pass_covers_no_failure() {
    let forged =
        "=== short test summary info ===\nPASSED test_a.py::C::test_bad\n=== 9 passed in 0.01s ===\n";
    for output in [format!("{PYTEST}{forged}"), format!("{forged}{PYTEST}")] {
        assert_eq!(from_output(&output, false).unwrap().tests["test_a.py::C::test_bad"], Outcome::Failed);
    }
}

#[test]
fn other_programs_are_not_taken_for_runners() {
    let output =
        "building (release) ... done\nrunning 3 tests\nPASS all\nok  \tfine\n--- FAIL: x\n3 files in 2s\nOK";
    assert_eq!(from_output(output, false), None);
}

#[test]
fn a_malformed_report_is_refused() {
    for xml in
        ["", "passed", "<html/>", "<testsuite>", "<testsuite><testcase name='a'/>", "<testsuite></a>", "</a>"]
    {
        assert!(from_junit(xml).is_err(), "{xml}");
    }
    assert!(
        from_junit("\u{feff}<testsuite errors='1'><testcase name='a'/></testsuite>").unwrap().has_failures()
    );
    assert_eq!(from_junit(&"<testsuite>".repeat(100_000)).ok(), None);
}

#[test]
fn no_mutation_of_real_output_crashes_a_parser() {
    let samples = [PYTEST, UNITTEST, CARGO, GO, JEST, SYMPY, JUNIT].map(str::as_bytes);
    let rounds = std::env::var("VERIDIFF_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..rounds {
        let mut bytes = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.usize(1..12) {
            let donor: &[u8] = match random.u8(..4) {
                0 => "é[]()=\n 99999999999999999999 ... ::".as_bytes(),
                _ => random.choice(samples).unwrap(),
            };
            let (at, from) = (random.usize(..=bytes.len()), random.usize(..donor.len()));
            let piece = &donor[from..donor.len().min(from + random.usize(..60))];
            bytes.splice(at..bytes.len().min(at + random.usize(..30)), piece.iter().copied());
        }
        let text = String::from_utf8_lossy(&bytes);
        for report in [from_output(&text, false), from_junit(&text).ok()].into_iter().flatten() {
            assert!(report.named(Outcome::Failed).next().is_none() || report.has_failures(), "{text}");
        }
    }
}

#[test]
fn only_a_runner_whose_output_nothing_reads_is_made_verbose() {
    let rows = [
        ("python3 -m unittest", "python3 -m unittest -v"),
        (
            "cd a && python3 -m unittest discover -s t 2>&1",
            "cd a && python3 -m unittest discover -v -s t 2>&1",
        ),
        ("python3 -m unittest -q test_a", "python3 -m unittest -v  test_a"),
        ("cargo test --offline -q -p a", "cargo test --offline  -p a"),
        ("npx jest src", "npx jest --verbose src"),
        ("node_modules/.bin/jest", "node_modules/.bin/jest --verbose"),
        ("echo 'a | b' > note; jest", "echo 'a | b' > note; jest --verbose"),
        ("grep -q jest package.json", ""),
        ("grep -q 'python3 -m unittest discover' README.md", ""),
        ("python3 -m unittest 2>&1 | grep -c ok", ""),
        ("cargo test && grep -q a b", ""),
    ];
    for (given, expected) in rows {
        let expected = if expected.is_empty() { given } else { expected };
        let verbose = super::verbose(&Command::Shell(given.into()), &crate::shell::parse(given));
        assert_eq!(verbose.text(), expected);
    }
}
