//! Which files of a folder on the host an agent may be shown.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git::{self, Git};
use super::tree::{Tree, is_in_git};
use crate::cache::{Cache, is_run_folder};
use crate::error::Result;
use crate::manifest::Plan;

/// What no agent may see, wherever it lies: each task's answers, the cache, and run folders.
#[derive(Clone, Default)]
pub struct Private(Vec<PathBuf>);

impl Private {
    pub fn of(plan: &Plan, cache: &Cache) -> Self {
        let mut paths: Vec<_> = plan.answers().cloned().chain([cache.root().into()]).collect();
        paths.sort();
        paths.dedup();
        Self(paths)
    }

    /// Those strictly inside `folder`.
    pub fn inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let after = &self.0[self.0.partition_point(|path| path.as_path() <= folder)..];
        after.iter().take_while(move |path| path.starts_with(folder))
    }

    pub fn within(&self, folder: &Path) -> Self {
        Self(self.inside(folder).cloned().collect())
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.0.binary_search_by(|private| private.as_path().cmp(path)).is_ok() || is_run_folder(path)
    }
}

/// The top of the git repository that `folder` lies in.
pub fn enclosing_repository(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}

/// The files of a plain folder that git would keep, without what is private. Sorted.
pub fn files_of(folder: &Path, private: &Private) -> Result<Vec<PathBuf>> {
    let mut files = unignored(folder, private)?;
    let mut known: HashMap<PathBuf, bool> = HashMap::new();
    let mut is_withheld = |path: &Path| {
        let look = || is_in_git(path) || path.ends_with("__pycache__") || private.holds(&folder.join(path));
        *known.entry(path.into()).or_insert_with(look)
    };
    files.retain(|file| !file.ancestors().filter(|it| !it.as_os_str().is_empty()).any(&mut is_withheld));
    files.sort();
    files.dedup();
    Ok(files)
}

/// Those of `files` in `folder` that are `.env` files which git would not keep: where keys tend to live.
pub fn ignored_env_files<'a>(
    folder: &Path,
    files: impl Iterator<Item = &'a PathBuf>,
) -> Result<Vec<PathBuf>> {
    let is_env_file = |file: &&PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc")
            && !file.iter().any(|part| part == "node_modules" || part == "site-packages")
    };
    let mut found: Vec<_> = files.filter(is_env_file).cloned().collect();
    if !found.is_empty() {
        let kept = unignored(folder, &Private::default())?;
        found.retain(|file| !kept.contains(file));
    }
    Ok(found)
}

fn unignored(folder: &Path, private: &Private) -> Result<Vec<PathBuf>> {
    let Some(top) = enclosing_repository(folder) else { return walk(folder, Vec::new(), private) };
    let list = Git::asking(folder).args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let listing = list.run().unwrap_or_default();
    let mut files = Vec::new();
    for path in git::fields(&listing).map(git::path_of).filter(|path| *path != Path::new("./")) {
        match Tree::new(folder).metadata(path) {
            // A submodule, or another repository, has rules of its own.
            Some(found) if found.is_dir() && folder.join(path).join(".git").exists() => {
                files.extend(unignored(&folder.join(path), private)?.iter().map(|inner| path.join(inner)));
            }
            Some(found) if found.is_file() || found.is_symlink() => files.push(path.into()),
            _ => {}
        }
    }
    // The repository ignores the whole folder, and yet the manifest names it.
    if files.is_empty() { walk(folder, rules_above(folder, top), private) } else { Ok(files) }
}

/// The nearest first, and without the rules that would leave nothing of `folder`.
fn rules_above(folder: &Path, top: &Path) -> Vec<Gitignore> {
    let homes = folder.ancestors().skip(1).take_while(|above| above.starts_with(top));
    let exclude = Git::asking(top).args(["rev-parse", "--git-path", "info/exclude"]).line().ok();
    let files =
        homes.map(|home| (home, home.join(".gitignore"))).chain(exclude.map(|it| (top, top.join(it))));
    let read = |(home, file): (&Path, PathBuf)| {
        let build = |lines: &[&str]| {
            let mut rules = GitignoreBuilder::new(home);
            // Like git, it skips a line that is no pattern.
            lines.iter().for_each(|line| drop(rules.add_line(None, line)));
            rules.build().ok()
        };
        let takes_all = |line: &str| {
            build(&[line]).is_some_and(|rule| rule.matched(folder.join("any name at all"), true).is_ignore())
        };
        let text = String::from_utf8_lossy(&fs::read(file).ok()?).into_owned();
        build(&text.lines().filter(|line| !takes_all(line)).collect::<Vec<_>>())
    };
    files.filter_map(read).collect()
}

/// By the folder's own `.gitignore`s, and the rules from `above` it.
fn walk(folder: &Path, above: Vec<Gitignore>, private: &Private) -> Result<Vec<PathBuf>> {
    let mut walk = ignore::WalkBuilder::new(folder);
    let private = private.within(folder);
    walk.standard_filters(false).git_ignore(true).require_git(false).filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let ruling =
            above.iter().map(|rules| rules.matched(entry.path(), is_folder)).find(|it| !it.is_none());
        let is_shut = is_folder && (entry.file_name() == ".git" || private.holds(entry.path()));
        !is_shut && !ruling.is_some_and(|ruling| ruling.is_ignore())
    });
    let mut files = Vec::new();
    for entry in walk.build() {
        let entry = entry?;
        if entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_symlink()) && entry.depth() > 0 {
            files.push(entry.path().strip_prefix(folder)?.into());
        }
    }
    Ok(files)
}
