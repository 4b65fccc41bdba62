//! Follows a file of a trial as it grows, and as each round puts a new one in its place.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::trial_folder::ROUND;

pub struct Tail {
    folder: PathBuf,
    name: &'static str,
    /// The file, and how much of it has been handed out.
    open: Option<(File, u64)>,
    /// The files so far, which move between the trial's folder and their round's.
    inodes: HashSet<u64>,
}

impl Tail {
    pub fn new(folder: PathBuf, name: &'static str) -> Self {
        Self { folder, name, open: None, inodes: HashSet::new() }
    }

    /// The whole lines that are new. With `to_the_end`, an unfinished one too.
    pub fn read(&mut self, to_the_end: bool) -> Vec<u8> {
        let mut news = Vec::new();
        for file in self.places().into_iter().filter_map(|path| File::open(path).ok()) {
            if file.metadata().is_ok_and(|it| it.is_file() && self.inodes.insert(it.ino())) {
                news.extend(self.read_open(true));
                self.open = Some((file, 0));
            }
        }
        news.extend(self.read_open(to_the_end));
        news
    }

    /// Round by round. The one that has no folder of its own lies in the trial's.
    fn places(&self) -> Vec<PathBuf> {
        let mut on_top = Some(self.folder.join(self.name));
        let aside = (1..).map(|round| self.folder.join(format!("{ROUND}{round}")).join(self.name));
        aside.map_while(|path| if path.exists() { Some(path) } else { on_top.take() }).collect()
    }

    fn read_open(&mut self, to_the_end: bool) -> Vec<u8> {
        let (Some((file, offset)), mut bytes) = (&mut self.open, Vec::new()) else { return Vec::new() };
        let _ = file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_to_end(&mut bytes));
        if !to_the_end {
            bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
        }
        *offset += bytes.len() as u64;
        if bytes.last().is_some_and(|last| *last != b'\n') {
            bytes.push(b'\n');
        }
        bytes
    }
}
