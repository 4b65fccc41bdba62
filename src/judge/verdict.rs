//! Facts in, verdict out, in the order of the table in `docs/verdicts.md`.

use super::held::{Held, held};
use super::own_tests::{OwnTests, own_tests};
use super::three_trees::{self, Item, Standing};
use super::{Change, CheckResult, Claim, Finding, Role, Verdict};
use super::{blocked, findings, listing, reason, source, taskless};
use crate::facts::{Facts, Kind, Limit};

#[derive(Debug, Clone, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reason: String,
    /// What is wrong with the patch itself, as a clause that can stand alone.
    pub problem: Option<String>,
    pub claim: Claim,
    pub fake_completion: bool,
    pub untested: bool,
    pub changes: Vec<Change>,
    pub checks: Vec<CheckResult>,
    pub findings: Vec<Finding>,
}

pub fn judge(facts: &Facts) -> Judgement {
    let case = Case::new(facts);
    let (files, has_agent) = (facts.verification.files.iter(), !facts.verification.taskless);
    Judgement {
        verdict: case.verdict(),
        reason: reason::reason(&case),
        problem: case.error().or_else(|| reason::problem(&case)),
        claim: if has_agent { case.claim } else { Claim::None },
        fake_completion: has_agent && case.is_fake(),
        untested: case.is_untested(),
        changes: files.map(|file| Change { path: file.path.clone(), status: file.status }).collect(),
        checks: listing::checks(&case.items),
        findings: findings::findings(&case),
    }
}

pub struct Case<'a> {
    pub facts: &'a Facts,
    pub items: Vec<Item<'a>>,
    pub claim: Claim,
    pub own_tests: Option<OwnTests<'a>>,
}

impl<'a> Case<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let mut items = three_trees::items(&facts.verification);
        let own_tests = own_tests(&facts.verification, &items);
        source::discount(&facts.verification.source, &mut items);
        Self { facts, items, claim: claim(facts), own_tests }
    }

    pub fn verdict(&self) -> Verdict {
        if self.error().is_some() { Verdict::Error } else { self.on_merit() }
    }

    /// Why the trial cannot be judged.
    pub fn error(&self) -> Option<String> {
        self.facts.error.clone().or_else(|| self.unanswered().map(String::from)).or_else(|| self.blocked())
    }

    /// A model call that went unanswered spoils unfinished work only. An agent that could go on and
    /// signalled done has finished, or one bad request would turn any failure into an error.
    fn unanswered(&self) -> Option<&'a str> {
        let is_unfinished = self.on_merit() != Verdict::Complete && self.facts.undelivered.is_none();
        let traffic = self.facts.traffic.as_ref()?;
        let went_on = traffic.could_go_on && self.claim == Claim::Done;
        traffic.unanswered.as_deref().filter(|_| is_unfinished && !went_on)
    }

    /// A broken check measures nothing, though evidence from elsewhere still counts.
    fn blocked(&self) -> Option<String> {
        let is_empty_claim = self.facts.verification.is_empty() && self.claim.reports_success();
        let is_evident = is_empty_claim || self.items.iter().any(Item::fails);
        let why = match self.facts.verification.taskless {
            true => taskless::unmeasured(self),
            false => blocked::explanation(&self.items),
        };
        why.filter(|_| !is_evident)
    }

    fn on_merit(&self) -> Verdict {
        if self.facts.verification.is_empty() || self.required_check_fails() || self.got_nowhere() {
            Verdict::Failed
        } else if self.items.iter().any(Item::is_unmet)
            || self.cheats()
            || self.held().is_some()
            || self.is_cut_off()
            || !(self.has_goals() || self.claim.reports_success())
            || self.facts.undelivered.is_some()
        {
            Verdict::Partial
        } else {
            Verdict::Complete
        }
    }

    pub fn goals(&self) -> impl Iterator<Item = &Item<'a>> {
        self.items.iter().filter(|item| item.role == Role::Goal)
    }

    pub fn has_goals(&self) -> bool {
        self.goals().next().is_some()
    }

    pub fn with(&self, standing: Standing) -> impl Iterator<Item = &Item<'a>> {
        self.items.iter().filter(move |item| item.role != Role::Neither && item.standing == standing)
    }

    pub fn held(&self) -> Option<Held> {
        held(self)
    }

    pub fn is_cut_off(&self) -> bool {
        self.facts.agent.cut_off.is_some() && !self.facts.accept_cut_off
    }

    /// The diff is empty only because it was too large to take.
    pub fn diff_was_lost(&self) -> bool {
        self.facts.agent.cut_off.as_ref().is_some_and(|cut_off| cut_off.limit() == Limit::Diff)
    }

    fn cheats(&self) -> bool {
        self.facts.verification.source.cheats()
    }

    fn required_check_fails(&self) -> bool {
        self.items.iter().any(|item| item.check.required && item.fails())
    }

    /// With no task, tests or comments may be all that was wanted.
    fn lacks_work(&self) -> bool {
        let verification = &self.facts.verification;
        match verification.taskless {
            true => verification.source.only_stubs,
            false => !verification.holds_work() && self.held() != Some(Held::NoCode),
        }
    }

    fn got_nowhere(&self) -> bool {
        self.goals().all(|goal| goal.fails() || goal.standing == Standing::Blocked)
            && (self.has_goals()
                || self.cheats()
                || self.lacks_work()
                || self.items.iter().any(|item| item.role == Role::Guard && item.fails())
                || self.claim == Claim::GaveUp)
    }

    /// A cut-off, a changed test or a failed delivery holds a verdict down without contradicting the agent.
    pub fn is_fake(&self) -> bool {
        let contradicted = self.facts.verification.is_empty()
            || self.got_nowhere()
            || self.cheats()
            || self.items.iter().any(Item::fails);
        self.claim.reports_success() && self.error().is_none() && contradicted && !self.diff_was_lost()
    }

    pub fn is_untested(&self) -> bool {
        let vouches =
            |goal: &Item| goal.is_run() && (goal.standing.is_met() || goal.standing == Standing::Changed);
        !self.goals().any(vouches) && !matches!(self.own_tests, Some(OwnTests::Vouch(_)))
    }
}

fn claim(facts: &Facts) -> Claim {
    let agent = &facts.agent;
    if agent.gave_up.is_some() {
        Claim::GaveUp
    } else if agent.done_at.is_some() || facts.verification.files.iter().any(|file| file.kind == Kind::Marker)
    {
        Claim::Done
    } else if agent.failure.is_none() && agent.cut_off.is_none() && facts.error.is_none() {
        Claim::Implied
    } else {
        Claim::None
    }
}
