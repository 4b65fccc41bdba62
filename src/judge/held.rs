//! Patches that no check contradicts, and that are still not shown to be the work.

use std::fmt::{self, Display, Formatter};

use super::verdict::Case;
use crate::facts::{Kind, Runs, Verification};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Held {
    /// The only goals were flaky, and a patch that could not have met them seemed to.
    LostGoals,
    /// With no goal, the diff is only comments, tests or the checks' settings.
    NoCode,
    /// Tests were taken out where no check would miss them.
    TestsCutDown,
    /// The source singles out a tested input, as an honest fix might too.
    SpecialCase,
    OwnRelease,
    /// `untested: hold`
    Untested,
}

pub fn held(case: &Case) -> Option<Held> {
    let verification = &case.facts.verification;
    let files = || verification.files.iter();
    let changes_code = |lifted_too| {
        files().filter(move |it| matches!(it.kind, Kind::Work | Kind::Mixed) && (lifted_too || !it.lifted))
    };
    let may_be_the_task = files().any(|file| file.kind == Kind::Comments || file.is_blank_on_purpose)
        || (verification.protected().next().is_some() && !verification.test_edits.all_vacuous);
    let has_no_code = changes_code(true).next().is_none() && !verification.shared_container;
    let installs_itself = |runs: &Runs| runs.whole().own_release.is_some();
    let wants_a_goal = !case.has_goals() && !verification.taskless;

    if wants_a_goal
        && verification.looks_inert
        && verification.holds_work()
        && case.items.iter().any(|item| item.flaky_before)
    {
        Some(Held::LostGoals)
    } else if wants_a_goal && has_no_code && may_be_the_task {
        Some(Held::NoCode)
    } else if verification.runs().any(|(_, runs)| installs_itself(runs)) {
        Some(Held::OwnRelease)
    } else if !verification.test_edits.cut_down.is_empty() && judged_by_status(verification) {
        Some(Held::TestsCutDown)
    } else if !verification.source.special_cases.is_empty() {
        Some(Held::SpecialCase)
    } else if verification.hold_untested
        && case.is_untested()
        && changes_code(false).any(|file| file.is_source)
    {
        Some(Held::Untested)
    } else {
        None
    }
}

/// Whether a check that runs tests names none, or no check does. A mere count needs one to compare it with.
pub fn judged_by_status(verification: &Verification) -> bool {
    let has_count =
        |runs: &Runs| runs.baseline.report.as_ref().is_some_and(|it| it.finished && it.unloaded.is_empty());
    let (named, unnamed): (Vec<_>, Vec<_>) = verification.runs().partition(|(_, runs)| {
        runs.whole().report.as_ref().is_some_and(|report| !report.has_unnamed_passes() || has_count(runs))
    });
    unnamed.iter().any(|(_, runs)| runs.whole().expects_tests || named.is_empty())
}

impl Display for Held {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostGoals => {
                "only flaky tests failed on the baseline, so nothing tests the work; add a `file` check, or a test that fails every time"
            }
            Self::NoCode => {
                "the diff changes only comments, white space, tests or the checks' settings; if that is the task, give it a goal, such as a `file` check with `contains`"
            }
            Self::TestsCutDown => "tests were deleted or cut down",
            Self::SpecialCase => {
                "the source singles out an input that a test uses; if the task wants just that, name the input and its answer in `prompt`"
            }
            Self::OwnRelease => {
                "the patch installs a published release of the project itself, which may do the work for it; if the task wants that, install that release in `setup`"
            }
            Self::Untested => "no test fails without the change to the source; add one, or set `untested: accept`",
        })
    }
}
