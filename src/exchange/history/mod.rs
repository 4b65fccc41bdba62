//! `import git`: tasks from a repository's own commits.

mod commits;
mod copies;
mod examine;
mod message;
mod names;
mod settings;
mod source;
mod undone;
mod write;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;

use futures_util::{StreamExt, stream};

use self::commits::Commit;
use self::copies::Copies;
pub use self::examine::{Dropped, Kept, Why};
use self::settings::Settings;
use self::source::Source;
use crate::cache::{Cache, Lease, Scratch};
use crate::error::{Problem, Result, blocking_here};
use crate::event::Events;
use crate::manifest::Plan;
use crate::trial::Resources;
use crate::workspace::Sources;

/// When this many commits in a row are dropped for their environment, older ones would be too.
const MOST_OBSTRUCTED: usize = 25;
/// Commits that need no sandbox are passed over this many at a time.
const MOST_IN_A_STRETCH: usize = 100;

pub struct Options {
    /// A folder or a URL.
    pub repo: String,
    pub limit: usize,
    pub since: Option<String>,
    pub run: Vec<String>,
    pub setup: Option<String>,
    /// The host's programs that `run` and `setup` name.
    pub programs: Vec<String>,
    pub env: settings::Keys,
    pub mounts: Vec<String>,
    pub manifest: Option<PathBuf>,
    pub repeat: Option<u32>,
    pub jobs: usize,
    pub keep_unfair: bool,
}

pub struct Importer {
    options: Options,
    source: Source,
    settings: Settings,
    sources: Sources,
    copies: Copies,
    /// Holds each candidate's patches and logs.
    scratch: Scratch,
    /// The first-parent line, the newest first.
    line: Vec<Commit>,
}

/// What became of a commit.
pub struct Examined {
    pub commit: String,
    pub subject: String,
    pub outcome: Result<Kept, Dropped>,
}

/// The newest commit first.
#[derive(Default)]
pub struct Found {
    pub examined: Vec<Examined>,
    pub kept: usize,
    /// The search was given up, since older commits would fare no better.
    pub is_stuck: bool,
}

impl Importer {
    /// Also returns the newest commit's settings as a plan, to open an engine with.
    pub async fn open(options: Options, cache: &Cache, events: &Events) -> Result<(Self, Plan)> {
        let source = Source::open(&options.repo, cache).await?;
        let (head, line, settings) = blocking_here(|| -> Result<_> {
            let head = source.head()?;
            let line = commits::line(&source.repository, &head, options.since.as_deref())?;
            let settings = Settings::find(&options, &source, &head)?;
            Ok((head, line, settings))
        })?;
        let sources = Sources::new(cache, &Plan::empty());
        let tree = sources.tree_at(&source.repository.top, &head.commit, &settings.lfs_skip, events).await?;
        let plan = blocking_here(|| {
            let keys = settings.keys_for(&tree, &source.repository.files_at(&head)?, &[]);
            let mut keys = keys.ok_or_else(|| {
                Problem::new(format!("found no tests to run at {head}")).help(
                    "give the test command with --run COMMAND, and if it needs packages, --setup COMMAND",
                )
            })?;
            keys.extend([("id", "history"), ("prompt", "-"), ("repo", &source.address)].map(examine::entry));
            let plan = settings.plan(&keys)?;
            plan.tasks[0].tools.iter().try_for_each(|tool| crate::sandbox::require_tool(tool).map(drop))?;
            Ok::<_, Problem>(plan)
        })?;
        let (copies, scratch) = (Copies::default(), cache.scratch()?);
        Ok((Self { options, source, settings, sources, copies, scratch, line }, plan))
    }

    /// Where the settings come from, for the user.
    pub fn origin(&self) -> &str {
        &self.settings.origin
    }

    pub fn is_shallow(&self) -> bool {
        self.source.repository.is_shallow()
    }

    /// Goes back until there are enough tasks. `found` stays whole if this is dropped, and is the same
    /// whatever the number of jobs.
    pub async fn search(&self, resources: &Resources, found: &mut Found, tell: impl Fn(&Found)) {
        let repository = &self.source.repository;
        let kept = RefCell::new(HashSet::new());
        let is_covered =
            |commit: &Commit| commit.merged_by.as_ref().is_some_and(|it| kept.borrow().contains(it));
        let mut commits = self.line.iter().flat_map(|commit| commit.and_merged(repository));
        // Each stretch ends in a commit that is worth a sandbox, so that all the jobs are at work.
        let stretches = std::iter::from_fn(|| {
            let mut stretch = Vec::new();
            blocking_here(|| {
                for commit in commits.by_ref().take(MOST_IN_A_STRETCH) {
                    let glance = commit.glance(repository, &self.settings.folder);
                    let is_candidate = glance.is_ok();
                    stretch.push((commit, glance));
                    if is_candidate {
                        break;
                    }
                }
            });
            (!stretch.is_empty()).then_some(stretch)
        });
        let examined = stream::iter(stretches).map(async |stretch| {
            tokio::task::yield_now().await;
            let mut outcomes = Vec::new();
            for (commit, glance) in stretch.into_iter().filter(|(commit, _)| !is_covered(commit)) {
                let outcome = match glance {
                    Ok(()) => Lease::over(Box::pin(self.examine(resources, &commit))).await,
                    Err(dropped) => Err(dropped),
                };
                outcomes.push((commit, outcome));
            }
            stream::iter(outcomes)
        });
        let mut examined = std::pin::pin!(examined.buffered(self.options.jobs).flatten());
        let mut obstructed = 0;
        while let Some((commit, outcome)) = examined.next().await {
            if is_covered(&commit) {
                continue;
            }
            match &outcome {
                Ok(_) => (found.kept, obstructed) = (found.kept + 1, 0),
                Err(dropped) if matches!(dropped.why, Why::GivenAway | Why::Unrunnable) => obstructed += 1,
                Err(dropped) if dropped.why > Why::Unrunnable => obstructed = 0,
                Err(_) => {}
            }
            kept.borrow_mut().extend(outcome.is_ok().then(|| commit.id.clone()));
            found.examined.push(Examined { commit: commit.id, subject: commit.subject, outcome });
            found.is_stuck = obstructed >= MOST_OBSTRUCTED;
            tell(found);
            if found.kept >= self.options.limit || found.is_stuck {
                break;
            }
        }
    }
}

impl Found {
    pub fn tasks(&self) -> impl Iterator<Item = &Kept> {
        self.examined.iter().filter_map(|it| it.outcome.as_ref().ok())
    }

    pub fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.examined.iter().filter_map(|it| it.outcome.as_ref().err())
    }
}
