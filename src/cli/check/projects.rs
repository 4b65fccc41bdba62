//! Which of a repository's projects the work is tested by, and how they are installed before and after it.

use std::collections::BTreeMap;
use std::path::Path;

use super::{has_its_tools, is_on_path};
use crate::error::{Problem, Result};
use crate::shell::file_name;
use crate::stack::recipe::{self, Recipe, Survey, inside};
use crate::workspace::{FileChange, Patch};

const LARGEST_TEXT: u64 = 4 << 20;

#[derive(Default)]
pub struct Projects {
    /// One that the work adds installs nothing here, and its checks do nothing on the base.
    pub at_base: Vec<Recipe>,
    /// The same, to be installed as the work lists their dependencies.
    pub patched: Vec<Recipe>,
    /// For each that the work adds, a file that only the work has.
    pub marks: Vec<String>,
    pub untested: Vec<Recipe>,
}

/// `tree` holds the base's `files`.
pub fn survey<'a>(tree: &'a Path, files: &'a [String]) -> Survey<'a> {
    Survey { top: tree, files, host_has: &is_on_path, edited: &|_| None }
}

impl Projects {
    /// Those around `folder`, and any other that the work touches, adds or may break. The base says how its
    /// own are tested.
    pub fn find(base: &Survey, folder: &str, patch: &Patch) -> Self {
        let changes: BTreeMap<_, _> = patch.files.iter().map(|file| (file.name(), file)).collect();
        let changed: Vec<_> = changes.keys().cloned().collect();
        let kept = base.files.iter().filter(|file| !changes.contains_key(*file));
        let files: Vec<_> =
            kept.chain(changed.iter().filter(|it| changes[*it].after.is_some())).cloned().collect();
        let edited = |path: &str| changes.get(path).map(|change| text_after(change));
        let after = Survey { files: &files, edited: &edited, ..*base };

        let mut at_base = base.recipes(folder, &changed);
        if !folder.is_empty() {
            at_base.extend(base.touched(&at_base, &changed));
        }
        // One that cannot be tested here keeps no other from a verdict.
        let mut dependents = base.dependents(&at_base, &changed);
        dependents.retain(|recipe| has_its_tools(recipe).is_ok());
        at_base.extend(dependents);
        let added = after.touched(&at_base, &changed);
        if !added.is_empty() || at_base.iter().any(|recipe| !recipe.checks.is_empty()) {
            at_base.retain(|recipe| !recipe.checks.is_empty());
        }
        // The steps of a script that the work changes are no longer those of the base.
        for recipe in at_base
            .iter_mut()
            .filter(|it| it.checks_by_name.as_ref().is_some_and(|whole| *whole != it.checks))
        {
            if after.version_of(recipe).is_none_or(|now| now.checks != recipe.checks) {
                recipe.checks = recipe.checks_by_name.take().unwrap_or_default();
            }
        }
        // One with nothing left to install still has the old packages to remove.
        let follow = |recipe: &Recipe| {
            after.version_of(recipe).filter(|it| !it.setup.is_empty()).unwrap_or(recipe.clone())
        };
        let (mut patched, mut marks) = (at_base.iter().map(follow).collect::<Vec<_>>(), Vec::new());
        for mut recipe in added {
            let new = changed.iter().filter(|path| changes[*path].before.is_none());
            let new = new.filter_map(|path| Some((path, inside(&recipe.folder, path)?)));
            let Some((path, mark)) = new.min_by_key(|(_, inner)| !recipe::is_test_file(inner)) else {
                let mut before = base.version_of(&recipe).unwrap_or(recipe.clone());
                before.checks.clone_from(&recipe.checks);
                at_base.push(before);
                patched.push(recipe);
                continue;
            };
            recipe.only_with = Some(mark.into());
            let mut before = recipe.clone();
            (before.setup, before.setup_again) = Default::default();
            at_base.push(before);
            marks.extend((!recipe.setup.is_empty()).then(|| globset::escape(path)));
            patched.push(recipe);
        }
        Self { untested: base.untested(&at_base), at_base, patched, marks }
    }
}

/// The projects that `commands` miss. Written for `folder`, they are taken to test all that lies in it, and
/// what they name. It is an error if the change is to one of those, and to nothing in `folder`.
pub fn beside(base: &Survey, folder: &str, commands: &str, changed: &[String]) -> Result<Vec<Recipe>> {
    if folder.is_empty() {
        return Ok(Vec::new());
    }
    let is_missed = |it: &Recipe| {
        let is_named = !it.folder.is_empty() && commands.contains(&format!("/{}", file_name(&it.folder)));
        it.folder != folder && inside(folder, &it.folder).is_none() && !is_named
    };
    let is_elsewhere = changed.iter().all(|path| inside(folder, path).is_none());
    match base.touched(&[], changed).into_iter().find(|it| is_elsewhere && is_missed(it) && !it.holds(folder))
    {
        Some(other) => Err(Problem::new(format!(
            "the change touches {}, and the commands test {folder}/",
            other.title()
        ))
        .help("check from that project's folder, or give its test command with --run")),
        None => Ok(base.untested(&base.recipes(folder, &[])).into_iter().filter(is_missed).collect()),
    }
}

fn text_after(change: &FileChange) -> String {
    let bytes = change.after.as_ref().filter(|it| it.size <= LARGEST_TEXT).and_then(|it| it.read().ok());
    encoding_rs::UTF_8.decode(&bytes.unwrap_or_default()).0.into_owned()
}
