//! Makes the clone that every sandbox of a task starts from: history up to one commit, and no trace
//! of where it came from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use super::git::{self, Git};
use super::globs::Globs;
use super::lfs::{self, Origin};
use super::listing::enclosing_repository;
use super::tree::Tree;
use crate::cache::{copy_entry, link_tree, remove_tree, walk};
use crate::error::{Context, Result};

/// Lists the committed paths, submodules' included, each ended by NUL.
pub const TRACKED: &str = ".git/veridiff-tracked";

/// Copies of the clone have other inodes and change times, which would make git read every file.
const CONFIG: &str = "[core]\n\tlogAllRefUpdates = true\n\tcheckStat = minimal\n\ttrustctime = false\n\
    [user]\n\tname = agent\n\temail = agent@veridiff.invalid\n";

/// The date of a plain folder's commit and of every checked-out file. It makes clones reproducible,
/// and keeps a cache from taking an edit made in the same second for the file that it was built from.
const LONG_AGO: u64 = 946_684_800;

/// A repository within the clone: the top one, or a submodule.
struct Nested {
    /// Its place in the clone.
    path: PathBuf,
    source: String,
    commit: String,
    files: Vec<PathBuf>,
}

/// Checks out a commit from the repository at `source`, which is `origin` or a copy of it, and returns
/// warnings. `shared` is a repository with an ancestor's history.
pub fn check_out(
    source: &Path,
    origin: &Origin,
    shared: Option<&Path>,
    lfs_skip: &Globs,
    tree: &Path,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let mut repositories =
        check_out_with_submodules(&source.to_string_lossy(), origin.commit, shared, tree, &mut warnings)?;
    repositories[0].source = origin.address.into();
    let mut tracked = Vec::new();
    for Nested { path, source, commit, files } in &repositories {
        let folder = tree.join(path);
        if files.iter().any(|file| file.ends_with(".gitattributes")) {
            let pointers = lfs::pointers(
                &folder,
                files.iter().filter(|file| !lfs_skip.matches(&path.join(file))),
                Git::isolated(&folder),
            )?;
            if !pointers.is_empty() {
                lfs::fill(&folder, &pointers, &Origin { address: source, commit }, path)?;
                lfs::equip(&folder, &pointers)?;
            }
        }
        tracked.extend(files.iter().map(|file| path.join(file)));
    }
    finish(tree, &tracked)?;
    Ok(warnings)
}

/// Makes a repository with no files or tags, for clones to start from.
pub fn fetch_history(source: &str, commit: &str, shared: Option<&Path>, tree: &Path) -> Result<()> {
    fetch(source, commit, shared, false, tree)?;
    // Else each clone would change the time of the packs that it links.
    backdate(tree);
    Ok(())
}

fn fetch(source: &str, commit: &str, shared: Option<&Path>, with_tags: bool, tree: &Path) -> Result<()> {
    let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    Git::isolated(tree).args(["init", "-q", "--template=", "--initial-branch=main", format]).run()?;
    if let Some(shared) = shared {
        link_tree(&shared.join(".git/objects/pack"), &tree.join(".git/objects/pack"))?;
        let ancestor = resolve(shared, None)?;
        Git::isolated(tree)
            .args(["-c", "core.logAllRefUpdates=false", "update-ref", "HEAD", &ancestor])
            .run()?;
    }

    // One more pack, the same every time, of only what the commit reaches.
    let upload = "--upload-pack=git -c pack.threads=1 -c 'safe.directory=*' upload-pack";
    let fetch = Git::as_user(tree)
        .args(["-c", "fetch.unpackLimit=1", "-c", "core.logAllRefUpdates=false", "-c", "core.fsync=none"])
        .args(["-c", "protocol.version=2", "-c", "protocol.ext.allow=never"])
        .args(["fetch", "-q", "--update-head-ok", "--update-shallow"])
        .args(["--no-write-fetch-head", "--no-recurse-submodules"])
        .args((!with_tags).then_some("--no-tags"))
        .args(Path::new(source).is_dir().then_some(upload));
    fetch.args(["--", source, &format!("{commit}:refs/heads/main")]).run().map(drop)
}

/// The repository itself comes first.
fn check_out_with_submodules(
    source: &str,
    commit: &str,
    shared: Option<&Path>,
    tree: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<Nested>> {
    fetch(source, commit, shared, true, tree)?;
    Git::isolated(tree).args(["read-tree", "-u", "--reset", "HEAD"]).run()?;
    let own =
        Nested { path: PathBuf::new(), source: source.into(), commit: commit.into(), files: Vec::new() };
    let mut repositories = vec![own];
    for (path, submodule) in list(tree)? {
        let Some(commit) = submodule else {
            repositories[0].files.push(path);
            continue;
        };
        let folder = tree.join(&path);
        let mut outcome = Err("it has no URL".to_string());
        for source in submodule_sources(source, tree, &path) {
            remove_tree(&folder)?;
            fs::create_dir(&folder)?;
            outcome = check_out_with_submodules(&source, &commit, None, &folder, warnings)
                .map_err(|problem| problem.message);
            if outcome.is_ok() {
                break;
            }
        }
        match outcome {
            Ok(inner) => {
                repositories.extend(inner.into_iter().map(|it| Nested { path: path.join(&it.path), ..it }))
            }
            Err(why) => {
                remove_tree(&folder.join(".git"))?;
                warnings.push(format!("its submodule {} stays empty: {why}", path.display()));
            }
        }
    }
    Ok(repositories)
}

/// Each path of the index, with its commit if it is a submodule.
fn list(tree: &Path) -> Result<Vec<(PathBuf, Option<String>)>> {
    let listing = Git::isolated(tree).args(["ls-files", "--stage", "-z"]).run()?;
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
    let settings = Git::isolated(tree).args(["config", "-z", "--file", ".gitmodules", "--list"]).run();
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
        let origin = Git::as_user(Path::new(source)).args(["config", "remote.origin.url"]).line();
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

/// Copies a plain folder's files and commits them. The same files give the same commit.
pub fn snapshot(folder: &Path, files: &[PathBuf], lfs_skip: &Globs, tree: &Path) -> Result<String> {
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
    init(tree)?;
    let attributes = match enclosing_repository(folder).filter(|_| lfs::store_of(folder).is_ok()) {
        Some(_) => Git::asking(folder),
        None => Git::isolated(tree),
    };
    let origin = Origin { address: &folder.to_string_lossy(), commit: "HEAD" };
    let pointers = lfs::pointers(tree, files.iter().filter(|file| !lfs_skip.matches(file)), attributes)?;
    lfs::fill(tree, &pointers, &origin, Path::new(""))?;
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
        fetch(&old.to_string_lossy(), &commit, None, true, tree)?;
        Git::isolated(tree).args(["read-tree", "HEAD"]).run()?;
        refresh(tree);
        commit
    } else {
        remove_tree(&tree.join(".git"))?;
        init(tree)?;
        commit_all(tree, false)?
    };
    write_notes(tree, &list(tree)?.into_iter().map(|(path, _)| path).collect::<Vec<_>>())?;
    Ok(commit)
}

pub fn resolve(repository: &Path, rev: Option<&str>) -> Result<String> {
    let rev = rev.unwrap_or("HEAD");
    let ask = Git::asking(repository).args(["rev-parse", "--verify", "--end-of-options"]);
    ask.arg(format!("{rev}^{{commit}}")).line().context(|| format!("there is no commit `{rev}`"))
}

/// Not by `git init`, whose kinds of hash and of ref store depend on its version.
fn init(tree: &Path) -> Result<()> {
    git::make_empty_repository(&tree.join(".git"))?;
    let config = "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n";
    Ok(fs::write(tree.join(".git/config"), config)?)
}

fn commit_all(tree: &Path, ignored_too: bool) -> Result<String> {
    let git = || {
        let git =
            Git::isolated(tree).args(["-c", "core.logAllRefUpdates=false", "-c", "core.looseCompression=1"]);
        ["AUTHOR", "COMMITTER"].iter().fold(git, |git, role| {
            git.env(&format!("GIT_{role}_NAME"), "veridiff")
                .env(&format!("GIT_{role}_EMAIL"), "veridiff@veridiff.invalid")
                .env(&format!("GIT_{role}_DATE"), format!("{LONG_AGO} +0000"))
        })
    };
    git().args(["add", "--all"]).args(ignored_too.then_some("--force")).run()?;
    git().args(["commit", "-q", "--allow-empty", "-m", "Baseline"]).run()?;
    remove_tree(&tree.join(".git/COMMIT_EDITMSG"))?;
    Ok(fs::read_to_string(tree.join(".git/refs/heads/main"))?.trim_end().into())
}

fn finish(tree: &Path, tracked: &[PathBuf]) -> Result<()> {
    backdate(tree);
    refresh(tree);
    write_notes(tree, tracked)
}

/// Spares the agent's first `git status` from reading every file. It fails if one is modified.
fn refresh(tree: &Path) {
    let _ = Git::isolated(tree).args(["update-index", "-q", "--refresh"]).run();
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

pub fn tracked_files(tree: &Path) -> Vec<String> {
    let listing = Tree::new(tree).blob(Path::new(TRACKED)).and_then(|blob| blob.read().ok());
    git::fields(&listing.unwrap_or_default()).map(|path| path.to_str_lossy().into()).collect()
}

fn write_notes(tree: &Path, tracked: &[PathBuf]) -> Result<()> {
    fs::write(tree.join(TRACKED), git::joined(tracked))?;
    Ok(File::options().append(true).open(tree.join(".git/config"))?.write_all(CONFIG.as_bytes())?)
}
