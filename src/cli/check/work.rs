//! Which work is meant, and what it is compared with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Args;
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::workspace::existing::{Repository, Revision};
use crate::workspace::{Diff, Globs, Patch, Unusable};

pub struct Work {
    pub repository: Repository,
    pub base: Revision,
    /// Unset for the working tree.
    pub head: Option<Revision>,
    /// Where the branch began, if its commits are no part of the work and nobody said so.
    pub left_out: Option<Revision>,
    /// The last commit, and the paths that its branch changed and a sparse checkout lacks.
    pub sparse: Option<(Revision, BTreeSet<PathBuf>)>,
    changes: Changes,
}

enum Changes {
    /// Where the head may differ from the base.
    At(BTreeSet<PathBuf>),
    Diff(PathBuf),
}

impl Work {
    pub fn find(args: &Args, path: &Path, cache: &Cache) -> Result<Self> {
        let repository = Repository::around(path)?;
        let named = |name: &Option<String>| name.as_deref().map(|name| repository.revision(name)).transpose();
        let tip = match &args.head {
            Some(name) => repository.revision(name)?,
            None => repository.head()?,
        };
        let base = named(&args.base)?;
        if let Some(diff) = &args.patch {
            let changes =
                Changes::Diff(if diff == Path::new("-") { "/dev/stdin".into() } else { diff.clone() });
            return Ok(Self {
                base: base.unwrap_or(tip),
                repository,
                head: None,
                left_out: None,
                sparse: None,
                changes,
            });
        }
        let (mut paths, mut absent) = (BTreeSet::new(), BTreeSet::new());
        if args.head.is_none() {
            (paths, absent) = repository.unwatched()?;
            paths.extend(repository.uncommitted(cache)?);
        }
        let mut left_out = None;
        let base = match base {
            Some(base) => match repository.fork_point(base.clone(), &tip) {
                // Going back to an older commit is a change too.
                fork if fork.commit == tip.commit && args.head.is_some() => base,
                fork => fork,
            },
            None => match repository.default_base(&tip).filter(|fork| fork.commit != tip.commit) {
                // A stray new file must not take the branch's commits out of the work.
                Some(fork) if repository.files_at(&tip)?.iter().all(|it| !paths.contains(Path::new(it))) => {
                    fork
                }
                fork => {
                    left_out = fork;
                    tip.clone()
                }
            },
        };
        paths.extend(repository.changed_between(&base, &tip)?);
        absent.retain(|path| paths.contains(path));
        let sparse = (!absent.is_empty()).then(|| (tip.clone(), absent));
        let head = args.head.is_some().then_some(tip);
        Ok(Self { repository, base, head, left_out, sparse, changes: Changes::At(paths) })
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.changes, Changes::At(paths) if paths.is_empty())
    }

    pub fn nothing_changed(&self) -> Problem {
        match &self.changes {
            Changes::Diff(file) => Problem::new(format!("nothing changed: {} is empty", file.display())),
            Changes::At(_) => Problem::new(format!("nothing changed since {}", self.base))
                .help("name an older commit: `--base HEAD~1` judges the last one"),
        }
    }

    /// `base` and `head` hold the files, and `tip` those that a sparse checkout lacks. `ignore` is the manifest's.
    pub fn patch(
        &self,
        base: &Path,
        head: &Path,
        tip: &Path,
        ignore: &[String],
        cache: &Cache,
    ) -> Result<Patch> {
        let ignored = Globs::at_any_depth(ignore)?;
        let paths: BTreeSet<_> = match &self.changes {
            Changes::At(paths) => paths.iter().filter(|path| !ignored.matches(path)).cloned().collect(),
            Changes::Diff(file) => {
                let patch = Diff::read(file, cache).and_then(|diff| diff.against(base));
                return patch.map(|it| it.filter(|file| !ignored.matches(&file.path))).map_err(
                    |why| match why {
                        Unusable::Misfit(why) => {
                            Problem::new(format!("{} does not apply to {}: {why}", file.display(), self.base))
                                .help("give a `git diff`, and with --base the commit that it was made on")
                        }
                        Unusable::Broken(problem) => problem,
                    },
                );
            }
        };
        let Some((_, absent)) = &self.sparse else { return Patch::between(base, head, paths, cache) };
        let (absent, there) = paths.into_iter().partition(|path| absent.contains(path));
        let mut patch = Patch::between(base, head, there, cache)?;
        patch.files.extend(Patch::between(base, tip, absent, cache)?.files);
        patch.files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(patch)
    }
}
