//! The projects of a repository that a change does not touch, and which of them it may still break.
//!
//! A project can use only what its files name, so they are searched for the names of what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::recipe::{Recipe, Survey, inside, is_in_tests, is_own_folder};
use super::{among, has_word, is_lock_file};
use crate::shell::file_name;

/// A folder with one of these is a package.
const MARKS: &str = "package.json pyproject.toml setup.py requirements.txt Cargo.toml go.mod pom.xml \
    build.gradle build.gradle.kts Makefile test.sh";
/// Prose, like a lock file, names much that it does not use.
const PROSE: [&str; 3] = [".md", ".rst", ".adoc"];
const LARGEST_READ: u64 = 1 << 20;

/// A file or folder that lies directly in a package's folder, or at the top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part<'a> {
    home: &'a str,
    entry: &'a str,
}

/// What the files in the folder `within` may call something that changed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a> {
    within: &'a str,
    word: String,
}

impl Survey<'_> {
    /// The projects with tests that none of `tested` reaches.
    pub fn untested(&self, tested: &[Recipe]) -> Vec<Recipe> {
        outermost(self.beyond(tested))
    }

    /// Those of them that name one of the `changed` paths, or name something else that does.
    pub fn dependents(&self, tested: &[Recipe], changed: &[String]) -> Vec<Recipe> {
        let mut others = self.beyond(tested);
        // A workspace names each of its members, and would take the place of the one that was asked for.
        others.retain(|other| !tested.iter().any(|inner| other.also_tests(inner)));
        if others.is_empty() {
            return others;
        }
        let projects = others.iter().chain(tested).map(|recipe| recipe.folder.as_str());
        let homes: BTreeSet<_> = self.marks().map(|(folder, _)| folder).chain(projects).collect();
        let mut unaffected = BTreeMap::<_, Vec<_>>::new();
        self.files
            .iter()
            .for_each(|file| unaffected.entry(Part::of(file, &homes)).or_default().push(&**file));
        let own: BTreeSet<_> = unaffected.keys().map(|part| (part.home, stem(part.entry))).collect();

        let mut latest: BTreeSet<_> = changed.iter().map(|path| Part::of(path, &homes)).collect();
        let (mut affected, mut known) = (BTreeSet::new(), BTreeSet::new());
        loop {
            affected.extend(latest.iter().map(|part| part.home));
            let mut names: Vec<_> = latest.iter().flat_map(|part| self.names_of(*part)).collect();
            names.retain(|name| known.insert(name.clone()));
            if names.is_empty() || others.iter().all(|recipe| affected.contains(recipe.folder.as_str())) {
                break;
            }
            unaffected.retain(|part, _| !latest.contains(part));
            let uses_one = |part: &Part, file: &str| {
                let text = self.searched_text(file);
                names.iter().filter(|name| inside(name.within, file).is_some()).any(
                    |Name { within, word }| {
                        // Every project has a `src` of its own.
                        match *within != part.home && own.contains(&(part.home, word.as_str())) {
                            true => text.contains(&format!("../{word}")),
                            false => has_word(&text, word),
                        }
                    },
                )
            };
            let users = unaffected.iter().filter(|(part, files)| files.iter().any(|it| uses_one(part, it)));
            latest = users.map(|(part, _)| *part).collect();
        }
        outermost(others.iter().filter(|recipe| affected.contains(recipe.folder.as_str())).cloned().collect())
    }

    /// As [`Self::untested`], with those that another of them reaches. The outer come first.
    fn beyond(&self, tested: &[Recipe]) -> Vec<Recipe> {
        let marks: BTreeSet<_> = self.marks().collect();
        // Looking into each package of a large workspace takes long.
        let is_member = |(folder, mark): &&(&str, &str)| {
            tested.iter().filter(|outer| !outer.checks.is_empty() && outer.holds(folder)).any(|outer| {
                outer.is_fallback || (outer.reaches_below && marks.contains(&(&outer.folder, mark)))
            })
        };
        let mut folders = self.folders_below("", &[]);
        folders.retain(|folder| !is_in_tests(folder) && !tested.iter().any(|outer| outer.holds(folder)));
        folders.extend(marks.iter().filter(|mark| !is_member(mark)).map(|(folder, _)| *folder).chain([""]));
        let recipes = folders.into_iter().flat_map(|folder| self.folder(folder).recipes());
        recipes.filter(|recipe| recipe.is_beyond(tested)).collect()
    }

    /// Each package's folder, and the file that makes it one.
    pub(super) fn marks(&self) -> impl Iterator<Item = (&str, &str)> {
        let files = self.files.iter().map(|file| file.rsplit_once('/').unwrap_or(("", file)));
        files.filter(|(folder, name)| among(MARKS, name) && is_own_folder(folder) && !is_in_tests(folder))
    }

    fn names_of<'a>(&self, Part { home, entry }: Part<'a>) -> Vec<Name<'a>> {
        let declared = self.folder(home).package_names();
        let outside =
            declared.iter().map(String::as_str).chain([home, file_name(home)]).map(|word| ("", word));
        let names = outside.chain([(home, stem(entry))]).filter(|(_, word)| !word.is_empty());
        let spellings =
            names.flat_map(|(within, word)| [word.into(), word.replace('-', "_")].map(|it| (within, it)));
        spellings.map(|(within, word)| Name { within, word }).collect()
    }

    /// A link's is where it leads.
    fn searched_text(&self, file: &str) -> String {
        let path = self.top.join(file);
        match path.symlink_metadata() {
            _ if is_lock_file(file) || PROSE.iter().any(|ending| file.ends_with(ending)) => String::new(),
            Ok(found) if found.is_symlink() => {
                fs::read_link(path).unwrap_or_default().to_string_lossy().into()
            }
            Ok(found) if found.is_file() && found.len() <= LARGEST_READ => {
                String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
            }
            _ => String::new(),
        }
    }
}

impl<'a> Part<'a> {
    fn of(path: &'a str, homes: &BTreeSet<&str>) -> Self {
        let mut above = Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
        let home = above.find(|folder| homes.contains(folder)).unwrap_or_default();
        Self { home, entry: inside(home, path).and_then(|inner| inner.split('/').next()).unwrap_or(path) }
    }
}

/// An import leaves out the extension.
fn stem(name: &str) -> &str {
    Path::new(name).file_stem().and_then(|stem| stem.to_str()).unwrap_or(name)
}

/// Without those that an earlier one reaches.
fn outermost(recipes: Vec<Recipe>) -> Vec<Recipe> {
    let mut kept = Vec::new();
    for recipe in recipes {
        if recipe.is_beyond(&kept) {
            kept.push(recipe);
        }
    }
    kept
}
