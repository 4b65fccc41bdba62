//! Makes a task of one commit, and keeps it if it is fair and sound. The cheap questions come first.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::commits::Commit;
use super::names::is_prose;
use super::settings::Keys;
use super::{Importer, message, names, undone};
use crate::error::{Problem, Result, blocking_here};
use crate::event::{Event, Step};
use crate::facts::Kind;
use crate::manifest::Task;
use crate::patch::{self, Checks, inline};
use crate::stack::language::lists_dependencies;
use crate::stack::{self, has_word};
use crate::trial::soundness::Flaw;
use crate::trial::{self, Resources};
use crate::workspace::{Diff, Globs, Patch};

pub const HIDDEN: &str = "hidden.diff";
pub const REFERENCE: &str = "reference.diff";

const INSTALLS: &str = "it has `setup_again`: an agent may have to guess a new package's version, \
    and could install a later release of the project";

pub struct Kept {
    pub id: String,
    pub(super) rev: String,
    pub(super) prompt: String,
    pub(super) settings: Keys,
    /// Holds its two patches.
    pub(super) folder: PathBuf,
    /// Why a good solution might not be `complete`, or a poor agent might.
    pub unfair: Vec<String>,
}

#[derive(Debug)]
pub struct Dropped {
    pub why: Why,
    pub detail: String,
}

/// In the order in which they are found out. Those after `Unrunnable` show that the tests ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    NoParent,
    NoTests,
    NoSource,
    TooLarge,
    Unreadable,
    Vague,
    UngivenName,
    GivenAway,
    Unrunnable,
    NoGoal,
    Unsolved,
    Flaky,
}

impl Why {
    pub fn because(self, detail: impl Display) -> Dropped {
        Dropped { why: self, detail: detail.to_string() }
    }

    /// Most commits are of this kind, and were never going to be tasks.
    pub fn is_routine(self) -> bool {
        self <= Self::NoSource
    }

    pub fn is_unfair(self) -> bool {
        matches!(self, Self::Vague | Self::UngivenName | Self::GivenAway)
    }
}

impl Display for Why {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoParent => "it has no parent",
            Self::NoTests => "it changes no test",
            Self::NoSource => "it changes no source",
            Self::TooLarge => "it is too large for one task",
            Self::Unreadable => "it cannot be read as a patch",
            Self::Vague => "its message says too little",
            Self::UngivenName => "its tests need a name that neither the message nor the baseline gives",
            Self::GivenAway => "the sandbox holds the answer",
            Self::Unrunnable => "it cannot be installed or tested",
            Self::NoGoal => "no test fails before it and passes after it",
            Self::Unsolved => "its own change is not complete",
            Self::Flaky => "a test is flaky",
        })
    }
}

impl Display for Dropped {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.why, if self.detail.is_empty() { "" } else { ": " }, self.detail)
    }
}

impl From<Why> for Dropped {
    fn from(why: Why) -> Self {
        why.because("")
    }
}

impl From<Problem> for Dropped {
    fn from(problem: Problem) -> Self {
        Why::Unrunnable.because(problem.sentence())
    }
}

impl From<Flaw> for Dropped {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Unrunnable(detail) => Why::Unrunnable.because(detail),
            Flaw::NoGoal => Why::NoGoal.into(),
            Flaw::Unsolved(detail) => Why::Unsolved.because(detail),
            Flaw::Flaky(detail) => Why::Flaky.because(detail),
        }
    }
}

pub(super) fn entry((key, value): (&str, &str)) -> (String, Value) {
    (key.into(), value.into())
}

/// A task that has yet to be run.
struct Candidate {
    task: Task,
    hidden: Patch,
    reference: Patch,
}

impl Importer {
    pub(super) async fn examine(&self, resources: &Resources, commit: &Commit) -> Result<Kept, Dropped> {
        let id = format!("{}-{:.8}", self.source.name, commit.id);
        let events = &resources.events;
        events.emit(Event::StepStarted { trial: id.clone(), step: Step::Baseline });
        let outcome = events.reporting(&id, self.make_task(resources, commit, &id)).await;
        events.emit(Event::Prepared { task: id });
        outcome.map_err(|dropped| dropped.why.because(resources.secrets.mask_text(&dropped.detail)))
    }

    async fn make_task(&self, resources: &Resources, commit: &Commit, id: &str) -> Result<Kept, Dropped> {
        let repository = &self.source.repository;
        let prompt = blocking_here(|| commit.prompt(repository)).map_err(|it| Why::Unreadable.because(it))?;
        let mut kept = Kept {
            id: id.into(),
            rev: commit.baseline().commit,
            prompt,
            settings: Keys::new(),
            folder: self.scratch.path().join(&commit.id),
            unfair: Vec::new(),
        };
        if kept.prompt.is_empty() {
            return Err(Why::Vague.into());
        } else if message::says_too_little(&kept.prompt) {
            self.doubt(&mut kept, Why::Vague.into())?;
        } else if message::is_a_revert(&kept.prompt) {
            self.doubt(&mut kept, Why::GivenAway.because("it reverts a commit of the clone's history"))?;
        }
        let tree =
            self.sources.tree_at(&repository.top, &kept.rev, &self.settings.lfs_skip, &resources.events);
        let tree = tree.await?;
        let candidate = blocking_here(|| self.read(resources, commit, &tree, &mut kept))?;

        let logs = resources.cache.scratch()?;
        let prepared = trial::prepare(resources, &candidate.task, logs.path()).await?;
        resources.events.emit(Event::StepStarted { trial: id.into(), step: Step::Verify });
        match self.copies.find(prepared.workspace(), &candidate.reference, &commit.id).await {
            Ok(Some(path)) => self.doubt(&mut kept, Why::GivenAway.because(path))?,
            Ok(None) => {}
            Err(problem) => kept.unfair.push(problem.sentence()),
        }
        let reference = kept.folder.join(REFERENCE);
        let unseen = prepared.prove(resources, &reference, self.options.repeat, logs.path()).await??;
        blocking_here(|| require_inline_tests(&mut kept.settings, &candidate.hidden, unseen));
        Ok(kept)
    }

    fn doubt(&self, kept: &mut Kept, unfair: Dropped) -> Result<(), Dropped> {
        kept.unfair.push(unfair.to_string());
        if self.options.keep_unfair { Ok(()) } else { Err(unfair) }
    }

    fn task_of(&self, kept: &Kept) -> Result<Task> {
        let (mut keys, top) = (kept.settings.clone(), self.source.repository.top.to_string_lossy());
        keys.extend(
            [("id", &*kept.id), ("repo", &top), ("rev", &kept.rev), ("prompt", &kept.prompt)].map(entry),
        );
        Ok(self.settings.plan(&keys)?.tasks.remove(0))
    }

    /// Fills in the settings and writes the patches. `tree` holds the baseline.
    fn read(
        &self,
        resources: &Resources,
        commit: &Commit,
        tree: &Path,
        kept: &mut Kept,
    ) -> Result<Candidate, Dropped> {
        let repository = &self.source.repository;
        let whole = || -> Result<Patch> {
            let file = kept.folder.join("whole.diff");
            fs::create_dir_all(&kept.folder)?;
            commit.write_diff(repository, File::create(&file)?)?;
            let patch = Diff::read(&file, &resources.cache).and_then(|diff| diff.against(tree));
            fs::remove_file(file)?;
            patch.map_err(|why| why.problem(Path::new("its diff")))
        };
        let whole = whole().map_err(|problem| Why::Unreadable.because(problem))?;
        let files = repository.files_at(&commit.baseline())?;
        let changed: Vec<_> = whole.files.iter().map(|change| change.name()).collect();
        // It may bring the project's first tests.
        let tests = changed.iter().filter(|path| stack::recipe::is_test_file(path));
        let with_tests: BTreeSet<_> = files.iter().chain(tests).cloned().collect();
        let settings = self.settings.keys_for(tree, &Vec::from_iter(with_tests), &changed);
        kept.settings = settings.ok_or_else(|| Why::Unrunnable.because("found no test command"))?;

        let offered = self.task_of(kept)?;
        let (hidden, reference) = divide(&offered, tree, &whole)?;
        if limit_setup_again(&mut kept.settings, &offered, &reference, &files)? {
            kept.unfair.push(INSTALLS.into());
        }
        let mut task = self.task_of(kept)?;
        let ungiven = names::ungiven(&hidden, &reference, &kept.prompt, tree, &files);
        if !ungiven.names.is_empty() {
            self.doubt(kept, Why::UngivenName.because(ungiven.names.join(", ")))?;
        }
        if !ungiven.texts.is_empty() {
            kept.unfair.push(format!("its tests may need the very words: {}", ungiven.texts.join(" | ")));
        }
        if let Some(earlier) = undone::commit(&repository.top, &kept.rev, &reference)? {
            self.doubt(kept, Why::GivenAway.because(format!("it undoes {earlier}, which the clone has")))?;
        }
        hidden.write(task.hidden.insert(kept.folder.join(HIDDEN)))?;
        reference.write(task.reference.insert(kept.folder.join(REFERENCE)))?;
        Ok(Candidate { task, hidden, reference })
    }
}

/// The commit's tests, and the rest.
fn divide(task: &Task, tree: &Path, whole: &Patch) -> Result<(Patch, Patch), Dropped> {
    let split = patch::split(task, Some(tree), &Patch::default(), whole, &Checks::default())?;
    let (mut hidden, mut reference, mut has_work) = (Patch::default(), Patch::default(), false);
    for (change, file) in whole.files.iter().zip(&split.files) {
        // Were `package.json` hidden, it would take the place of the agent's.
        let holds_more = stack::settings(crate::shell::file_name(&file.path), &[]).is_some();
        let (tests, rest) = match inline::apart(change) {
            _ if matches!(file.kind, Kind::Test | Kind::Runner) && file.inside.is_none() && !holds_more => {
                (Some(change.clone()), None)
            }
            Some(parts) => parts,
            None => (None, Some(change.clone())),
        };
        has_work |= rest.is_some() && matches!(file.kind, Kind::Work | Kind::Mixed) && !is_prose(&file.path);
        hidden.files.extend(tests);
        reference.files.extend(rest);
    }
    match (hidden.files.iter().any(|change| change.after.is_some()), has_work) {
        (false, _) => Err(Why::NoTests.into()),
        (_, false) => Err(Why::NoSource.into()),
        _ => Ok((hidden, reference)),
    }
}

/// `setup_again` has the network, so a patch could name a later release of the project as a dependency. It is
/// taken away unless the reference needs it, or `setup` builds from other files too. Says whether it stays.
fn limit_setup_again(settings: &mut Keys, task: &Task, reference: &Patch, files: &[String]) -> Result<bool> {
    let globs = Globs::at_any_depth(&task.setup_again)?;
    let package_files = Globs::at_any_depth(&[stack::package_files(), vec!["*requirements*"]].concat())?;
    let is_about_packages = |path: &str| {
        stack::is_lock_file(path) || lists_dependencies(path) || package_files.matches(Path::new(path))
    };
    let compiled = files.iter().filter(|it| !is_about_packages(it)).map(Path::new);
    if reference.files.iter().map(|change| &*change.path).chain(compiled).any(|path| globs.matches(path)) {
        return Ok(true);
    }
    if settings.shift_remove("setup_again").is_some() && !task.setup_inputs.is_empty() {
        let inputs: IndexSet<_> = task.setup_inputs.iter().chain(&task.setup_again).collect();
        settings.insert("setup_inputs".into(), json!(inputs));
    }
    Ok(false)
}

/// Tests in a source file vanish with the line that names its module. Where the baseline does not compile,
/// nothing else would miss them.
fn require_inline_tests(settings: &mut Keys, hidden: &Patch, unseen: Vec<Vec<String>>) {
    let files = hidden.files.iter().filter(|change| inline::is_only_tests(change));
    let text: String = files.filter_map(|change| patch::text(change.after.as_ref())).collect();
    for (check, mut tests) in settings["checks"].as_array_mut().into_iter().flatten().zip(unseen) {
        tests.retain(|test| {
            !test.contains(" - ") && has_word(&text, test.rsplit([':', ' ']).next().unwrap_or(test))
        });
        if !tests.is_empty() {
            check["guards"] = json!(tests);
        }
    }
}
