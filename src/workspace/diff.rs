//! Writes a patch in git's format, from a git directory that holds nothing but its files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Stdio;

use super::git;
use super::patch::{Blob, FileChange, Mode, Patch};
use crate::cache::Cache;
use crate::error::Result;

pub fn write(patch: &Patch, path: &Path, cache: &Cache) -> Result<()> {
    let output = File::create(path)?;
    if patch.files.is_empty() {
        return Ok(());
    }
    let scratch = cache.scratch()?;
    let folder = scratch.path();
    fs::create_dir(folder.join("objects"))?;
    fs::create_dir(folder.join("refs"))?;
    fs::write(folder.join("HEAD"), "ref: refs/after\n")?;
    let git = || {
        let mut git = git::command(folder);
        // With no work tree there are no attributes, so no filter changes a byte.
        git.args(["--git-dir=.", "--bare", "-c", "core.compression=1", "-c", "core.bigFileThreshold=32m"]);
        git.args(["-c", "fastimport.unpackLimit=0"]);
        git
    };

    let mut import = git();
    import.args(["fast-import", "--quiet", "--depth=0"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut sent = Ok(());
    let ended = import.spawn().and_then(|mut import| {
        if let Some(input) = import.stdin.take() {
            let mut input = BufWriter::new(input);
            sent = write_commit(&mut input, "before", patch, |file| &file.before)
                .and_then(|()| write_commit(&mut input, "after", patch, |file| &file.after))
                .and_then(|()| input.flush());
        }
        import.wait_with_output()
    });
    git::finish(ended)?;
    sent?;
    let options = [
        "diff-tree",
        "-r",
        "--patch",
        "--binary",
        "--full-index",
        "--no-renames",
        "refs/before",
        "refs/after",
    ];
    git::output(git().args(options).stdout(output)).map(drop)
}

fn write_commit(
    input: &mut impl Write,
    name: &str,
    patch: &Patch,
    side: fn(&FileChange) -> &Option<Blob>,
) -> io::Result<()> {
    writeln!(input, "commit refs/{name}\ncommitter veridiff <> 0 +0000\ndata 0")?;
    for file in &patch.files {
        let Some(blob) = side(file) else { continue };
        let mode = match blob.mode {
            Mode::File => "100644",
            Mode::Executable => "100755",
            Mode::Symlink => "120000",
        };
        let quoted: String =
            file.path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
        writeln!(input, "M {mode} inline \"{quoted}\"\ndata {}", blob.size)?;
        io::copy(&mut blob.open()?, input)?;
        writeln!(input)?;
    }
    Ok(())
}
