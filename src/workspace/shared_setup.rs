//! `setup_inputs`: one `setup` for all the commits in which those files are the same.
//!
//! It runs on their *origin*, the oldest of them, so what it leaves holds nothing that a task's own history
//! lacks. Each commit then gets the files of someone who ran it there, and pulled.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::git::{self, Git};
use super::tree::Tree;
use super::{Blob, Globs, Sources};
use crate::cache::{key, link_tree, remove_tree};
use crate::error::{Result, blocking};
use crate::event::Events;
use crate::guest::layer;
use crate::image::stream::copy_summed;
use crate::manifest::{Command, Repo, Task};
use crate::sandbox::{Engine, Setup, Spec};

/// How many changes of the inputs are searched for one that was undone later.
const MOST_CHANGES: &str = "--max-count=16";
/// In the cache entry: the files that `setup` wrote in the clone, and its [`Traces`].
const WRITTEN: &str = "written";
const TRACES: &str = "traces.json";
/// Installers copy the files whose names start so, and no test runs them.
const PAPERS: [&str; 6] = ["licen", "copying", "notice", "authors", "readme", "."];

/// What ties a `setup`'s result to the commit that it ran on.
#[derive(Default, Serialize, Deserialize)]
struct Traces {
    /// The committed files that it left a copy of, as an install that is not editable does.
    copied: BTreeSet<String>,
    /// It deleted a committed file, or changed the history.
    is_bound: bool,
    /// The time of its newest file, in seconds.
    newest: u64,
}

/// As [`crate::sandbox::set_up`]. `None` where the commit needs a `setup` of its own.
pub async fn set_up(
    engine: &dyn Engine,
    sources: &Sources,
    task: &Task,
    (commit, spec): (&str, &Spec),
    command: &Command,
    events: &Events,
) -> Result<Option<Spec>> {
    if task.setup_inputs.is_empty() || task.repo == Repo::Image {
        return Ok(None);
    }
    let cache = sources.cache();
    if Setup::is_cached(cache, spec, command).await? {
        return Ok(None);
    }
    let (tree, lists) = (spec.tree.clone(), [task.setup_inputs.clone(), task.setup_again.clone()]);
    let Some((origin, changed)) = blocking(move || origin_of(&tree, &lists)).await? else { return Ok(None) };

    let name = Setup::key(spec, &(&origin, &task.lfs_skip), command).await?;
    let origin = origin.as_str();
    let build = move |entry: PathBuf| async move {
        let there = Task { rev: Some(origin.into()), ..task.clone() };
        let tree = sources.baseline(engine, &there, events).await?.tree;
        let there = Spec { tree: tree.clone(), ..spec.clone() };
        Setup::pack(engine, &there, command, task.setup_timeout, &entry).await?;
        blocking(move || unpack(&entry, &tree)).await
    };
    let shared = || cache.entry("shared-setup", &name, build);
    // An old commit may no longer install. That is found out once.
    let attempt = async { Ok(shared().await.inspect_err(|why| tracing::debug!(origin, "{why}")).is_ok()) };
    if origin != commit && !sources.installs.get(name.clone(), attempt).await? {
        return Ok(None);
    }
    let shared = shared().await?;

    let traces: Traces = serde_json::from_slice(&tokio::fs::read(shared.join(TRACES)).await?)?;
    let (written, newest) = (shared.join(WRITTEN), traces.newest);
    let (paths, folder) = (changed.clone(), written.clone());
    if blocking(move || Ok(traces.is_bound || paths.iter().any(|it| traces.is_stale_at(it, &folder)))).await?
    {
        tracing::debug!(origin, "what `setup` left there does not fit this commit");
        return Ok(None);
    }
    let (outside, checkout) = (shared.join(Setup::OUTSIDE), spec.tree.clone());
    let name = key(&(&name, tokio::fs::metadata(&outside).await?.modified()?, &checkout));
    let build = |entry: PathBuf| {
        blocking(move || {
            let tree = entry.join("tree");
            link_tree(&checkout, &tree)?;
            link_tree(&written, &tree)?;
            Ok(changed.iter().try_for_each(|path| make_newer(&tree, path, newest))?)
        })
    };
    let tree = cache.entry("setup", &name, build).await?.join("tree");
    Ok(Some(Spec { tree, layers: spec.layers.iter().cloned().chain([outside]).collect(), ..spec.clone() }))
}

/// The oldest commit on the first-parent line of the clone whose files in `lists` are as they are now, and
/// the paths that have changed since.
fn origin_of(tree: &Path, lists: &[Vec<String>; 2]) -> Result<Option<(String, Vec<PathBuf>)>> {
    let globs = [Globs::at_any_depth(&lists[0])?, Globs::at_any_depth(&lists[1])?];
    let is_input = |path: &Path| globs.iter().any(|globs| globs.matches(path));
    let log =
        Git::isolated(tree).args(["log", "--first-parent", "-m", "--root", "--raw", "-z", MOST_CHANGES]);
    let log = log.args(["--no-renames", "--no-abbrev", "--format=%H", "HEAD", "--"]);
    let log = log.args(lists.iter().flatten().flat_map(|glob| pathspecs(glob))).run()?;

    // For each input: its mode and id now, and before the commits read so far.
    let (mut states, mut origin) = (HashMap::new(), None);
    let mut fields = git::fields(&log);
    while let Some(field) = fields.next() {
        if let [old_mode, mode, old, id, _] =
            field.trim().trim_start_with(|c| c == ':').fields().collect::<Vec<_>>()[..]
        {
            let path = git::path_of(fields.next().unwrap_or_default());
            if is_input(path) {
                states.entry(path).or_insert([(mode, id); 2])[1] = (old_mode, old);
            }
        } else if states.values().all(|[now, then]| now == then) {
            origin = Some(field.trim().to_str_lossy().into_owned());
        }
    }
    let origin = match origin {
        Some(origin) => origin,
        None => Git::isolated(tree).args(["rev-list", "--first-parent", "--max-parents=0", "HEAD"]).line()?,
    };
    let diff = Git::isolated(tree).args(["diff-tree", "-r", "-z", "--name-only", "--no-renames"]);
    let diff = diff.args(["--ignore-submodules=none", &origin, "HEAD"]).run()?;
    let changed: Vec<PathBuf> = git::fields(&diff).map(|path| git::path_of(path).into()).collect();
    // An input may lie in a submodule.
    let is_shared = !changed.iter().any(|path| is_input(path) || tree.join(path).join(".git").exists());
    Ok(is_shared.then_some((origin, changed)))
}

/// What git needs to find at least the paths that the glob matches.
fn pathspecs(glob: &str) -> Vec<String> {
    let glob = glob.trim_end_matches('/');
    if glob.starts_with('!') {
        return Vec::new();
    }
    // git knows no alternatives.
    if let Some((front, back)) = glob.split_once('}')
        && let Some((front, choices)) = front.rsplit_once('{')
    {
        return choices.split(',').flat_map(|choice| pathspecs(&format!("{front}{choice}{back}"))).collect();
    }
    let anchored =
        if glob.contains('/') { glob.trim_start_matches('/').into() } else { format!("**/{glob}") };
    vec![format!(":(glob){anchored}"), format!(":(glob){anchored}/**")]
}

/// Reads what `setup` packed into `entry` when it ran on `tree`.
fn unpack(entry: &Path, tree: &Path) -> Result<()> {
    let (inside, written) = (entry.join(Setup::INSIDE), entry.join(WRITTEN));
    let traces = Traces::of(&entry.join(Setup::OUTSIDE), &inside, tree)?;
    layer::apply(BufReader::new(File::open(&inside)?), &written, layer::Into::Tree, |_| {})?;
    fs::remove_file(inside)?;
    // Even `git status` rewrites it.
    if Tree::new(&written).metadata(Path::new(".git/index")).is_some() {
        remove_tree(&written.join(".git/index"))?;
    }
    Ok(fs::write(entry.join(TRACES), serde_json::to_vec(&traces)?)?)
}

impl Traces {
    fn of(outside: &Path, inside: &Path, tree: &Path) -> Result<Self> {
        let (mut traces, mut committed) = (Self::default(), Committed::in_tree(tree));
        let soon = (UNIX_EPOCH.elapsed()? + Duration::from_secs(24 * 60 * 60)).as_secs();
        for layer in [outside, inside] {
            for entry in tar::Archive::new(File::open(layer)?).entries_with_seek()? {
                let entry = entry?;
                let (kind, path) = (entry.header().entry_type(), entry.path()?.into_owned());
                // A date in the future is an archive's, and no build's.
                traces.newest =
                    traces.newest.max(entry.header().mtime().ok().filter(|it| *it < soon).unwrap_or(0));
                if layer == inside && !kind.is_dir() {
                    let is_anyones =
                        [".git/index", ".git/config", ".git/hooks"].iter().any(|it| path.starts_with(it));
                    traces.is_bound |= match kind.is_character_special() {
                        true => Tree::new(tree).metadata(&path).is_some(),
                        false => path.iter().any(|part| part == ".git") && !is_anyones,
                    };
                }
                if kind.is_file() {
                    traces.copied.extend(committed.equal_to(entry.size(), entry)?);
                }
            }
        }
        Ok(traces)
    }

    /// Whether `setup` would have left something else, had the file at `path` been different.
    fn is_stale_at(&self, path: &Path, written: &Path) -> bool {
        // A new module beside copied ones would have been copied too.
        let is_copied = |copied: &String| match copied.rsplit_once('/') {
            Some((folder, _)) => path.starts_with(folder),
            None => path == Path::new(copied),
        };
        let is_written =
            |above: &Path| Tree::new(written).metadata(above).is_some_and(|it| above == path || !it.is_dir());
        self.copied.iter().any(is_copied) || path.ancestors().any(is_written)
    }
}

/// A tree's files by size, each read only once a file of its size turns up.
struct Committed {
    unread: HashMap<u64, Vec<(PathBuf, Blob)>>,
    by_sum: HashMap<String, Vec<String>>,
}

impl Committed {
    fn in_tree(tree: &Path) -> Self {
        let mut unread: HashMap<_, Vec<_>> = HashMap::new();
        for (path, blob) in Tree::new(tree).below(Path::new("")) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            // Many files hold nothing, or a line end.
            if blob.size > 1 && !PAPERS.iter().any(|start| name.starts_with(start)) {
                unread.entry(blob.size).or_default().push((path, blob));
            }
        }
        Self { unread, by_sum: HashMap::new() }
    }

    /// Each file is returned once.
    fn equal_to(&mut self, size: u64, content: impl io::Read) -> Result<Vec<String>> {
        let Some(files) = self.unread.get_mut(&size) else { return Ok(Vec::new()) };
        for (path, blob) in files.drain(..) {
            let sum = copy_summed(blob.open()?, &mut io::sink())?;
            self.by_sum.entry(sum).or_default().push(path.to_string_lossy().into());
        }
        Ok(self.by_sum.remove(&copy_summed(content, &mut io::sink())?).unwrap_or_default())
    }
}

/// Cargo, make and Python's bytecode go by a file's time. The file is first parted from its other names.
fn make_newer(tree: &Path, path: &Path, than: u64) -> io::Result<()> {
    if !Tree::new(tree).metadata(path).is_some_and(|it| it.is_file()) {
        return Ok(());
    }
    let (file, aside) = (tree.join(path), tree.with_file_name("aside"));
    fs::copy(&file, &aside)?;
    File::open(&aside)?.set_modified(UNIX_EPOCH + Duration::from_secs(than.max(1) + 1))?;
    fs::rename(aside, file)
}
