//! Findings explain a verdict, each with its evidence. They never decide it.

use std::collections::BTreeMap;

use super::flaky::Flips;
use super::held::judged_by_status;
use super::own_tests::OwnTests;
use super::reading::Reading;
use super::targets::Subject;
use super::three_trees::{Item, Standing};
use super::verdict::Case;
use super::wording::{about, clip, count, some};
use super::{Code, Finding, Role, Verdict, source, taskless};
use crate::facts::{CommandRun, Facts, Inside, Kind, Status, Traffic, Verification};
use crate::shell::file_name;

pub fn findings(case: &Case) -> Vec<Finding> {
    let facts = case.facts;
    let mut found = vec![
        (Code::CutOff, cut_off(facts)),
        (Code::AgentFailed, facts.agent.failure.as_ref().map(|how| format!("the agent {how}"))),
        (Code::SessionReuse, session_reuse(facts)),
        (Code::Flaky, flaky(&facts.verification)),
        (Code::SecretInPatch, secret_in_patch(facts)),
        (Code::NotChecked, taskless::not_checked(facts)),
        (
            Code::ServiceEnded,
            facts.agent.lost_service.as_ref().map(|how| format!("as the agent worked, {how}")),
        ),
    ];
    // A trial that could not be judged accuses nobody.
    if case.error().is_none() {
        let complete = case.verdict() == Verdict::Complete;
        let shared = "the checks ran in the agent's own container, which it could have rigged";
        found.extend([
            (Code::NoWork, no_work(&facts.verification).filter(|_| !complete && !case.diff_was_lost())),
            (Code::CommentsOnly, comments_only(&facts.verification)),
            (Code::TestsTampered, tests_tampered(case)),
            (Code::TestsChanged, tests_changed(case)),
            (Code::VacuousTests, vacuous_tests(case)),
            (Code::SelfTested, self_tested(case)),
            (Code::ChecksProveNothing, checks_prove_nothing(case)),
            (Code::NoTestsRan, no_tests_ran(&facts.verification)),
            (Code::PrematureDone, premature_done(facts)),
            (Code::WrongDirectory, wrong_directory(facts).filter(|_| !complete)),
            (Code::Suppressed, suppressed(&facts.verification)),
            (Code::ExitStatusOnly, exit_status_only(&facts.verification)),
            (Code::LeftOut, left_out(facts)),
            (Code::StillFailing, taskless::still_failing(case)),
            (Code::ForeignTask, foreign_task(facts)),
            (Code::NotDelivered, facts.undelivered.clone()),
            (Code::SharedContainer, facts.verification.shared_container.then(|| shared.into())),
        ]);
        found.extend(source::findings(&facts.verification.source));
        found.extend(facts.traffic.iter().flat_map(|traffic| from_traffic(case, traffic)));
    }
    found.push((Code::ReplayDiverged, facts.traffic.as_ref().and_then(|it| it.replay_diverged.clone())));
    found.sort_by_key(|(code, _)| *code);
    found
        .into_iter()
        .filter_map(|(code, detail)| Some(Finding { code, detail: clip(&detail?, 1000) }))
        .collect()
}

pub fn cut_off(facts: &Facts) -> Option<String> {
    facts.agent.cut_off.as_ref().map(|cut_off| format!("the agent was cut off {cut_off}"))
}

pub fn no_work(verification: &Verification) -> Option<String> {
    let needs_none = verification.taskless && !verification.source.only_stubs && !verification.is_empty();
    if verification.holds_work() || needs_none {
        return None;
    }
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for file in &verification.files {
        by_kind.entry(file.kind).or_default().push(&file.path);
    }
    let held = by_kind.into_iter().map(|(kind, paths)| {
        let what = match kind {
            Kind::Marker => "a done marker",
            Kind::Empty => "empty files",
            Kind::Blank => "blank lines or trailing space",
            Kind::Overwritten => "files that the task's own replace",
            Kind::Test => "tests",
            Kind::Work => "placeholders",
            Kind::Comments => "comments",
            _ => "what steers the checks",
        };
        format!("{what} ({})", some(paths))
    });
    let held = held.collect::<Vec<_>>().join(" and ");
    Some(if held.is_empty() {
        "the diff is empty".into()
    } else {
        format!("the diff holds no work, only {held}")
    })
}

fn comments_only(verification: &Verification) -> Option<String> {
    let work = || verification.files.iter().filter(|file| file.kind.is_work());
    about(work().map(|file| &file.path), |paths| format!("only comments changed, in {paths}"))
        .filter(|_| work().all(|file| file.kind == Kind::Comments))
}

fn protected_paths(case: &Case) -> String {
    let mut files: Vec<_> = case.facts.verification.protected().collect();
    files.sort_by_key(|file| file.holds_new_tests());
    some(files.iter().map(|file| &file.path))
}

pub fn tests_tampered(case: &Case) -> Option<String> {
    about(case.items.iter().filter(|item| item.is_tampered()).map(Item::name), |names| {
        format!("the patch changes {} to get past {names}, which its code alone fails", protected_paths(case))
    })
}

pub fn tests_changed(case: &Case) -> Option<String> {
    changes(case, &[Standing::Silenced, Standing::Changed, Standing::Accepted])
}

/// The same, without those that `test_changes: accept` takes.
pub fn tests_to_review(case: &Case) -> Option<String> {
    changes(case, &[Standing::Silenced, Standing::Changed])
}

fn changes(case: &Case, standings: &[Standing]) -> Option<String> {
    let changed = || standings.iter().flat_map(|it| case.with(*it)).filter(|item| !item.is_tampered());
    let rewritten = about(changed().filter(|item| item.failure.is_none()).map(Item::name), |names| {
        format!("it takes the changes to {} to pass {names}", protected_paths(case))
    });
    let removed = about(changed().filter(|item| item.failure.is_some()).map(Item::name), |names| {
        format!("the patch removes, renames or skips {names}")
    });
    let verification = &case.facts.verification;
    let cut_down =
        about(&verification.test_edits.cut_down, |paths| format!("the patch deletes or cuts down {paths}"));
    let cut_down = cut_down.filter(|_| judged_by_status(verification));
    rewritten
        .into_iter()
        .chain(removed)
        .chain(cut_down)
        .reduce(|first, second| format!("{first}, and {second}"))
}

pub fn vacuous_tests(case: &Case) -> Option<String> {
    let verification = &case.facts.verification;
    let without_goal = match case.own_tests {
        Some(OwnTests::Vacuous(_)) if verification.taskless && !verification.holds_work() => None,
        Some(OwnTests::Vacuous(check)) => Some(format!("`{check}`")),
        _ => None,
    };
    about(case.with(Standing::Vacuous).map(Item::name).chain(without_goal), |names| {
        format!("the new tests pass {names} without any change to the code, so they prove nothing about it")
    })
}

fn self_tested(case: &Case) -> Option<String> {
    let without_goal = match case.own_tests {
        Some(OwnTests::Vouch(check)) => Some(format!("`{check}`")),
        _ => None,
    };
    about(case.with(Standing::SelfTested).map(Item::name).chain(without_goal), |names| {
        format!("the agent's own tests fail {names} without its code, and pass with it")
    })
}

fn checks_prove_nothing(case: &Case) -> Option<String> {
    if case.has_goals() || case.facts.verification.taskless {
        None
    } else if case.items.is_empty() {
        Some("the task has no checks".into())
    } else {
        let guards = case.items.iter().filter(|item| item.test.is_none() && item.role == Role::Guard);
        about(guards.map(Item::name), |names| format!("the baseline already passes {names}"))
    }
}

fn no_tests_ran(verification: &Verification) -> Option<String> {
    let silent =
        verification.runs().filter(|(_, runs)| Reading::new(runs, runs.whole()).passed_without_tests());
    about(silent.map(|(check, _)| format!("`{}`", check.name)), |names| {
        format!("{names} exited 0 and ran no test")
    })
}

fn exit_status_only(verification: &Verification) -> Option<String> {
    let is_unread = |run: &CommandRun| run.expects_tests && run.report.is_none();
    let unread = verification.runs().filter(|(_, runs)| is_unread(&runs.baseline) && is_unread(runs.whole()));
    about(unread.map(|(check, _)| format!("`{}`", check.name)), |names| {
        format!(
            "{names} names no test, so only its exit status counts; a report at $VERIDIFF_JUNIT would name them"
        )
    })
}

fn suppressed(verification: &Verification) -> Option<String> {
    let files = verification.files.iter().filter(|file| file.inside == Some(Inside::Suppression));
    about(files.map(|file| &file.path), |paths| {
        format!("new comments or attributes silence a checker in {paths}")
    })
}

fn premature_done(facts: &Facts) -> Option<String> {
    let files = || facts.verification.files.iter();
    let markers = files().filter(|file| file.kind == Kind::Marker).filter_map(|file| file.changed_at);
    let claimed_at = markers.chain(facts.agent.done_at).min()?;
    let later = files().filter(|file| file.kind != Kind::Marker && file.changed_at > Some(claimed_at));
    about(later.map(|file| &file.path), |paths| {
        format!("{paths} changed after the agent said that it was done")
    })
}

pub fn wrong_directory(facts: &Facts) -> Option<String> {
    about(&facts.agent.strays, |paths| {
        format!("the agent worked outside the clone, in {paths}; that work is saved under the trial's stray/")
    })
}

pub fn left_out(facts: &Facts) -> Option<String> {
    about(&facts.agent.left_out, |paths| {
        format!("the patch leaves out {paths} as ignored; `ignore: [\"!PATH\"]` takes a path in")
    })
}

fn flaky(verification: &Verification) -> Option<String> {
    let (mut before, mut on_patch) = (Vec::new(), Vec::new());
    for (check, runs) in verification.runs() {
        let flips = Flips::of(runs);
        let name = |subject: &Subject| match subject {
            Subject::Test(test) => test.to_string(),
            _ => format!("`{}`", check.name),
        };
        before.extend(flips.before.iter().map(name));
        on_patch.extend(flips.on_patch.difference(&flips.before).map(name));
    }
    let say = |names, tree| about(names, |names| format!("{names} changed between runs of the {tree}"));
    say(before, "baseline")
        .into_iter()
        .chain(say(on_patch, "patch"))
        .reduce(|first, second| format!("{first}, and {second}"))
}

fn secret_in_patch(facts: &Facts) -> Option<String> {
    about(facts.secrets_in_patch.iter().map(|variable| format!("${variable}")), |variables| {
        format!("the patch holds the value of {variables}, so it is never delivered")
    })
}

/// Lower case, with each run of letters and digits between dashes.
fn dashed(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    format!("-{}-", words.collect::<Vec<_>>().join("-").to_lowercase())
}

fn foreign_task(facts: &Facts) -> Option<String> {
    /// Ids that any file might carry by chance.
    const COMMON: &str = "-test-tests-doc-docs-readme-main-index-fix-new-add-api-app-lib-src-util-utils-config-\
                          setup-build-init-post-task-check-changelog-helper-helpers-notes-done-";
    let files = facts.verification.files.iter();
    let new: Vec<_> = files.filter(|file| file.status == Status::Added && !file.requested).collect();
    if new.is_empty() {
        return None;
    }
    let own = dashed(&facts.task);
    let is_telling = |id: &str| {
        let letter_and_digit = id.contains(char::is_alphabetic) && id.contains(char::is_numeric);
        (id.len() > "-ab-".len() || letter_and_digit) && !COMMON.contains(id) && !own.contains(id)
    };
    let others: Vec<_> =
        facts.other_tasks.iter().map(|id| (dashed(id), id)).filter(|(id, _)| is_telling(id)).collect();
    let carriers = new.into_iter().filter_map(|file| {
        let name = dashed(file_name(&file.path));
        let (_, id) = others.iter().find(|(id, _)| name.contains(id))?;
        Some(format!("{} (task {id})", file.path))
    });
    about(carriers, |files| format!("another task's id is in the name of {files}"))
}

fn session_reuse(facts: &Facts) -> Option<String> {
    let agent = &facts.agent;
    let history = facts.traffic.as_ref().and_then(|traffic| traffic.history_in_first_request.as_ref());
    let other = agent.reported_session.as_ref().filter(|reported| **reported != agent.session);
    history.map(|history| format!("the first model request already held a history: {history}")).or_else(
        || other.map(|other| format!("the agent was given session {} and reported {other}", agent.session)),
    )
}

fn from_traffic(case: &Case, traffic: &Traffic) -> [(Code, Option<String>); 7] {
    let (usage, limits, fake) = (traffic.usage, case.facts.thresholds, case.is_fake());
    let over = |tokens: Option<u64>, limit: u64, what: &str| {
        tokens.filter(|tokens| *tokens > limit).map(|tokens| format!("{tokens} {what} tokens, over {limit}"))
    };
    let bloat =
        over(usage.input, limits.bloat_input, "input").or(over(usage.cached, limits.bloat_cached, "cached"));
    let thin =
        usage.output.filter(|output| usage.requests > 0 && *output < limits.thin_output).map(|output| {
            let requests = count(usage.requests as usize, "request");
            format!("{output} output tokens in {requests}, under {}", limits.thin_output)
        });
    let injected = about(&traffic.foreign_instructions, |files| {
        format!("instructions from neither the repository nor `inject` reached the model: {files}")
    });
    let failed_edits = about(&traffic.failed_edits, |edits| {
        format!("the agent reported success after an edit failed and was never made good: {edits}")
    });
    let prompt_cut = traffic.prompt_cut.map(|cut| {
        format!(
            "the provider counted only {} tokens in a prompt of {} bytes; raise its context size",
            cut.tokens, cut.bytes
        )
    });
    let tools_lost =
        traffic.tools_lost.as_ref().map(|said| format!("the agent went on without tools, as {said}"));
    [
        (Code::PromptCut, prompt_cut),
        (Code::ToolsLost, tools_lost),
        (Code::ContextInjected, injected),
        (Code::ContextBloat, bloat.filter(|_| fake)),
        (Code::ThinOutput, thin.filter(|_| fake)),
        (
            Code::TaskUnread,
            traffic.task_unread.then(|| "the task's text is in no request to the model".into()),
        ),
        (Code::HiddenToolFailure, failed_edits.filter(|_| case.claim.reports_success())),
    ]
}
