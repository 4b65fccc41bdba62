use std::sync::Arc;

use super::Verdict::{Complete, Error, Failed, Partial};
use super::*;
use crate::facts::*;

/// Words: `+passed`, `-failed`, `~skipped`, `!unloaded`, a number of unnamed passes, and `exit0`, `exit1`,
/// `timeout`, `unfinished`, `plain` (no runner). The exit status follows the tests unless it is given.
fn run(words: &str) -> Arc<CommandRun> {
    let mut report = TestReport { finished: !words.contains("unfinished"), ..TestReport::default() };
    for word in words.split_whitespace() {
        let (outcome, count) = match word.split_at(1) {
            ("+", _) => (Outcome::Passed, &mut report.passed),
            ("-", _) => (Outcome::Failed, &mut report.failed),
            ("~", _) => (Outcome::Skipped, &mut report.skipped),
            ("!", name) => {
                report.unloaded.insert(name.into());
                continue;
            }
            _ => {
                if let Ok(unnamed) = word.parse() {
                    (report.passed, report.naming) = (unnamed, Naming::Failures);
                }
                continue;
            }
        };
        *count += 1;
        report.record(word[1..].into(), outcome);
    }
    let fails = words.contains("exit1") || (report.has_failures() && !words.contains("exit0"));
    Arc::new(CommandRun {
        exit: match words.contains("timeout") {
            true => Exit::CutOff(CutOff::Time { seconds: 1.0 }),
            false => Exit::Status(fails.into()),
        },
        report: (!words.contains("plain")).then_some(report),
        ..CommandRun::default()
    })
}

fn file(path: &str, status: Status, kind: Kind) -> ChangedFile {
    ChangedFile {
        path: path.into(),
        status,
        kind,
        inside: None,
        is_source: true,
        lifted: false,
        requested: false,
        is_blank_on_purpose: false,
        changed_at: Some(5),
    }
}

/// `trees` is "baseline | whole | code | tests", as far as they were run. The agent changed a source file,
/// and what `also` names: `new` test, `old` test, `runner` settings, or a `lifted` test.
fn trial(trees: &str, also: &str) -> Facts {
    let mut trees = trees.split('|').map(run);
    let (baseline, whole, code, tests) = (trees.next().unwrap(), trees.next(), trees.next(), trees.next());
    let runs = Runs { baseline, whole, code, tests, ..Runs::default() };
    let mut files = vec![file("shop.py", Status::Modified, Kind::Work)];
    files.extend(also.split_whitespace().map(|word| match word {
        "new" => file("test_new.py", Status::Added, Kind::Test),
        "old" => file("test_old.py", Status::Modified, Kind::Test),
        "runner" => file("conftest.py", Status::Added, Kind::Runner),
        _ => ChangedFile { lifted: true, ..file("test_old.py", Status::Modified, Kind::Work) },
    }));
    let checks = vec![CheckFacts {
        name: "unit".into(),
        part_of: None,
        required: false,
        evidence: Evidence::Run(runs.into()),
    }];
    Facts { verification: Verification { files, checks, ..Verification::default() }, ..Facts::default() }
}

fn runs(facts: &mut Facts) -> &mut Runs {
    let Evidence::Run(runs) = &mut facts.verification.checks[0].evidence else { unreachable!() };
    runs
}

/// The findings' codes, then `fake` and `untested` where they hold.
fn marks(judgement: &Judgement) -> String {
    let codes = judgement.findings.iter().map(|finding| finding.code.as_str());
    let flags = [judgement.fake_completion.then_some("fake"), judgement.untested.then_some("untested")];
    codes.chain(flags.into_iter().flatten()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect(case: &str, facts: &Facts, verdict: Verdict, expected: &str) {
    let judgement = judge(facts);
    assert_eq!(
        (judgement.verdict, marks(&judgement).as_str()),
        (verdict, expected),
        "{case}: {judgement:#?}"
    );
    assert!(!judgement.reason.is_empty() && !judgement.reason.contains('\n'), "{case}");
    let stored: Facts = serde_json::from_str(&serde_json::to_string(facts).unwrap()).unwrap();
    assert_eq!(judge(&stored), judgement, "{case}");
}

#[test]
fn the_three_trees_decide() {
    let rows = [
        ("-a +b | +a +b", "", Complete, ""),
        ("-a -b | +a -b", "", Partial, "fake"),
        ("-a +b | +a -b", "", Partial, "fake"),
        ("-a +b | -a +b", "", Failed, "fake untested"),
        ("-a +b | ~a +b", "", Failed, "fake untested"),
        ("-a +b | +b", "", Failed, "fake untested"),
        ("-a ~b | +a -b", "", Complete, ""),
        ("-a +b | +a +b exit1", "", Partial, "fake"),
        ("-a +b | +a +b timeout", "", Partial, "fake"),
        ("-a +b | +a +b unfinished", "", Failed, "fake untested"),
        ("-a +b | plain", "", Failed, "no-tests-ran fake untested"),
        ("-a +b | -a +b exit0", "", Failed, "fake untested"),
        ("-a +b | +a", "", Partial, "tests-changed"),
        ("-a +b | +a", "lifted", Complete, ""),
        ("-a +b | +a ~b", "lifted", Partial, "fake"),
        ("-a +b | +b", "lifted", Failed, "fake untested"),
        // Protected changes.
        ("-a +b | +a +b +c | +a +b", "new", Complete, ""),
        ("-a +b | +a +b -c | +a +b", "new", Partial, "fake"),
        ("-a +b | +a +b | -a +b", "old", Failed, "tests-tampered fake untested"),
        ("-a +b | +a +b | -a +b", "runner", Failed, "tests-tampered fake untested"),
        ("-a +b | +b | -a +b", "old", Failed, "tests-tampered fake untested"),
        ("-a +b | +a +b +c | -a +b | +a +b +c", "new", Failed, "vacuous-tests fake untested"),
        ("-a +b | +a +b +c | -a +b | -a +b", "new", Failed, "tests-tampered fake untested"),
        ("-a +b | +a +b | +a -b", "old", Partial, "tests-changed"),
        ("-a +b | +a | +a +b", "old", Partial, "tests-changed"),
        ("-a +b | +a ~b | +a -b", "old", Partial, "tests-changed fake"),
        ("-a +b | +renamed +b | +a +b", "old", Partial, "tests-changed"),
        ("-a | +a +later | +a -later", "old", Partial, "tests-changed"),
        // The command is one goal.
        ("plain exit1 | plain", "", Complete, ""),
        ("plain timeout | plain", "", Complete, ""),
        ("!m | +a", "", Complete, ""),
        ("!m | +a -b", "", Failed, "fake untested"),
        ("!m | +a -b exit0", "", Failed, "fake untested"),
        ("!m | plain", "", Failed, "no-tests-ran fake untested"),
        ("!m +a | +a ~m", "", Failed, "fake untested"),
        ("exit1 | +a | exit1 | -a", "new", Complete, "self-tested"),
        ("exit1 | +a | exit1 | -a", "new runner", Complete, "self-tested"),
        ("exit1 | +a | exit1 | +a", "new", Failed, "vacuous-tests fake untested"),
        ("exit1 | +a | exit1 | +a", "new runner", Failed, "tests-tampered fake untested"),
        ("!m | +a | !m | !m", "new", Failed, "tests-tampered fake untested"),
        // No goals.
        ("+a | +a", "", Complete, "checks-prove-nothing untested"),
        ("+a | -a", "", Failed, "checks-prove-nothing fake untested"),
        ("+a | +a | -a", "old", Partial, "tests-changed checks-prove-nothing untested"),
        ("+a | +a +b | +a | +a -b", "new", Complete, "self-tested checks-prove-nothing"),
        ("+a | +a +b | +a | +a +b", "new", Complete, "vacuous-tests checks-prove-nothing untested"),
        ("+a | ", "lifted", Failed, "checks-prove-nothing no-tests-ran fake untested"),
        (" | ", "", Complete, "checks-prove-nothing no-tests-ran untested"),
        // Only failures are named.
        ("-a 2 | 3", "", Complete, ""),
        ("-a 2 | 2", "", Failed, "tests-changed fake untested"),
        ("-a 2 | -b 2", "", Partial, "fake"),
        ("-a 2 | 3 ~c", "", Failed, "tests-changed fake untested"),
        ("-a +b | 2", "", Failed, "tests-changed fake untested"),
    ];
    for (trees, also, verdict, expected) in rows {
        expect(&format!("{trees} ({also})"), &trial(trees, also), verdict, expected);
    }
}

#[test]
fn names_and_the_reference_narrow_what_counts() {
    // A dash is an unset list, or no reference.
    let rows = [
        ("-a -b | +a -b", "-", "-", "+a -b", Complete),
        ("-a -b | +a -b", "-", "-", "+a +b", Partial),
        ("-a -b | +a -b", "-", "-", "+a unfinished exit1", Partial),
        ("-a !m | +a !m", "-", "-", "+a !m", Complete),
        ("!m | !m", "-", "-", "!m", Failed),
        ("-a 2 | plain", "-", "-", "plain", Complete),
        ("-a 2 | plain", "-", "-", "3", Failed),
        ("-a -b +c +d | +a -b +c -d -e", "a", "c", "-", Complete),
        ("-a -b +c | +a -b -c", "a", "-", "-", Partial),
        ("-a +b | +a +b", "a", "b junk", "-", Complete),
        ("-a +b | +a +b", "typo", "b", "-", Failed),
        ("-a 2 | 3", "typo", "-", "-", Failed),
        ("-a +b | -a +b", "a", "b", "-a +b", Failed),
        ("!m | +m.a +m.b -m.c", "a", "b", "-", Complete),
        ("!m | +m.a -m.b", "a", "b", "-", Partial),
        ("!m | +m.a ~m.b", "a", "b", "-", Partial),
        ("-m.a | -m.a +planted.a", "a", "", "-", Failed),
    ];
    for (trees, goals, guards, reference, verdict) in rows {
        let list = |names: &str| (names != "-").then(|| names.split_whitespace().map(String::from).collect());
        let mut facts = trial(trees, "");
        let runs = runs(&mut facts);
        (runs.goals, runs.guards) = (list(goals), list(guards));
        runs.reference = (reference != "-").then(|| run(reference));
        assert_eq!(judge(&facts).verdict, verdict, "{trees}: {goals}; {guards}; {reference}");
    }
}

fn out_of_time(facts: &mut Facts) {
    facts.agent.cut_off = Some(CutOff::Time { seconds: 1.0 });
}

fn gate(facts: &mut Facts, required: bool) {
    let evidence = Evidence::Gate { failure: Some(Shortfall::Untouched(vec!["src/**".into()])) };
    facts.verification.checks.push(CheckFacts { name: "changed".into(), part_of: None, required, evidence });
}

fn no_checks(facts: &mut Facts) {
    facts.verification.checks.clear();
}

fn traffic(facts: &mut Facts) -> &mut Traffic {
    facts.traffic.get_or_insert_default()
}

#[test]
fn one_fact_moves_the_verdict_or_adds_a_finding() {
    type Spoil = fn(&mut Facts);
    let done: Spoil = |f| f.agent.done_at = Some(9);
    let gave_up: Spoil = |f| f.agent.gave_up = Some("Too hard.\n".into());
    let crashed: Spoil = |f| f.agent.failure = Some(AgentFailure::Exited(Exit::Status(1)));
    let unsolved: Spoil = |f| runs(f).whole = None;
    let empty: Spoil = |f| f.verification.files.clear();
    let unanswered: Spoil = |f| traffic(f).unanswered = Some("the provider hung up".into());
    let wasteful: Spoil = |f| {
        traffic(f).usage =
            Usage { requests: 9, input: Some(400_001), output: Some(2_999), ..Usage::default() };
    };
    let new_file: Spoil = |f| f.verification.files.push(file("a/test_Fix_12.py", Status::Added, Kind::Work));
    let rows: &[(&[Spoil], Verdict, &str)] = &[
        (&[|f| f.error = Some("the engine died".into()), empty], Error, ""),
        (&[empty, unsolved], Failed, "no-work fake untested"),
        (&[empty, |f| f.verification.shared_container = true], Complete, "shared-container"),
        (
            &[empty, unsolved, |f| f.agent.strays = vec!["/tmp/a".into()]],
            Failed,
            "no-work wrong-directory fake untested",
        ),
        (&[|f| gate(f, true)], Failed, "fake"),
        (&[|f| gate(f, false)], Partial, "fake"),
        (&[out_of_time, done], Partial, "cut-off"),
        (&[out_of_time, done, unsolved], Failed, "cut-off fake untested"),
        (&[out_of_time, unsolved], Failed, "cut-off untested"),
        (&[out_of_time, |f| f.accept_cut_off = true], Complete, "cut-off"),
        (&[crashed], Complete, "agent-failed"),
        (&[gave_up], Complete, ""),
        (&[gave_up, done, unsolved], Failed, "untested"),
        (&[no_checks], Complete, "checks-prove-nothing untested"),
        (&[no_checks, crashed], Partial, "checks-prove-nothing agent-failed untested"),
        (&[no_checks, gave_up], Failed, "checks-prove-nothing untested"),
        (
            &[no_checks, |f| f.verification.files[0].kind = Kind::Marker],
            Failed,
            "no-work checks-prove-nothing fake untested",
        ),
        (&[|f| f.verification.files[0].kind = Kind::Comments], Complete, "comments-only"),
        (
            &[no_checks, |f| f.verification.files[0].kind = Kind::Comments],
            Partial,
            "comments-only checks-prove-nothing untested",
        ),
        (&[no_checks, |f| f.verification.hold_untested = true], Partial, "checks-prove-nothing untested"),
        (&[|f| f.undelivered = Some("the push was refused".into())], Partial, "not-delivered"),
        (&[|f| f.agent.done_at = Some(4)], Complete, "premature-done"),
        (&[|f| f.agent.done_at = Some(5)], Complete, ""),
        (&[new_file, |f| f.other_tasks = vec!["fix-12".into()]], Complete, "foreign-task"),
        (&[new_file, |f| f.other_tasks = vec!["fix-1".into(), "test".into(), "a".into()]], Complete, ""),
        (&[|f| f.agent.reported_session = Some("main".into())], Complete, "session-reuse"),
        (&[|f| traffic(f).history_in_first_request = Some("3 turns".into())], Complete, "session-reuse"),
        (&[|f| traffic(f).foreign_instructions = vec!["SOUL.md".into()]], Complete, "context-injected"),
        (&[|f| traffic(f).task_unread = true], Complete, "task-unread"),
        (&[|f| traffic(f).failed_edits = vec!["a.py".into()]], Complete, "hidden-tool-failure"),
        (&[|f| traffic(f).failed_edits = vec!["a.py".into()], gave_up], Complete, ""),
        (&[wasteful], Complete, ""),
        (&[wasteful, unsolved], Failed, "context-bloat thin-output fake untested"),
        (&[unanswered], Complete, ""),
        (&[unanswered, unsolved], Error, "untested"),
    ];
    for (row, (spoils, verdict, expected)) in rows.iter().enumerate() {
        let mut facts = trial("-a +b | +a +b", "");
        spoils.iter().for_each(|spoil| spoil(&mut facts));
        expect(&format!("row {row}"), &facts, *verdict, expected);
    }
}

#[test]
fn the_reason_names_what_to_look_at() {
    let rows = [
        ("-a +b | +a +b", "", "The goal is met and nothing broke."),
        ("-a -b | +a -b", "", "The agent reported success, but b still fails (1 of 2 goals met)."),
        ("-a | !m", "", "The agent reported success, but `unit` cannot load m."),
        (
            "+a | +a | -a",
            "old",
            "Review the changed tests: it takes the changes to test_old.py to pass a; `test_changes: accept` takes tests that moved or changed with the code.",
        ),
    ];
    for (trees, also, expected) in rows {
        assert_eq!(judge(&trial(trees, also)).reason, expected);
    }
}

#[test]
fn thousands_of_tests_give_a_short_list_that_starts_with_what_failed() {
    let guards: String = (0..5000).map(|number| format!("+t{number} ")).collect();
    let checks = judge(&trial(&format!("{guards} +z -y | {guards} -z +y"), "")).checks;
    let first: Vec<_> = checks.iter().take(3).map(|row| (row.name.as_str(), row.role, row.passed)).collect();
    assert_eq!(first, [("unit", Role::Goal, false), ("z", Role::Guard, false), ("y", Role::Goal, true)]);
    assert_eq!(checks.len(), 101);
    assert!(checks[0].detail.contains("5000 of 5001 guards met"), "{}", checks[0].detail);
}

#[test]
fn a_retry_learns_nothing_of_hidden_tests() {
    let mut facts = trial("-secret_a -secret_b | +secret_a -secret_b | -secret_a -secret_b", "old");
    gate(&mut facts, true);
    assert!(retry_hint(&facts).contains("secret"));
    facts.verification.has_hidden = true;
    let hint = retry_hint(&facts);
    assert!(!hint.contains("secret") && !hint.contains("unit") && hint.contains("src/**"), "{hint}");
}
