//! What a diff leaves out. The rules are the baseline's, so an agent cannot change them.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::clone::TRACKED;
use super::globs::Globs;
use super::tree::Tree;
use crate::error::Result;
use crate::manifest::{CheckKind, Task};

/// Left out even where a repository has committed them: running the code rewrites them.
const CACHES: &str =
    "__pycache__ *.pyc .pytest_cache .mypy_cache .ruff_cache .hypothesis .coverage .eslintcache .DS_Store";
/// Left out unless they are committed: what package managers and builds make.
const PRODUCTS: &str = "node_modules .venv .tox .nox *.egg-info .gradle .nyc_output \
    **/target/debug **/target/release **/target/tmp **/target/CACHEDIR.TAG **/target/.rustc_info.json \
    **/target/classes **/target/test-classes **/target/surefire-reports **/target/maven-status";

fn defaults(list: &str) -> Option<Globs> {
    Globs::at_any_depth(&list.split_whitespace().collect::<Vec<_>>()).ok()
}

static DEFAULTS: LazyLock<[Option<Globs>; 2]> = LazyLock::new(|| [CACHES, PRODUCTS].map(defaults));

pub struct Ignored {
    tree: PathBuf,
    own: Globs,
    /// What `file` checks name, as globs and to the letter.
    named: (Globs, Vec<PathBuf>),
    /// The globs of `changed` checks that ask for ignored paths.
    asked_for: Vec<AskedFor>,
    gitignores: Mutex<HashMap<PathBuf, Option<Arc<Gitignore>>>>,
    /// Sorted. `None` where the tree came with no list, and all of it counts.
    tracked: OnceLock<Option<Vec<Box<[u8]>>>>,
}

struct AskedFor {
    glob: Globs,
    /// All the globs of its check, of which some may take away.
    check: Globs,
    is_product: bool,
}

/// Stands for whatever a wildcard matches.
const ANY_NAME: &str = "any-name-at-all";

pub fn is_cache(path: &Path) -> bool {
    DEFAULTS[0].as_ref().is_some_and(|caches| caches.matches(path))
}

pub fn is_product(path: &Path) -> bool {
    DEFAULTS[1].as_ref().is_some_and(|products| products.matches(path))
}

/// Paths that the glob matches, one for each of its alternatives, with nothing special in them.
fn examples(glob: &str) -> Vec<PathBuf> {
    let choice = glob.split_once('}').and_then(|(front, after)| Some((front.rsplit_once('{')?, after)));
    if let Some(((before, choices), after)) = choice {
        let each = choices.split(',').flat_map(|choice| examples(&format!("{before}{choice}{after}")));
        return each.take(64).collect();
    }
    let path = PathBuf::from(glob.replace("**", "*").replace('*', ANY_NAME).replace('?', "x"));
    vec![path.join(ANY_NAME), path]
}

impl Ignored {
    pub fn new(task: &Task, tree: &Path) -> Result<Self> {
        let named = task.checks.iter().filter_map(|check| match &check.kind {
            CheckKind::File { path, .. } => Some(path.trim_start_matches("./")),
            _ => None,
        });
        let globs: Vec<_> = named.clone().filter(|path| Globs::new(&[path]).is_ok()).collect();
        let mut ignored = Self {
            asked_for: Vec::new(),
            tree: tree.into(),
            own: Globs::at_any_depth(&task.ignore)?,
            named: (Globs::new(&globs)?, named.map(PathBuf::from).collect()),
            gitignores: Mutex::default(),
            tracked: OnceLock::new(),
        };
        for check in &task.checks {
            let CheckKind::Changed { globs } = &check.kind else { continue };
            for glob in globs.iter().filter(|glob| !glob.starts_with('!')) {
                if ignored.is_meant_for_ignored(glob) {
                    let is_product = examples(glob).iter().any(|path| is_product(path));
                    let (glob, check) = (Globs::new(&[glob])?, Globs::new(globs)?);
                    ignored.asked_for.push(AskedFor { glob, check, is_product });
                }
            }
        }
        Ok(ignored)
    }

    /// `dist/**` is, where `dist` is ignored or has no source in it. `src/**` is not, or else a build's
    /// leavings in there would pass for work.
    fn is_meant_for_ignored(&self, glob: &str) -> bool {
        let is_literal = |part: &&str| !part.contains(['*', '?', '[', '{']);
        let folder: PathBuf = glob.split('/').take_while(is_literal).collect();
        let has_source = || {
            let is_dotfile =
                |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            let files = Tree::new(&self.tree).below(&folder);
            files.iter().any(|(path, _)| !is_dotfile(path) && !self.is_ignored(path))
        };
        examples(glob).iter().any(|path| self.is_ignored(path))
            || (!folder.as_os_str().is_empty() && !has_source())
    }

    pub fn leaves_out(&self, path: &Path) -> bool {
        self.is_ignored(path) && !self.is_named(path)
    }

    /// Whether the folder itself is ignored, or all that could be in it.
    pub fn leaves_out_folder(&self, folder: &Path) -> bool {
        self.is_ignored(&folder.join(ANY_NAME))
    }

    fn is_named(&self, path: &Path) -> bool {
        let (is_cache, is_product) = (is_cache(path), is_product(path));
        let asks =
            |it: &AskedFor| it.glob.matches(path) && it.check.matches(path) && (it.is_product || !is_product);
        // `**/*.md` does not mean the thousands in node_modules.
        self.named.1.iter().any(|named| path.starts_with(named))
            || (self.named.0.matches(path) && !is_cache && !is_product)
            || (self.asked_for.iter().any(asks) && !is_cache)
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let by_default =
            || is_cache(path) || ((is_product(path) || self.git_ignores(path)) && !self.is_tracked(path));
        self.own.decide(path).unwrap_or_else(by_default)
    }

    /// As git reads them: the nearest file decides, and nothing comes back from an ignored folder.
    fn git_ignores(&self, path: &Path) -> bool {
        let (mut folder, mut rules, mut in_baseline) = (PathBuf::new(), Vec::new(), true);
        for part in path.components() {
            if in_baseline {
                match self.rules_in(&folder) {
                    Some(found) => rules.extend(found.map(|found| (folder.clone(), found))),
                    None => in_baseline = false,
                }
            }
            folder.push(part);
            let is_folder = folder.as_os_str().len() < path.as_os_str().len();
            let verdict = rules.iter().rev().find_map(|(home, rules)| {
                let matched = rules.matched(folder.strip_prefix(home).ok()?, is_folder);
                (!matched.is_none()).then(|| matched.is_ignore())
            });
            if verdict == Some(true) {
                return true;
            }
        }
        false
    }

    /// `None` if the baseline has no such folder.
    fn rules_in(&self, folder: &Path) -> Option<Option<Arc<Gitignore>>> {
        let mut known = self.gitignores.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(rules) = known.get(folder) {
            return Some(rules.clone());
        }
        // Its parents were looked at first, so none is a link.
        self.tree.join(folder).symlink_metadata().ok().filter(Metadata::is_dir)?;
        let file = self.tree.join(folder).join(".gitignore");
        let rules = file.symlink_metadata().ok().filter(Metadata::is_file).and_then(|_| {
            let mut rules = GitignoreBuilder::new(".");
            // Like git, it skips a line that is no pattern.
            rules.add(file);
            rules.build().ok().map(Arc::new)
        });
        known.insert(folder.into(), rules.clone());
        Some(rules)
    }

    fn is_tracked(&self, path: &Path) -> bool {
        let tree = Tree::new(&self.tree);
        let list = || {
            let names = tree.blob(Path::new(TRACKED))?.read().ok()?;
            let mut names: Vec<Box<[u8]>> = names.split(|byte| *byte == 0).map(Box::from).collect();
            names.sort();
            Some(names)
        };
        let name = path.as_os_str().as_encoded_bytes();
        let is_listed =
            |names: &Vec<Box<[u8]>>| names.binary_search_by(|listed| listed[..].cmp(name)).is_ok();
        tree.metadata(path).is_some() && self.tracked.get_or_init(list).as_ref().is_none_or(is_listed)
    }
}
