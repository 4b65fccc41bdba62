//! Cuts a diff into parts, because `git apply` holds the whole of a diff and all its results in memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::diff::LARGEST_TO_COMPARE;
use super::literal;

/// A part ends with the file that takes it past this.
const PART_SIZE: usize = 16 << 20;
const SECTION: &[u8] = b"diff --git ";
const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";

pub struct Part {
    pub file: PathBuf,
    pub has_full_ids: bool,
    /// A large binary file is a part of its own, which leaves that file empty. This holds its content,
    /// of this size.
    pub whole_file: Option<(PathBuf, u64)>,
}

/// Writes the parts into `folder`.
pub fn split(mut input: BufReader<File>, folder: &Path) -> io::Result<Vec<Part>> {
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let mut parts = Parts { folder, done: Vec::new() };
    // The part so far, and where its last file's section starts.
    let (mut text, mut section) = (Vec::new(), 0);
    let (mut line, mut was_converted, mut skipping) = (Vec::new(), None, false);
    while input.read_until(b'\n', &mut line)? > 0 {
        // git never ends its own header lines with CRLF, so if the first is, an editor changed them all.
        let is_crlf = line.ends_with(b"\r\n");
        if *was_converted.get_or_insert(is_crlf) && is_crlf {
            line.remove(line.len() - 2);
        }
        if line.starts_with(SECTION) {
            if text.len() > PART_SIZE {
                parts.add(&std::mem::take(&mut text), None)?;
            }
            (section, skipping) = (text.len(), false);
        }
        if let Some(size) = large_literal(&line).filter(|_| text.ends_with(b"\nGIT binary patch\n")) {
            let content = folder.join(format!("content-{}", parts.done.len()));
            literal::read(&mut input, size, BufWriter::new(File::create(&content)?))?;
            parts.add(&text[..section], None)?;
            parts.add(&emptying(&text[section..])?, Some((content, size)))?;
            // What is left of the section is the hunk that undoes it.
            (text, section, skipping) = (Vec::new(), 0, true);
        }
        if !skipping {
            text.extend(&line);
        }
        line.clear();
    }
    if !text.ends_with(b"\n") {
        text.push(b'\n');
    }
    parts.add(&text, None)?;
    Ok(parts.done)
}

struct Parts<'a> {
    folder: &'a Path,
    done: Vec<Part>,
}

impl Parts<'_> {
    fn add(&mut self, text: &[u8], whole_file: Option<(PathBuf, u64)>) -> io::Result<()> {
        if text.trim().is_empty() {
            return Ok(());
        }
        let file = self.folder.join(format!("part-{}", self.done.len()));
        std::fs::write(&file, text)?;
        // A change of mode alone has no ids, and is best made with no conversion.
        let has_full_ids = match text.find("\nindex ") {
            Some(at) => {
                text[at + 1..].split_str("\n").next().and_then(ids).is_some_and(|(old, _)| old.len() >= 40)
            }
            None => !text.contains_str("\n@@ "),
        };
        self.done.push(Part { file, has_full_ids, whole_file });
        Ok(())
    }
}

fn ids(line: &[u8]) -> Option<(&[u8], &[u8])> {
    line.strip_prefix(b"index ")?.fields().next()?.split_once_str("..")
}

fn large_literal(line: &[u8]) -> Option<u64> {
    let size = line.strip_prefix(b"literal ")?.trim().to_str().ok()?.parse().ok();
    size.filter(|size| *size > LARGEST_TO_COMPARE)
}

/// The same header with an empty file for its result, so that git still reads its names and modes,
/// and checks the file that it starts from.
fn emptying(header: &[u8]) -> io::Result<Vec<u8>> {
    let mut section = Vec::new();
    for line in header.lines_with_terminator() {
        match ids(line) {
            Some((old, new)) => {
                let rest = &line["index ..".len() + old.len() + new.len()..];
                section.write_all(&[b"index ", old, b"..", EMPTY_BLOB.as_bytes(), rest].concat())?;
            }
            None => section.write_all(line)?,
        }
    }
    literal::write(io::empty(), 0, &mut section)?;
    Ok(section)
}
