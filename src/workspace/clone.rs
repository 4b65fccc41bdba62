//! Makes the clone that every sandbox of a task starts from: history up to one commit, and no trace
//! of where it came from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use super::git;
use super::tree::is_in_git;
use crate::cache::{copy_entry, remove_tree, walk};
use crate::error::{Context, Result};

/// Lists the committed paths, submodules' included, each ended by NUL.
pub const TRACKED: &str = ".git/veridiff-tracked";

/// Copies of the clone have other inodes and change times, which would make git read every file.
const CONFIG: &str = "[core]\n\tlogAllRefUpdates = true\n\tcheckStat = minimal\n\ttrustctime = false\n\
    [user]\n\tname = agent\n\temail = agent@veridiff.invalid\n";

/// The date of a plain folder's commit and of every checked-out file. It makes clones reproducible,
/// and keeps a cache from taking an edit made in the same second for the file that it was built from.
const LONG_AGO: u64 = 946_684_800;

/// Checks out `commit` of the repository at `source`, and returns warnings.
pub fn check_out(source: &Path, commit: &str, tree: &Path) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let tracked = check_out_with_submodules(
        source.as_os_str().to_string_lossy().as_ref(),
        commit,
        tree,
        &mut warnings,
    )?;
    if fs::read(tree.join(".gitattributes")).is_ok_and(|attributes| attributes.contains_str("filter=lfs")) {
        warnings.push("its Git LFS files stay pointers; bring what the task needs with `mounts`".into());
    }
    finish(tree, &tracked)?;
    Ok(warnings)
}

fn fetch(source: &str, commit: &str, tree: &Path) -> Result<()> {
    let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    git::output(git::command(tree).args(["init", "-q", "--template=", "--initial-branch=main", format]))?;
    let mut fetch = git::user_command(tree);
    // One pack, the same every time, of only what the commit reaches.
    fetch.args(["-c", "fetch.unpackLimit=1", "-c", "core.logAllRefUpdates=false", "-c", "core.fsync=none"]);
    fetch.args(["-c", "protocol.version=2", "-c", "protocol.ext.allow=never"]);
    fetch.args([
        "fetch",
        "-q",
        "--update-head-ok",
        "--update-shallow",
        "--no-write-fetch-head",
        "--no-recurse-submodules",
    ]);
    if Path::new(source).is_dir() {
        fetch.arg("--upload-pack=git -c pack.threads=1 -c 'safe.directory=*' upload-pack");
    }
    git::output(fetch.args(["--", source, &format!("{commit}:refs/heads/main")])).map(drop)
}

fn check_out_with_submodules(
    source: &str,
    commit: &str,
    tree: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>> {
    fetch(source, commit, tree)?;
    git::output(git::command(tree).args(["read-tree", "-u", "--reset", "HEAD"]))?;
    let mut tracked = Vec::new();
    for (path, submodule) in list(tree)? {
        let Some(commit) = submodule else {
            tracked.push(path);
            continue;
        };
        let folder = tree.join(&path);
        let mut outcome = Err("it has no URL".to_string());
        for source in submodule_sources(source, tree, &path) {
            remove_tree(&folder)?;
            fs::create_dir(&folder)?;
            outcome = check_out_with_submodules(&source, &commit, &folder, warnings)
                .map_err(|problem| problem.message);
            if outcome.is_ok() {
                break;
            }
        }
        match outcome {
            Ok(paths) => tracked.extend(paths.iter().map(|inner| path.join(inner))),
            Err(why) => {
                remove_tree(&folder.join(".git"))?;
                warnings.push(format!("its submodule {} stays empty: {why}", path.display()));
            }
        }
    }
    Ok(tracked)
}

/// Each path of the index, with its commit if it is a submodule.
fn list(tree: &Path) -> Result<Vec<(PathBuf, Option<String>)>> {
    let listing = git::output(git::command(tree).args(["ls-files", "--stage", "-z"]))?;
    let entries = listing.split(|byte| *byte == 0).filter_map(|entry| entry.split_once_str("\t"));
    let commit =
        |about: &[u8]| Some(about.strip_prefix(b"160000 ")?.fields().next()?.to_str_lossy().into_owned());
    Ok(entries.map(|(about, path)| (path.to_path_lossy().into_owned(), commit(about))).collect())
}

/// The source's own checkout of a submodule, then the URL in `.gitmodules`.
fn submodule_sources(source: &str, tree: &Path, path: &Path) -> Vec<String> {
    let checked_out = Path::new(source).join(path);
    let mut sources =
        Vec::from_iter(checked_out.join(".git").exists().then(|| checked_out.to_string_lossy().into_owned()));
    let settings = git::output(git::command(tree).args(["config", "-z", "--file", ".gitmodules", "--list"]));
    let settings = String::from_utf8_lossy(&settings.unwrap_or_default()).into_owned();
    let settings: Vec<_> = settings.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
    let name = settings
        .iter()
        .find_map(|(key, value)| key.strip_suffix(".path").filter(|_| Path::new(value) == path));
    let url =
        settings.iter().find(|(key, _)| name.is_some() && key.strip_suffix(".url") == name).map(|it| it.1);
    sources.extend(url.map(|url| {
        if !url.starts_with('.') {
            return url.to_string();
        }
        let origin = git::line(git::user_command(Path::new(source)).args(["config", "remote.origin.url"]));
        let mut base = origin.unwrap_or_else(|_| source.into());
        let mut rest = url.trim_start_matches("./");
        while let Some(after) = rest.strip_prefix("../") {
            base.truncate(base.trim_end_matches('/').rfind('/').unwrap_or(0));
            rest = after;
        }
        format!("{base}/{rest}")
    }));
    sources
}

/// The files of a plain folder that its own `.gitignore`s keep, without `private` and run folders.
pub fn files_of(folder: &Path, private: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let is_run = |path: &Path| path.join("run.json").is_file() && path.join("results.jsonl").is_file();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).git_ignore(true).require_git(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        !(is_in_git(Path::new(entry.file_name()))
            || entry.file_name() == "__pycache__"
            || private.iter().any(|path| path == entry.path())
            || (is_folder && is_run(entry.path())))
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

/// Copies a plain folder's files and commits them. The same files give the same commit.
pub fn snapshot(folder: &Path, files: &[PathBuf], tree: &Path) -> Result<String> {
    for file in files {
        fs::create_dir_all(tree.join(file).with_file_name(""))?;
        copy_entry(&folder.join(file), &tree.join(file))?;
        if !tree.join(file).is_symlink() {
            // As a checkout would have it, even from a read-only folder.
            use std::os::unix::fs::PermissionsExt;
            let executable = fs::metadata(tree.join(file))?.permissions().mode() & 0o100 != 0;
            fs::set_permissions(
                tree.join(file),
                fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }),
            )?;
        }
    }
    backdate(tree);
    let commit = commit_all(tree, true)?;
    write_notes(tree, files)?;
    Ok(commit)
}

/// Gives a tree taken from an image a history that ends at `rev`. Its files stay as they are.
pub fn adopt(tree: &Path, rev: Option<&str>, aside: &Path) -> Result<String> {
    let commit = if tree.join(".git").is_dir() {
        let old = aside.join("old.git");
        fs::rename(tree.join(".git"), &old)?;
        // The image's settings could name programs for git to run.
        fs::write(old.join("config"), "[core]\n\tbare = true\n")?;
        let commit = resolve(&old, rev).context(|| "in the image's repository")?;
        fetch(&old.to_string_lossy(), &commit, tree)?;
        git::output(git::command(tree).args(["read-tree", "HEAD"]))?;
        refresh(tree);
        commit
    } else {
        remove_tree(&tree.join(".git"))?;
        commit_all(tree, false)?
    };
    write_notes(tree, &list(tree)?.into_iter().map(|(path, _)| path).collect::<Vec<_>>())?;
    Ok(commit)
}

pub fn resolve(repository: &Path, rev: Option<&str>) -> Result<String> {
    let rev = rev.unwrap_or("HEAD");
    // The manifest names this repository, whoever owns it, and reading it runs none of its settings.
    let options =
        ["-c", "safe.directory=*", "rev-parse", "--verify", "--end-of-options", &format!("{rev}^{{commit}}")];
    git::line(git::user_command(repository).args(options)).context(|| format!("there is no commit `{rev}`"))
}

fn commit_all(tree: &Path, ignored_too: bool) -> Result<String> {
    let git = || {
        let mut git = git::command(tree);
        git.args(["-c", "core.logAllRefUpdates=false", "-c", "core.looseCompression=1"]);
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "veridiff")
                .env(format!("GIT_{role}_EMAIL"), "veridiff@veridiff.invalid");
            git.env(format!("GIT_{role}_DATE"), format!("{LONG_AGO} +0000"));
        }
        git
    };
    git::output(git().args(["init", "-q", "--template=", "--initial-branch=main"]))?;
    git::output(git().args(["add", "--all"]).args(ignored_too.then_some("--force")))?;
    git::output(git().args(["commit", "-q", "--allow-empty", "-m", "Baseline"]))?;
    git::line(git().args(["rev-parse", "HEAD"]))
}

fn finish(tree: &Path, tracked: &[PathBuf]) -> Result<()> {
    backdate(tree);
    refresh(tree);
    write_notes(tree, tracked)
}

/// Spares the agent's first `git status` from reading every file. It fails if one is modified.
fn refresh(tree: &Path) {
    let _ = git::output(git::command(tree).args(["update-index", "-q", "--refresh"]));
}

fn backdate(tree: &Path) {
    walk(tree, |path, metadata| {
        // git distrusts every file that is no older than its index.
        if metadata.is_file() && !path.ends_with(".git/index") {
            let _ = File::open(path)
                .and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(LONG_AGO)));
        }
        true
    });
}

fn write_notes(tree: &Path, tracked: &[PathBuf]) -> Result<()> {
    let names: Vec<u8> =
        tracked.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect();
    fs::write(tree.join(TRACKED), names)?;
    Ok(File::options().append(true).open(tree.join(".git/config"))?.write_all(CONFIG.as_bytes())?)
}
