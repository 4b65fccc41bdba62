//! Reads a patch from a diff, or from a folder of files to lay over the baseline.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::git::{self, Git, NO_CONVERSION};
use super::parts::{self, Part};
use super::patch::{Blob, FileChange, Mode, Patch};
use super::tree::Tree;
use crate::cache::{Cache, Scratch};
use crate::error::{Context, Problem, Result};
use crate::guest::layer::contained;

/// Why a diff gives no patch.
pub enum Unusable {
    /// The diff's own fault.
    Misfit(Problem),
    /// Ours, such as a full disk.
    Broken(Problem),
}

impl Unusable {
    pub fn problem(self, diff: &Path) -> Problem {
        match self {
            Self::Misfit(why) => {
                Problem::new(format!("{} does not apply to the baseline: {why}", diff.display()))
            }
            Self::Broken(problem) => problem,
        }
    }

    /// A git that was killed has said nothing about the diff.
    fn of_git(problem: Problem) -> Self {
        if problem.transient { Self::Broken(problem) } else { Self::Misfit(problem) }
    }
}

impl From<std::io::Error> for Unusable {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::InvalidInput => Self::Misfit(error.into()),
            _ => Self::Broken(error.into()),
        }
    }
}

/// Every file counts, even one that the baseline has too: it still replaces what an agent put there.
pub fn folder(folder: &Path, baseline: &Path) -> Patch {
    let files = Tree::new(folder).below(Path::new(""));
    let files = files.into_iter().filter(|(path, _)| !path.iter().any(|part| part == "__pycache__"));
    against(baseline, files.map(|(path, after)| (path, Some(after))))
}

/// A diff, in parts that git can apply in little memory, each with the paths that it names.
pub struct Diff {
    parts: Vec<(Part, Vec<PathBuf>)>,
    scratch: Arc<Scratch>,
}

impl Diff {
    pub fn read(path: &Path, cache: &Cache) -> Result<Self, Unusable> {
        let mut file =
            BufReader::new(fs::File::open(path).context(|| path.display()).map_err(Unusable::Broken)?);
        let start = file.fill_buf().context(|| path.display()).map_err(Unusable::Broken)?;
        // PowerShell's `>` writes that, and has by then spoilt what was not ASCII.
        if encoding_rs::Encoding::for_bom(start).is_some_and(|(it, _)| it != encoding_rs::UTF_8) {
            return Err(Unusable::Misfit(Problem::new(
                "it is UTF-16; `git diff --output FILE` writes a diff",
            )));
        }
        let scratch = Arc::new(cache.scratch().map_err(Unusable::Broken)?);
        let parts = parts::split(file, scratch.path())?.into_iter().map(|part| {
            let names = names_in(&part, scratch.path())?;
            Ok::<_, Unusable>((part, names))
        });
        Ok(Self { parts: parts.collect::<Result<_, _>>()?, scratch })
    }

    pub fn paths(&self) -> BTreeSet<&PathBuf> {
        self.parts.iter().flat_map(|(_, names)| names).collect()
    }

    pub fn against(&self, baseline: &Path) -> Result<Patch, Unusable> {
        let mut results: BTreeMap<PathBuf, Option<Blob>> = BTreeMap::new();
        for (part, names) in &self.parts {
            let current =
                |name: &Path| results.get(name).cloned().unwrap_or_else(|| Tree::new(baseline).blob(name));
            let work = apply_either_way(part, names, &current)?;
            for name in names {
                let after = Tree::new(&work).blob(name).map(|blob| match &part.whole_file {
                    Some((content, size)) if *name == names[0] && blob.mode != Mode::Symlink => {
                        Blob::in_file(blob.mode, content.as_path().into(), 0, *size)
                    }
                    _ => blob,
                });
                results.insert(name.clone(), after.map(|blob| blob.held_by(&self.scratch)));
            }
        }
        Ok(against(baseline, results.into_iter()).filter(|file| file.changes_anything().unwrap_or(true)))
    }
}

/// The new names come first, and then the old ones of files that are renamed or copied.
fn names_in(part: &Part, folder: &Path) -> Result<Vec<PathBuf>, Unusable> {
    let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
    for direction in [None, Some("--reverse")] {
        let list = Git::isolated(folder).args(["apply", "--whitespace=nowarn", "--numstat", "-z"]);
        let listing = list.args(direction).arg(&part.file).run().map_err(Unusable::of_git)?;
        for name in git::fields(&listing).filter_map(|line| line.splitn_str(3, "\t").nth(2)).map(git::path_of)
        {
            let outside = || Problem::new(format!("it changes {}, outside the clone", name.display()));
            let name = contained(name).ok_or_else(|| Unusable::Misfit(outside()))?;
            names.extend(seen.insert(name.clone()).then_some(name));
        }
    }
    Ok(names)
}

/// Our own diffs hold the files' very bytes. A plain `git diff` holds them as a commit does, before
/// attributes such as `eol=crlf` convert them. Full object ids say which is the likelier.
fn apply_either_way(
    part: &Part,
    names: &[PathBuf],
    current: &dyn Fn(&Path) -> Option<Blob>,
) -> Result<PathBuf, Unusable> {
    let folders = names.iter().flat_map(|name| name.ancestors().skip(1));
    let attributes: BTreeSet<_> = folders.map(|folder| folder.join(".gitattributes")).collect();
    let is_file = |path: &&PathBuf| current(path).is_some_and(|blob| blob.mode != Mode::Symlink);
    let attributes: Vec<_> = attributes.iter().filter(is_file).collect();
    let apply = |convert: bool| {
        let work = part.file.with_extension(if convert { "converted" } else { "exact" });
        git::make_empty_repository(&work.join(".git"))?;
        fs::create_dir_all(work.join(".git/info"))?;
        fs::write(work.join(".git/info/attributes"), if convert { "" } else { NO_CONVERSION })?;
        for name in names.iter().chain(attributes.iter().copied()) {
            current(name).map_or(Ok(()), |blob| blob.write_to(&work.join(name)))?;
        }
        let apply = Git::isolated(&work).args(["apply", "--whitespace=nowarn"]).arg(&part.file);
        apply.run().map(|_| work).map_err(Unusable::of_git)
    };
    if attributes.is_empty() {
        return apply(false);
    }
    apply(!part.has_full_ids).or_else(|first| match first {
        Unusable::Misfit(_) => apply(part.has_full_ids).map_err(|_| first),
        Unusable::Broken(_) => Err(first),
    })
}

fn against(baseline: &Path, files: impl Iterator<Item = (PathBuf, Option<Blob>)>) -> Patch {
    let change = |(path, after): (PathBuf, _)| FileChange {
        before: Tree::new(baseline).blob(&path),
        path,
        after,
        changed_at: None,
    };
    let mut files: Vec<_> = files.map(change).collect();
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Patch { files }
}
