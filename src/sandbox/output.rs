//! Where the data of a guest's reply goes.

use std::io;
use std::path::Path;

use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::error::{Context, Result};
use crate::event;
use crate::guest::protocol::{CHUNK, Entry};
use crate::secrets::Secrets;

pub trait Sink: Send {
    fn take(&mut self, bytes: &[u8]) -> impl Future<Output = io::Result<()>> + Send;
}

impl Sink for io::Sink {
    async fn take(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Vec<u8> {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend_from_slice(bytes);
        Ok(())
    }
}

impl Sink for File {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await
    }
}

/// A command's output: as it was in memory, for parsing, and masked on disk as it arrives.
pub struct Log {
    raw: Vec<u8>,
    stored: usize,
    file: File,
    secrets: Secrets,
}

impl Log {
    pub async fn create(path: &Path, secrets: Secrets) -> Result<Self> {
        let file = File::create(path).await.context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { raw: Vec::new(), stored: 0, file, secrets })
    }

    async fn store(&mut self, end: usize) -> io::Result<()> {
        let start = std::mem::replace(&mut self.stored, end);
        let masked = self.secrets.mask(&self.raw[start..end]);
        event::report_output(&masked);
        self.file.write_all(&masked).await
    }

    /// `truncated` says that the middle was left out, which may have cut a secret in two.
    pub async fn finish(mut self, truncated: bool) -> io::Result<Vec<u8>> {
        self.store(self.raw.len()).await?;
        if truncated && self.secrets.longest() > 0 && self.file.metadata().await?.is_file() {
            self.file.rewind().await?;
            self.file.set_len(0).await?;
            self.file.write_all(&self.secrets.mask_shortened(&self.raw)).await?;
        }
        self.file.flush().await?;
        Ok(self.raw)
    }
}

impl Sink for Log {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.raw.extend_from_slice(bytes);
        self.store(self.stored + self.secrets.settled(&self.raw[self.stored..])).await
    }
}

/// Parses a stream of entries as it arrives.
pub struct Entries<'a> {
    found: &'a mut (dyn FnMut(Entry) -> io::Result<()> + Send),
    partial: Vec<u8>,
}

impl<'a> Entries<'a> {
    pub fn new(found: &'a mut (dyn FnMut(Entry) -> io::Result<()> + Send)) -> Self {
        Self { found, partial: Vec::new() }
    }
}

impl Sink for Entries<'_> {
    async fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        let malformed = || io::Error::other("the sandbox listed a path that is not its own");
        for piece in bytes.split_inclusive(|byte| *byte == 0) {
            self.partial.extend_from_slice(piece);
            if self.partial.pop_if(|byte| *byte == 0).is_some() {
                (self.found)(Entry::parse(&std::mem::take(&mut self.partial)).ok_or_else(malformed)?)?;
            } else if self.partial.len() > CHUNK {
                return Err(malformed());
            }
        }
        Ok(())
    }
}
