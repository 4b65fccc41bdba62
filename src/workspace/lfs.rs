//! Git LFS: a commit holds a pointer to a file, and a store beside the repository holds its content.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::git::{self, Git};
use super::patch::{Blob, Mode};
use super::tree::Tree;
use crate::error::{Problem, Result};
use crate::image::stream::{copy_summed, is_sum};

const VERSION: &str = "version https://git-lfs.github.com/spec/v1";
const LONGEST_POINTER: u64 = 1024;
pub const OBJECTS: &str = ".git/lfs/objects";

/// With it, the agent's git shows an untouched file as clean, and checks out content, not pointers.
const FILTER: &str = include_str!("lfs-filter.sh");
const FILTER_SETTINGS: &str = r#"[filter "lfs"]
	clean = sh \"$(git rev-parse --git-common-dir)/veridiff-lfs\" clean
	smudge = sh \"$(git rev-parse --git-common-dir)/veridiff-lfs\" smudge
"#;

/// A file of a tree that stands for the content whose SHA-256 is `oid`.
pub struct Pointer {
    path: PathBuf,
    oid: String,
}

/// Where the content is to come from.
pub struct Origin<'a> {
    /// A folder of a repository, or a repository's URL.
    pub address: &'a str,
    pub commit: &'a str,
}

/// Those of `paths` in `tree` that hold a pointer, and that `git`'s attributes give to LFS.
pub fn pointers<'a>(
    tree: &Path,
    paths: impl IntoIterator<Item = &'a PathBuf>,
    git: Git,
) -> Result<Vec<Pointer>> {
    let pointer =
        |path: &PathBuf| Some(Pointer { oid: named_by(&Tree::new(tree).blob(path)?)?, path: path.clone() });
    let mut found: Vec<_> = paths.into_iter().filter_map(pointer).collect();
    let filtered = filtered(found.iter().map(|pointer| &pointer.path), git)?;
    found.retain(|pointer| filtered.binary_search(&pointer.path).is_ok());
    Ok(found)
}

/// Sorted.
fn filtered<'a>(paths: impl Iterator<Item = &'a PathBuf>, git: Git) -> Result<Vec<PathBuf>> {
    let paths = git::joined(paths);
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let answer = git.args(["check-attr", "-z", "--stdin", "filter"]).input(paths).run()?;
    let answer: Vec<_> = answer.split_str("\0").collect();
    let rows = answer.as_chunks::<3>().0.iter().filter(|[_, _, filter]| *filter == b"lfs");
    let mut filtered: Vec<PathBuf> = rows.map(|[path, ..]| git::path_of(path).into()).collect();
    filtered.sort();
    Ok(filtered)
}

fn named_by(blob: &Blob) -> Option<String> {
    if blob.mode == Mode::Symlink || !(100..=LONGEST_POINTER).contains(&blob.size) {
        return None;
    }
    let text = String::from_utf8(blob.read().ok()?).ok()?;
    let oid = text.strip_prefix(VERSION)?.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    is_sum(oid).then(|| oid.into())
}

pub fn place(store: &Path, oid: &str) -> PathBuf {
    store.join(&oid[..2]).join(&oid[2..4]).join(oid)
}

/// The folder that an address names, if it is on this machine.
pub fn local(address: &str) -> Option<&Path> {
    Some(Path::new(address.strip_prefix("file://").unwrap_or(address))).filter(|path| path.is_dir())
}

/// The store of the repository that `folder` is in.
pub fn store_of(folder: &Path) -> Result<PathBuf> {
    let shared = folder.join(Git::asking(folder).args(["rev-parse", "--git-common-dir"]).line()?);
    let storage = Git::asking(folder).args(["config", "--type=path", "lfs.storage"]).line();
    Ok(shared.join(storage.as_deref().unwrap_or("lfs")).join("objects"))
}

/// Replaces each pointer in the repository `tree` with its content. `top` is the tree's place in the
/// task's clone, for the names in an error.
pub fn fill(tree: &Path, pointers: &[Pointer], origin: &Origin, top: &Path) -> Result<()> {
    let mut missing = take_from(&tree.join(OBJECTS), tree, pointers.iter().collect())?;
    if missing.is_empty() {
        return Ok(());
    }
    let mut cause = String::new();
    let remedy = match local(origin.address) {
        Some(folder) => {
            if let Ok(store) = store_of(folder) {
                missing = take_from(&store, tree, missing)?;
            }
            "run `git lfs fetch` in the repository"
        }
        None => "install Git LFS, or set `repo` to a local clone that has the file",
    };
    if !missing.is_empty() && !origin.address.starts_with('/') {
        let aside = tempfile::tempdir_in(tree.join(".git"))?;
        if let Err(problem) = download(tree, origin, &missing, aside.path()) {
            cause = format!(" ({problem})");
        }
        missing = take_from(&aside.path().join("objects"), tree, missing)?;
    }
    let Some(first) = missing.first() else { return Ok(()) };
    let name = top.join(&first.path);
    let more = if missing.len() > 1 { format!(" and {} more", missing.len() - 1) } else { String::new() };
    Err(Problem::new(format!("cannot get the Git LFS content of {}{more}{cause}", name.display()))
        .help(format!("{remedy}; if the task does not need it, list it under `lfs_skip`")))
}

/// Returns the pointers whose content the store lacks, or holds damaged.
fn take_from<'a>(store: &Path, tree: &Path, pointers: Vec<&'a Pointer>) -> Result<Vec<&'a Pointer>> {
    let mut missing = Vec::new();
    for pointer in pointers {
        let (Ok(object), file) = (File::open(place(store, &pointer.oid)), tree.join(&pointer.path)) else {
            missing.push(pointer);
            continue;
        };
        let mut copy = tempfile::NamedTempFile::new_in(tree.join(".git"))?;
        if copy_summed(object, &mut copy)? == pointer.oid {
            fs::set_permissions(&copy, file.metadata()?.permissions())?;
            copy.persist(file)?;
        } else {
            missing.push(pointer);
        }
    }
    Ok(missing)
}

fn download(tree: &Path, origin: &Origin, wanted: &[&Pointer], storage: &Path) -> Result<()> {
    let settings =
        [("remote.origin.url".into(), origin.address.into()), ("lfs.storage".into(), storage.into())];
    // The list is of patterns, between commas. One that is too long for an argument means all.
    let pattern = |it: &&Pointer| it.path.to_string_lossy().replace([',', '[', ']', '\\', ' '], "?");
    let patterns =
        Some(wanted.iter().map(pattern).collect::<Vec<_>>().join(",")).filter(|it| it.len() < 100_000);
    // Git LFS notes the server's address there, and a clone keeps no trace of its source.
    let (config, before) = (tree.join(".git/config"), fs::read(tree.join(".git/config"))?);
    let fetch = Git::as_user(tree).secret_settings(&settings).args(["lfs", "fetch", "--exclude="]);
    let fetched = fetch
        .arg(format!("--include={}", patterns.unwrap_or_default()))
        .args(["origin", origin.commit])
        .run();
    fs::write(config, before)?;
    fetched.map(drop)
}

/// Lets git work in a clone whose pointers were filled, with or without Git LFS.
pub fn equip(tree: &Path, pointers: &[Pointer]) -> Result<()> {
    fs::create_dir_all(tree.join(OBJECTS))?;
    for pointer in pointers {
        let (file, object) = (tree.join(&pointer.path), place(&tree.join(OBJECTS), &pointer.oid));
        if !object.exists() {
            fs::create_dir_all(object.with_file_name(""))?;
            fs::copy(file, object)?;
        }
    }
    fs::write(tree.join(".git/veridiff-lfs"), FILTER)?;
    File::options().append(true).open(tree.join(".git/config"))?.write_all(FILTER_SETTINGS.as_bytes())?;
    // The index remembers each pointer's size, by which git would call the file modified.
    Git::isolated(tree).args(["read-tree", "HEAD"]).run().map(drop)
}

/// Moves the content of those of `paths` that belong in LFS to the store of the repository `tree`,
/// and leaves pointers. Returns the objects.
pub fn stow(tree: &Path, paths: &[PathBuf]) -> Result<Vec<String>> {
    let mut objects = Vec::new();
    for path in filtered(paths.iter(), Git::isolated(tree))? {
        let is_content =
            |blob: &Blob| blob.mode != Mode::Symlink && blob.size > 0 && named_by(blob).is_none();
        let Some(blob) = Tree::new(tree).blob(&path).filter(is_content) else { continue };
        let oid = copy_summed(blob.open()?, &mut io::sink())?;
        let (file, object) = (tree.join(path), place(&tree.join(OBJECTS), &oid));
        fs::create_dir_all(object.with_file_name(""))?;
        fs::rename(&file, object)?;
        blob.with_bytes(format!("{VERSION}\noid sha256:{oid}\nsize {}\n", blob.size).into())
            .write_to(&file)?;
        objects.push(oid);
    }
    Ok(objects)
}
