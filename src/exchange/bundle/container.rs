//! The bundle's tar: `bundle.json`, its checksum, then each object under its own checksum.
//!
//! The layout is fixed to the byte, and the reader accepts no other. So a change anywhere in the
//! file, even in padding, is found, and no name from the file ever becomes a path unchecked.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use crate::error::{Context, Problem, Result};
use crate::image::stream::{copy_summed, decompressed, is_sum, plain_header, sum};

pub const INDEX: &str = "bundle.json";
const INDEX_SUM: &str = "bundle.json.sha256";
const OBJECTS: &str = "objects/";
const BLOCK: usize = 512;
const LARGEST_INDEX: u64 = 1 << 30;

/// `objects` maps a checksum to a file with that content.
pub fn write(target: impl Write, index: &[u8], objects: &BTreeMap<String, PathBuf>) -> Result<()> {
    let mut target = BufWriter::with_capacity(1 << 20, target);
    let index_sum = append(&mut target, INDEX, index.len() as u64, index)?;
    let line = checksum_line(&index_sum);
    append(&mut target, INDEX_SUM, line.len() as u64, line.as_bytes())?;
    for (expected, path) in objects {
        let file = File::open(path).context(|| path.display())?;
        if append(&mut target, &format!("{OBJECTS}{expected}"), file.metadata()?.len(), file)? != *expected {
            return Err(Problem::new(format!("{} changed while it was being bundled", path.display())));
        }
    }
    target.write_all(&[0; 2 * BLOCK])?;
    Ok(target.flush()?)
}

fn append(target: &mut impl Write, name: &str, size: u64, content: impl Read) -> Result<String> {
    target.write_all(header(name, size)?.as_bytes())?;
    let sum = copy_summed(content.take(size), &mut *target)?;
    target.write_all(&[0; BLOCK][..padding(size)])?;
    Ok(sum)
}

fn header(name: &str, size: u64) -> io::Result<Header> {
    let mut header = plain_header(EntryType::Regular, 0o644, size);
    header.set_path(name)?;
    header.set_cksum();
    Ok(header)
}

fn padding(size: u64) -> usize {
    (BLOCK - (size % BLOCK as u64) as usize) % BLOCK
}

/// As `sha256sum --check` reads it.
fn checksum_line(sum: &str) -> String {
    format!("{sum}  {INDEX}\n")
}

pub struct Reader(BufReader<Box<dyn Read + Send>>);

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(BufReader::new(decompressed(File::open(path)?)?)))
    }

    /// Comes first, and is not yet checked: a newer format may lay out the rest in another way.
    pub fn index(&mut self) -> Result<Vec<u8>> {
        self.small(INDEX)
    }

    /// Checks the index, then writes each object into `folder` under its checksum.
    pub fn objects(mut self, index: &[u8], folder: &Path) -> Result<()> {
        if self.small(INDEX_SUM)? != checksum_line(&sum(index)).as_bytes() {
            return Err(altered(format!("{INDEX} does not match its checksum")));
        }
        while let Some((name, size)) = self.next()? {
            let Some(expected) = name.strip_prefix(OBJECTS).filter(|name| is_sum(name)) else {
                return Err(stray(&name));
            };
            if self.content(size, File::create(folder.join(expected))?)? != expected {
                return Err(altered(format!("{name} does not match its checksum")));
            }
        }
        if self.next()?.is_some() || !self.0.fill_buf()?.is_empty() {
            return Err(altered("more follows its end"));
        }
        Ok(())
    }

    fn small(&mut self, expected: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.next()? {
            Some((name, size)) if name == expected && size <= LARGEST_INDEX => {
                self.content(size, &mut bytes)?
            }
            Some((name, _)) => return Err(stray(&name)),
            None => return Err(altered(format!("it lacks {expected}"))),
        };
        Ok(bytes)
    }

    /// The next member's name and size. `None` is a block of zeros, two of which end a tar.
    fn next(&mut self) -> Result<Option<(String, u64)>> {
        let mut block = [0; BLOCK];
        self.fill(&mut block)?;
        if block == [0; BLOCK] {
            return Ok(None);
        }
        let found = Header::from_byte_slice(&block);
        let name = String::from_utf8_lossy(&found.path_bytes()).into_owned();
        let is_ours = |size: &u64| header(&name, *size).is_ok_and(|ours| *ours.as_bytes() == block);
        match found.entry_size().ok().filter(is_ours) {
            Some(size) => Ok(Some((name, size))),
            None => Err(stray(&name)),
        }
    }

    fn content(&mut self, size: u64, target: impl Write) -> Result<String> {
        let mut content = (&mut self.0).take(size);
        let sum = copy_summed(&mut content, target)?;
        if content.limit() > 0 {
            return Err(cut());
        }
        let mut block = [0; BLOCK];
        self.fill(&mut block[..padding(size)])?;
        if block == [0; BLOCK] { Ok(sum) } else { Err(altered("its padding is not blank")) }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.0.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => cut(),
            _ => error.into(),
        })
    }
}

const AGAIN: &str = "copy it again, or make it again with `veridiff bundle`";

fn cut() -> Problem {
    Problem::new("it is cut short").help(AGAIN)
}

fn stray(name: &str) -> Problem {
    altered(format!("its member {name:?} is not as `veridiff bundle` writes one"))
}

pub fn altered(how: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it was altered or damaged: {how}")).help(AGAIN)
}
