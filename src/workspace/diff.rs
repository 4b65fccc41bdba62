//! Writes a patch as `git diff --binary --full-index --no-renames` does. No attribute or filter changes a byte.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use bstr::ByteSlice;
use sha1::{Digest, Sha1};

use super::patch::{Blob, FileChange, Mode, Patch};
use super::{delta, hunks, literal};
use crate::error::Result;

/// To compare or apply a file takes several times its size in memory, and some 50 bytes for each line.
/// A file past either limit is written as binary, and past the first it is written whole.
pub const LARGEST_TO_COMPARE: u64 = 32 << 20;
const MOST_LINES_TO_COMPARE: usize = 2_000_000;
/// git takes a file for binary if this much of its start holds a NUL.
const SNIFFED: usize = 8000;

pub fn write(patch: &Patch, path: &Path) -> Result<()> {
    let mut output = BufWriter::new(File::create(path)?);
    let mut files: Vec<_> = patch.files.iter().enumerate().collect();
    // A diff is applied in parts, so a file that takes a folder's place must follow what was in it.
    files.sort_by_key(|(place, file)| {
        let has_files_below = patch.files.get(place + 1).is_some_and(|it| it.path.starts_with(&file.path));
        (file.after.is_some() && has_files_below, file.path.as_os_str())
    });
    for file in files.into_iter().flat_map(|(_, file)| split_if_kind_changes(file)) {
        let content_differs = write_header(&file, &mut output)?;
        if content_differs {
            write_content(&file, &mut output)?;
        }
    }
    Ok(output.flush()?)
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

/// Says whether the content differs too.
fn write_header(file: &FileChange, output: &mut impl Write) -> Result<bool> {
    let (old, new) = (object_id(file.before.as_ref())?, object_id(file.after.as_ref())?);
    let (was, is) = (file.before.as_ref().map(mode), file.after.as_ref().map(mode));
    if (&old, was) == (&new, is) {
        return Ok(false);
    }
    writeln!(output, "diff --git {} {}", quoted("a/", &file.path), quoted("b/", &file.path))?;
    match (was, is) {
        (Some(was), Some(is)) if was == is => writeln!(output, "index {old}..{new} {is}")?,
        (Some(was), Some(is)) if old == new => writeln!(output, "old mode {was}\nnew mode {is}")?,
        (Some(was), Some(is)) => writeln!(output, "old mode {was}\nnew mode {is}\nindex {old}..{new}")?,
        (Some(was), None) => writeln!(output, "deleted file mode {was}\nindex {old}..{new}")?,
        (None, is) => writeln!(output, "new file mode {}\nindex {old}..{new}", is.unwrap_or_default())?,
    }
    Ok(old != new && file.before.iter().chain(&file.after).any(|blob| blob.size > 0))
}

fn write_content(file: &FileChange, output: &mut impl Write) -> Result<()> {
    if file.before.iter().chain(&file.after).any(|blob| blob.size > LARGEST_TO_COMPARE) {
        writeln!(output, "GIT binary patch")?;
        return Ok(match &file.after {
            Some(blob) => literal::write(blob.open()?, blob.size, output),
            None => literal::write(io::empty(), 0, output),
        }?);
    }
    let read = |side: &Option<Blob>| side.as_ref().map_or(Ok(Vec::new()), Blob::read);
    let (old, new) = (read(&file.before)?, read(&file.after)?);
    let is_binary = |content: &[u8]| content[..content.len().min(SNIFFED)].contains(&0);
    let lines = |content: &[u8]| memchr::memchr_iter(b'\n', content).count();
    if is_binary(&old) || is_binary(&new) || lines(&old) + lines(&new) > MOST_LINES_TO_COMPARE {
        writeln!(output, "GIT binary patch")?;
        write_binary(&old, &new, output)?;
        // For `git apply --reverse`.
        return Ok(write_binary(&new, &old, output)?);
    }
    for (sign, prefix, side) in [("---", "a/", &file.before), ("+++", "b/", &file.after)] {
        let name = side.as_ref().map_or("/dev/null".into(), |_| quoted(prefix, &file.path));
        writeln!(output, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
    }
    Ok(hunks::write(&old, &new, output)?)
}

fn write_binary(old: &[u8], new: &[u8], output: &mut impl Write) -> io::Result<()> {
    let delta = (!old.is_empty()).then(|| delta::between(old, new));
    match delta.filter(|delta| delta.len() < new.len() - new.len() / 4) {
        Some(delta) => literal::write_delta(&delta, output),
        None => literal::write(new, new.len() as u64, output),
    }
}

fn object_id(blob: Option<&Blob>) -> io::Result<String> {
    let Some(blob) = blob else { return Ok("0".repeat(40)) };
    let (mut hash, mut content) = (Sha1::new_with_prefix(format!("blob {}\0", blob.size)), blob.open()?);
    let (mut piece, mut left) = ([0; 16 << 10], blob.size);
    while left > 0 {
        let piece = &mut piece[..left.min(16 << 10) as usize];
        content.read_exact(piece)?;
        hash.update(&piece);
        left -= piece.len() as u64;
    }
    Ok(hex::encode(hash.finalize()))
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
    let escape = |byte: &u8| match b"\x07\x08\t\n\x0b\x0c\r\"\\".find_byte(*byte) {
        Some(place) => format!("\\{}", char::from(b"abtnvfr\"\\"[place])),
        None if matches!(byte, b' '..=b'~') => char::from(*byte).into(),
        None => format!("\\{byte:03o}"),
    };
    let name: String = bytes.iter().map(escape).collect();
    if name.len() == bytes.len() { format!("{prefix}{name}") } else { format!("\"{prefix}{name}\"") }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::super::git::{self, Git};
    use super::*;

    const NAMES: [&[u8]; 8] =
        [b"a", b"a.b", b"b/a", b"two words", b"tab\there", b"\"q\\", "한글 b".as_bytes(), b"end "];
    const LINES: [&[u8]; 9] =
        [b"def f():\n", b"    x\n", b"\n", b"}\r\n", b"lone\rcr\n", b"\xff\n", b"-- a\n", b"\\ No\n", b"\r"];

    fn some_blob(random: &mut fastrand::Rng, like: Option<&Blob>) -> Option<Blob> {
        let old = like.map(|blob| blob.read().unwrap()).unwrap_or_default();
        let mut lines: Vec<&[u8]> = old.lines_with_terminator().collect();
        for _ in 0..random.usize(..if like.is_some() { 4 } else { 40 }) {
            let place = random.usize(..=lines.len());
            let gone = place..lines.len().min(place + random.usize(..2));
            lines.splice(gone, random.choice(LINES));
        }
        let (mode, content) = match random.u8(..12) {
            0 | 1 => return None,
            2 => (Mode::Symlink, b"some/where".to_vec()),
            3 => (Mode::Executable, lines.concat()),
            4 => (Mode::File, [&lines.concat()[..], b"\0"].concat()),
            5 => (Mode::File, [&lines.concat()[..], b"no end"].concat()),
            6 => (Mode::File, Vec::new()),
            _ => (Mode::File, lines.concat()),
        };
        Some(Blob::from_bytes(mode, content))
    }

    /// Each file's mode, id and name.
    fn listing(folder: &Path, tree: &str) -> Vec<String> {
        Git::isolated(folder)
            .args(["ls-tree", "-r", tree])
            .line()
            .unwrap()
            .lines()
            .map(String::from)
            .collect()
    }

    /// The id of the tree that `folder` holds.
    fn tree_id(folder: &Path) -> String {
        Git::isolated(folder).args(["add", "--all"]).run().unwrap();
        Git::isolated(folder).arg("write-tree").line().unwrap()
    }

    fn lay(folder: &Path, patch: &Patch, side: fn(&FileChange) -> &Option<Blob>) -> String {
        for file in &patch.files {
            crate::cache::remove_tree(&folder.join(&file.path)).unwrap();
        }
        for file in &patch.files {
            side(file).iter().for_each(|blob| blob.write_to(&folder.join(&file.path)).unwrap());
        }
        tree_id(folder)
    }

    fn repository_and_diff(root: &Path, patch: &Patch) -> (PathBuf, PathBuf) {
        git::make_empty_repository(&root.join("tree/.git")).unwrap();
        write(patch, &root.join("diff")).unwrap();
        (root.join("tree"), root.join("diff"))
    }

    #[test]
    fn git_applies_any_patch_both_ways() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut patch = Patch::default();
        for (folder, name) in (0..60).flat_map(|folder| NAMES.map(|name| (folder, name))) {
            let before = some_blob(&mut random, None);
            let after = some_blob(&mut random, before.as_ref());
            let path = Path::new(&format!("{folder:02}")).join(git::path_of(name));
            patch.files.push(FileChange { path, before, after, changed_at: None });
        }
        patch.files.sort_by(|left, right| left.path.cmp(&right.path));
        assert!(size_if_it_applies_both_ways(&patch) > 0);
    }

    fn size_if_it_applies_both_ways(patch: &Patch) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let (tree, diff) = repository_and_diff(root.path(), patch);
        let after = listing(&tree, &lay(&tree, patch, |file| &file.after));
        let before = listing(&tree, &lay(&tree, patch, |file| &file.before));
        for (direction, expected) in [(None, after), (Some("--reverse"), before)] {
            // Else git takes a binary file's result from its own store.
            crate::cache::remove_tree(&tree.join(".git")).unwrap();
            git::make_empty_repository(&tree.join(".git")).unwrap();
            Git::isolated(&tree)
                .args(["apply", "--whitespace=nowarn"])
                .args(direction)
                .arg(&diff)
                .run()
                .unwrap();
            let found = listing(&tree, &tree_id(&tree));
            assert_eq!(found.len(), expected.len(), "{direction:?}");
            // In reverse, git gives a deleted file back as a plain one.
            let skipped = direction.map_or(0, |_| "100644".len());
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found[skipped..], expected[skipped..], "{direction:?}");
            }
        }
        diff.metadata().unwrap().len()
    }

    #[test]
    fn a_small_edit_of_a_large_binary_file_is_a_small_patch() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut patch = Patch::default();
        for number in 0..20 {
            let mut old = vec![0; random.usize(1000..200_000)];
            // Some stay zeros, as a database's free pages are.
            let noise = random.usize(100..old.len());
            random.fill(&mut old[100..noise]);
            let mut new = old.clone();
            for _ in 0..5 {
                let place = random.usize(..=new.len());
                let added: Vec<_> = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
                new.splice(place..new.len().min(place + random.usize(..300)), added);
            }
            let turn = random.usize(..new.len());
            new.rotate_left(turn * (number % 2));
            let [before, after] = [old, new].map(|bytes| Some(Blob::from_bytes(Mode::File, bytes)));
            patch.files.push(FileChange {
                path: format!("{number:02}").into(),
                before,
                after,
                changed_at: None,
            });
        }
        let bytes = size_if_it_applies_both_ways(&patch);
        assert!(bytes < 20 * 5000, "{bytes}");
    }

    #[test]
    fn an_everyday_patch_reads_as_gits_own() {
        let method = |name: &str| format!("    @cached\n    def {name}(self):\n        return 1\n\n");
        let class = |names: &[&str]| {
            let methods: String = names.iter().map(|name| method(name)).collect();
            format!("class {}:\n{methods}", "Long".repeat(30))
        };
        let text = |mode, content: &str| Some(Blob::from_bytes(mode, content.into()));
        let (old, new) =
            (class(&["a", "b", "c", "d", "e", "f"]), class(&["a", "x", "b", "c", "d", "e", "z"]));
        let rows = [
            ("a/b", text(Mode::File, &old), text(Mode::File, &new)),
            ("a.b", None, text(Mode::File, "")),
            ("mode", text(Mode::File, "x\n"), text(Mode::Executable, "x\n")),
            ("same", text(Mode::File, "x\n"), text(Mode::File, "x\n")),
            ("two words", text(Mode::File, "x"), text(Mode::Symlink, "y")),
            ("é\t", text(Mode::File, "x\n"), None),
        ];
        let change = |(path, before, after): (&str, _, _)| FileChange {
            path: path.into(),
            before,
            after,
            changed_at: None,
        };
        let (patch, root) = (Patch { files: rows.map(change).into() }, tempfile::tempdir().unwrap());
        let (tree, diff) = repository_and_diff(root.path(), &patch);
        let trees = [lay(&tree, &patch, |file| &file.before), lay(&tree, &patch, |file| &file.after)];
        let gits = Git::isolated(&tree).args(["diff", "--full-index", "--no-renames"]).args(trees).run();
        assert_eq!(std::fs::read(diff).unwrap().as_bstr(), gits.unwrap().as_bstr());
    }
}
