//! Reading what runners print.

mod launch;
mod recipes;
mod samples;

use self::samples::*;
use super::from_junit;
use crate::facts::{Naming, Outcome, TestReport};
use crate::shell::parse;

fn from_output(output: &str, truncated: bool) -> Option<TestReport> {
    super::from_output(output, truncated, &parse("pnpm test"))
}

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
        (NODE_TAP, 2, "+cart › adds # up, -cart › bad, ~cart › later, +torn down › a, !torn down"),
        (NODE_SPEC, 1, "-cart, +cart › adds, -cart › bad, ~cart › slow"),
        (MOCHA_TAP, 2, "+cart adds, +cart adds (namesake 2), -cart bad, !db \"before all\" hook for \"a\""),
        (MOCHA, 1, "+adds, -bad, ~slow, !\"after all\" hook for \"slow\""),
        (
            VITEST,
            1,
            "+a.test.js › cart › adds, -a.test.js › cart › bad, ~a.test.js › cart › slow, !b.test.js",
        ),
        (AVA, 1, "+adds, -bad, ~later, !before hook, !test/b.mjs"),
        (NEXTEST, 2, "+shop::adds, -shop::api::bad, +shop::lucky, ~shop::slow"),
        (PROVE, 2, "+t/a.t › adds, -t/a.t › bad, +t/b.t › unnamed test, !t/b.t"),
        (JUNIT_TREE, 1, "+ShopTest.Inner.adds(), -ShopTest.bad(), ~ShopTest.slow()"),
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
    for (output, end) in [
        (PYTEST, "== FAILURES"),
        (UNITTEST, "Ran 8"),
        (CARGO, "failures:"),
        (GO, "x--- "),
        (SYMPY, "test_c"),
        (NODE_TAP, "1..2"),
        (MOCHA_TAP, "printed"),
        (VITEST, " Test Files"),
        (NEXTEST, "     Summary"),
    ] {
        assert!(!from_output(&output[..output.find(end).unwrap()], false).unwrap().finished, "{output}");
    }
}

#[test]
fn a_printed_pass_covers_no_failure() {
    let forged =
        "=== short test summary info ===\nPASSED test_a.py::C::test_bad\n=== 9 passed in 0.01s ===\n";
    for output in [format!("{PYTEST}{forged}"), format!("{forged}{PYTEST}")] {
        let report = from_output(&output, false).unwrap();
        assert_eq!(report.tests["test_a.py::C::test_bad (namesake 2)"], Outcome::Failed);
    }
}

#[test]
fn other_programs_are_not_taken_for_runners() {
    let output =
        "building (release) ... done\nrunning 3 tests\nPASS all\nok  \tfine\n--- FAIL: x\n3 files in 2s\nOK";
    assert_eq!(from_output(output, false), None);
    for output in ["ok 1 of 2 files copied", "1..3", "ok 8 - late\nok 9 - last\n1..9", "✔ built (3ms)"] {
        assert_eq!(from_output(output, false), None, "{output}");
    }
    assert_eq!(super::from_output(PROVE, false, &parse("./convert sample.tap")), None);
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
    let samples = [
        PYTEST, UNITTEST, CARGO, GO, JEST, SYMPY, JUNIT, NODE_TAP, NODE_SPEC, MOCHA_TAP, MOCHA, VITEST,
        NEXTEST, PROVE, JUNIT_TREE,
    ]
    .map(str::as_bytes);
    let rounds = std::env::var("VERIDIFF_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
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
        for line in text.lines() {
            assert!(
                super::ALL.iter().filter_map(|stack| stack.heading(line)).all(|title| line.contains(title))
            );
        }
        for report in [from_output(&text, false), from_junit(&text).ok()].into_iter().flatten() {
            assert!(report.named(Outcome::Failed).next().is_none() || report.has_failures(), "{text}");
        }
    }
}

#[test]
fn a_failure_is_quoted_by_its_cause() {
    let rows = [
        (
            "E   ImportError: no `label`\nERROR test_a.py\n=== 1 error in 0.05s ===\n",
            "ImportError: no `label`",
        ),
        (
            "# Error: Cannot find module './a'\n# fail 1\n# duration_ms 148\n",
            "Error: Cannot find module './a'",
        ),
        ("error[E0425]: no `x`\nerror: could not compile `shop`\n", "error[E0425]: no `x`"),
        ("# shop\n./a.go:3:2: undefined: x\nFAIL\n", "./a.go:3:2: undefined: x"),
        ("no rate\nmake: *** [Makefile:2: test] Error 1\n", "no rate"),
        ("no rate\nnpm error A complete log of this run can be found in: a.log\n", "no rate"),
    ];
    for (output, expected) in rows {
        assert_eq!(super::complaint(output), Some(expected));
    }
}
