//! Writes a patch in git's format, from a git directory that holds nothing but its files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use super::git::{self, Git};
use super::literal;
use super::patch::{Blob, FileChange, Mode, Patch};
use crate::cache::Cache;
use crate::error::Result;

/// git takes several times a file's size to compare it, and some 50 bytes for each line. A file past
/// either limit is written whole, as binary, and without git.
pub const LARGEST_FOR_GIT: u64 = 32 << 20;
const MOST_LINES_FOR_GIT: u64 = 2_000_000;

pub fn write(patch: &Patch, path: &Path, cache: &Cache) -> Result<()> {
    let output = File::create(path)?;
    if patch.files.is_empty() {
        return Ok(());
    }
    let scratch = cache.scratch()?;
    let store = scratch.path();
    git::make_empty_repository(store)?;
    let (mut ordinary, mut large) = (Vec::new(), Vec::new());
    for file in patch.files.iter().flat_map(split_if_kind_changes) {
        if is_large(&file)? { &mut large } else { &mut ordinary }.push(file);
    }
    // What a file takes the place of must come before it.
    let (deleted, others): (Vec<_>, Vec<_>) = large.iter().partition(|file| file.after.is_none());
    deleted.iter().try_for_each(|file| write_whole(file, store, &output))?;
    write_with_git(&ordinary, store, output.try_clone()?)?;
    others.iter().try_for_each(|file| write_whole(file, store, &output))
}

/// In a patch, a file that becomes a link is deleted and then added.
fn split_if_kind_changes(file: &FileChange) -> Vec<FileChange> {
    match (&file.before, &file.after) {
        (Some(before), Some(after)) if (before.mode == Mode::Symlink) != (after.mode == Mode::Symlink) => {
            vec![FileChange { after: None, ..file.clone() }, FileChange { before: None, ..file.clone() }]
        }
        _ => vec![file.clone()],
    }
}

fn is_large(file: &FileChange) -> io::Result<bool> {
    let sides = || file.before.iter().chain(&file.after);
    if sides().any(|blob| blob.size > LARGEST_FOR_GIT) {
        return Ok(true);
    }
    if sides().map(|blob| blob.size).sum::<u64>() <= MOST_LINES_FOR_GIT {
        return Ok(false);
    }
    let mut lines = 0;
    for blob in sides() {
        let mut content = BufReader::new(blob.open()?);
        while let piece @ [_, ..] = content.fill_buf()? {
            lines += memchr::memchr_iter(b'\n', piece).count() as u64;
            let length = piece.len();
            content.consume(length);
        }
    }
    Ok(lines > MOST_LINES_FOR_GIT)
}

/// With no work tree there are no attributes, so no filter changes a byte.
fn git_in(store: &Path) -> Git {
    Git::isolated(store).args(["--git-dir=.", "--bare", "-c", "core.compression=1"])
}

fn import(store: &Path) -> Git {
    let settings = ["-c", "fastimport.unpackLimit=0", "-c", "core.bigFileThreshold=4m"];
    git_in(store).args(settings).args(["fast-import", "--quiet", "--depth=0"])
}

fn write_with_git(files: &[FileChange], store: &Path, output: File) -> Result<()> {
    import(store).fed(|input| {
        write_commit(input, "before", files, |file| &file.before)?;
        write_commit(input, "after", files, |file| &file.after)
    })?;
    let diff = git_in(store).args(["diff-tree", "-r", "--patch", "--binary", "--full-index", "--no-renames"]);
    diff.args(["refs/before", "refs/after"]).output_to(output).run().map(drop)
}

fn write_commit(
    input: &mut dyn Write,
    name: &str,
    files: &[FileChange],
    side: fn(&FileChange) -> &Option<Blob>,
) -> io::Result<()> {
    writeln!(input, "commit refs/{name}\ncommitter veridiff <> 0 +0000\ndata 0")?;
    for file in files {
        let Some(blob) = side(file) else { continue };
        writeln!(input, "M {} inline {}", mode(blob), quoted("", &file.path))?;
        write_data(input, blob)?;
    }
    Ok(())
}

fn write_data(input: &mut dyn Write, blob: &Blob) -> io::Result<()> {
    writeln!(input, "data {}", blob.size)?;
    io::copy(&mut blob.open()?, input)?;
    writeln!(input)
}

fn write_whole(file: &FileChange, store: &Path, output: &File) -> Result<()> {
    let (old, new) = (object_id(file.before.as_ref(), store)?, object_id(file.after.as_ref(), store)?);
    let mut output = BufWriter::new(output);
    writeln!(output, "diff --git {} {}", quoted("a/", &file.path), quoted("b/", &file.path))?;
    match (file.before.as_ref().map(mode), file.after.as_ref().map(mode)) {
        (Some(was), Some(is)) if was == is => writeln!(output, "index {old}..{new} {is}")?,
        (Some(was), Some(is)) => writeln!(output, "old mode {was}\nnew mode {is}\nindex {old}..{new}")?,
        (Some(was), None) => writeln!(output, "deleted file mode {was}\nindex {old}..{new}")?,
        (None, is) => writeln!(output, "new file mode {}\nindex {old}..{new}", is.unwrap_or_default())?,
    }
    writeln!(output, "GIT binary patch")?;
    match &file.after {
        Some(blob) => literal::write(blob.open()?, blob.size, &mut output)?,
        None => literal::write(io::empty(), 0, &mut output)?,
    }
    Ok(output.flush()?)
}

fn object_id(blob: Option<&Blob>, store: &Path) -> Result<String> {
    let Some(blob) = blob else { return Ok("0".repeat(40)) };
    let printed = import(store).fed(|input| {
        writeln!(input, "blob\nmark :1")?;
        write_data(input, blob)?;
        writeln!(input, "get-mark :1")
    })?;
    Ok(String::from_utf8_lossy(&printed).trim().into())
}

fn mode(blob: &Blob) -> &'static str {
    match blob.mode {
        Mode::File => "100644",
        Mode::Executable => "100755",
        Mode::Symlink => "120000",
    }
}

/// As git writes a path: in quotes only if it must be.
fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let escape = |byte: &u8| if is_plain(byte) { char::from(*byte).into() } else { format!("\\{byte:03o}") };
    let name: String = bytes.iter().map(escape).collect();
    if bytes.iter().all(is_plain) { format!("{prefix}{name}") } else { format!("\"{prefix}{name}\"") }
}
