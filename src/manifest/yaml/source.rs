//! The text that is being parsed. A large one is let go of and read again in pieces, so that it and its
//! tree are never in memory together.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

const LARGE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Text(&'a str),
    File(&'a File),
}

/// The file, if `text` is large and is just what it holds.
pub fn saved(path: &Path, text: &str) -> Option<File> {
    let fits = text.len() > LARGE && path.metadata().is_ok_and(|it| it.len() == text.len() as u64);
    let file = fits.then(|| File::open(path).ok()).flatten()?;
    let mut piece = vec![0; LARGE];
    let is_same =
        |part: &[u8]| (&file).read_exact(&mut piece[..part.len()]).is_ok() && piece.starts_with(part);
    text.as_bytes().chunks(LARGE).all(is_same).then_some(file)
}

impl<'a> Source<'a> {
    pub fn read_at(self, buffer: &mut [u8], offset: usize) -> io::Result<usize> {
        match self {
            Self::Text(text) => Read::read(&mut &text.as_bytes()[offset..], buffer),
            Self::File(file) => file.read_at(buffer, offset as u64),
        }
    }

    /// To explain a mistake.
    pub fn whole(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::File(mut file) => {
                io::Seek::rewind(&mut file).and_then(|()| io::read_to_string(file)).unwrap_or_default().into()
            }
        }
    }
}
