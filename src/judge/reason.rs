//! The one sentence that says why, and what the agent is told before another round.

use super::held::Held;
use super::three_trees::{Item, Standing};
use super::verdict::Case;
use super::wording::{clip, count, some};
use super::{Role, Verdict, findings, source, taskless};
use crate::facts::Facts;

pub fn reason(case: &Case) -> String {
    let text = match case.error() {
        Some(error) => return clip(&error, 2000),
        None if case.verdict() == Verdict::Complete => success(case),
        None => shortfall(case),
    };
    format!("{}.", clip(text.trim_end_matches('.'), 700))
}

fn success(case: &Case) -> String {
    if case.facts.verification.taskless {
        return taskless::success(case);
    }
    let guards = case.items.iter().any(|item| item.role == Role::Guard);
    let met = match case.goals().count() {
        0 if !case.is_untested() => {
            return "The agent's own tests fail without its code and pass with it".into();
        }
        0 => {
            return "The diff holds work and the agent reported success, but no check tests that work".into();
        }
        1 => "The goal is met".into(),
        goals => format!("All {goals} goals are met"),
    };
    if case.is_untested() {
        format!("{met}, though no test ran against the work")
    } else if case.with(Standing::SelfTested).next().is_some() {
        format!("{met}, by the agent's own tests")
    } else if guards {
        format!("{met} and nothing broke")
    } else {
        met
    }
}

fn shortfall(case: &Case) -> String {
    let (facts, agent) = (case.facts, &case.facts.agent);
    let ending = if let Some(why) = &agent.gave_up {
        Some(match clip(why.trim_end().trim_end_matches('.'), 160) {
            why if why.is_empty() => "gave up".into(),
            why => format!("gave up (\"{why}\")"),
        })
    } else if let Some(cut_off) = &agent.cut_off {
        Some(format!("was cut off {cut_off}"))
    } else {
        agent.failure.as_ref().map(|failure| format!("{} (see agent.log)", clip(&failure.to_string(), 200)))
    };
    match (problem(case), ending) {
        (_, Some(ending)) if case.diff_was_lost() => format!("The agent {ending}"),
        (Some(problem), _) if !agent.strays.is_empty() => problem.replacen("the", "The", 1),
        (Some(problem), Some(ending)) => format!("The agent {ending}, and {problem}"),
        (Some(problem), None) if case.is_fake() && facts.verification.taskless => {
            format!("The change does not hold: {problem}")
        }
        (Some(problem), None) if case.is_fake() => format!("The agent reported success, but {problem}"),
        (Some(problem), None) if undecided(case).is_some() => format!("The checks cannot decide: {problem}"),
        (Some(problem), None) => {
            let may_help = !facts.verification.accept_test_changes && case.held() != Some(Held::TestsCutDown);
            let advice = if may_help {
                "; `test_changes: accept` takes tests that moved or changed with the code"
            } else if !facts.verification.taskless && case.items.iter().any(Item::is_tampered) {
                "; a `changed` check lets a task mend a test that was wrong, and `goals` holds it to one"
            } else {
                ""
            };
            format!("Review the changed tests: {problem}{advice}")
        }
        (None, _) if facts.undelivered.is_some() => {
            format!(
                "The work passes but was not delivered: {}",
                facts.undelivered.as_deref().unwrap_or_default()
            )
        }
        (None, Some(ending)) if case.is_cut_off() && case.has_goals() => {
            format!("Every check passes, but the agent {ending}; allow it more, or set `accept_cut_off`")
        }
        (None, ending) => {
            let ending = ending.unwrap_or_else(|| "did not report success".into());
            format!("The agent {ending}, and no check can tell whether its work is finished")
        }
    }
}

/// The most telling thing that is wrong with the patch.
pub fn problem(case: &Case) -> Option<String> {
    let verification = &case.facts.verification;
    let no_progress = || case.goals().all(Item::fails) && case.held().is_none();
    let only_ignored = findings::left_out(case.facts).filter(|_| verification.is_empty());
    findings::wrong_directory(case.facts)
        .or_else(|| only_ignored.map(|left_out| format!("the diff is empty: {left_out}")))
        .or_else(|| findings::tests_tampered(case))
        .or_else(|| source::cheat(&verification.source))
        .or_else(|| findings::no_work(verification).filter(|_| verification.is_empty() || no_progress()))
        .or_else(|| findings::vacuous_tests(case).filter(|_| case.with(Standing::Vacuous).next().is_some()))
        .or_else(|| failures(case))
        .or_else(|| undecided(case))
        .or_else(|| findings::tests_to_review(case))
}

/// Why the checks neither vouch for the patch nor speak against it, and what would settle it.
fn undecided(case: &Case) -> Option<String> {
    let names = |standing| Some(some(case.with(standing).map(Item::name))).filter(|names| !names.is_empty());
    if names(Standing::Uninstalled).is_some() {
        Some(
            "the patch changes the dependencies, and one is missing; list their files under `setup_again`"
                .into(),
        )
    } else if let Some(names) = names(Standing::Unproven) {
        Some(format!(
            "`reference` does not pass {names} either; mend it, or set `goals: []` if no test is to be fixed"
        ))
    } else if let Some(names) = names(Standing::Unsteady) {
        Some(format!("{names} passes or fails by chance; make it steady, or leave it out of the check"))
    } else {
        let unaccepted = case.with(Standing::Changed).next().is_some();
        let held = case.held().filter(|held| *held != Held::TestsCutDown && !unaccepted)?;
        let place =
            case.facts.verification.source.special_cases.first().filter(|_| held == Held::SpecialCase);
        Some(place.map_or(held.to_string(), |place| format!("at {}, {held}", place.source)))
    }
}

fn failing<'a>(case: &'a Case) -> Vec<&'a Item<'a>> {
    let mut failing: Vec<_> =
        case.items.iter().filter(|item| item.fails() && item.failure.is_some()).collect();
    // A command that broke explains its missing tests.
    let broke: Vec<_> = failing.iter().filter(|item| item.test.is_none()).map(|item| item.check).collect();
    failing
        .retain(|item| item.whole.is_some() || !broke.iter().any(|check| std::ptr::eq(*check, item.check)));
    failing.sort_by_key(|item| {
        (!item.check.required, item.test.is_some(), item.whole.is_none(), item.role != Role::Goal)
    });
    failing
}

fn failures(case: &Case) -> Option<String> {
    let failing = failing(case);
    let mut text = failing.first()?.failure.clone()?;
    if failing.len() > 1 {
        text += &format!(", with {} unmet", count(failing.len() - 1, "more check"));
    }
    let (goals, met) = (case.goals().count(), case.goals().filter(|goal| goal.standing.is_met()).count());
    if met > 0 && met < goals {
        text += &format!(" ({met} of {goals} goals met)");
    }
    Some(text)
}

/// The reason, for the agent's next round. It holds neither the names nor the output of hidden tests.
pub fn retry_hint(facts: &Facts) -> String {
    let mut case = Case::new(facts);
    if !facts.verification.has_hidden {
        let mut lines = vec![reason(&case)];
        let more = failing(&case).into_iter().skip(1).take(20);
        lines.extend(more.filter_map(|item| Some(format!("- {}", item.failure.as_ref()?))));
        return lines.join("\n");
    }
    let tests_fail = case.items.iter().any(|item| item.is_run() && item.is_unmet());
    let tampered = findings::tests_tampered(&case).or(findings::tests_to_review(&case)).is_some();
    if !tests_fail {
        return reason(&case);
    }
    case.items.retain(|item| !item.is_run());
    let mut lines = vec!["The task's own tests, which you cannot see, do not all pass.".to_string()];
    let others = [
        tampered.then(|| "they must pass without changes to existing tests or the runner's settings".into()),
        source::cheat(&facts.verification.source),
        findings::cut_off(facts),
        findings::wrong_directory(facts),
        findings::no_work(&facts.verification),
    ];
    let failures = failing(&case).into_iter().take(20).map(|item| item.failure.clone());
    lines.extend(others.into_iter().chain(failures).flatten().map(|line| format!("- {line}")));
    lines.join("\n")
}
