//! What a pod receives before its guest starts: the guest itself, and the read-only mounts.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::timeout;

use crate::error::{Context, Problem, Result, blocking};
use crate::guest::layer;
use crate::manifest::Mount;
use crate::sandbox::{Cache, Memo, Scratch, key, kit, paths, patience};

pub struct Payload {
    /// Where the sandbox sees it.
    pub path: String,
    pub is_file: bool,
    pub size: u64,
    archive: PathBuf,
}

/// Packs each folder once in a run, and keeps it on disk, not in memory.
pub struct Payloads {
    cache: Cache,
    packed: Memo<Arc<Scratch>>,
}

impl Payloads {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), packed: Memo::default() }
    }

    pub async fn of(&self, mounts: &[Mount]) -> Result<Vec<Payload>> {
        let mut payloads = vec![self.pack(&kit::folder(&self.cache).await?, paths::GUEST).await?];
        for mount in mounts {
            payloads.push(self.pack(&mount.host, &mount.path).await?);
        }
        Ok(payloads)
    }

    async fn pack(&self, host: &Path, path: &str) -> Result<Payload> {
        let is_file = !host.is_dir();
        let build = async {
            let (scratch, host) = (self.cache.scratch()?, host.to_path_buf());
            blocking(move || {
                let file = BufWriter::new(File::create(scratch.path().join("tar.gz"))?);
                let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::new(2)));
                layer::append_tree(&mut archive, &host, Path::new(if is_file { "file" } else { "" }))?;
                archive.into_inner()?.finish()?.into_inner()?;
                Ok(Arc::new(scratch))
            })
            .await
        };
        let packed =
            self.packed.get(key(&host), build).await.context(|| format!("cannot pack {}", host.display()))?;
        let archive = packed.path().join("tar.gz");
        Ok(Payload { path: path.into(), is_file, size: archive.metadata()?.len(), archive })
    }
}

impl Payload {
    /// Waits for the relay's answer, because `head` may read past the bytes that it was told to.
    pub async fn send(&self, stream: &mut DuplexStream) -> Result<()> {
        let (answers, mut input) = tokio::io::split(stream);
        let upload = async {
            let mut file = BufReader::with_capacity(32 * 1024, tokio::fs::File::open(&self.archive).await?);
            while let chunk @ [_, ..] = file.fill_buf().await? {
                let length = chunk.len();
                timeout(patience(), input.write_all(chunk)).await??;
                file.consume(length);
            }
            tokio::time::sleep(patience()).await;
            std::io::Result::Ok(())
        };
        let (mut answers, mut answer) = (BufReader::new(answers.take(400)), Vec::new());
        tokio::select! {
            biased;
            _ = answers.read_until(b'\n', &mut answer) => {}
            _ = upload => {}
        }
        match String::from_utf8_lossy(&answer).trim() {
            "unpacked" => Ok(()),
            "" => Err(Problem::new(format!("the stream broke while {} was sent", self.path)).passing()),
            said => Err(Problem::new(format!("cannot unpack {}: {said}", self.path)).passing()),
        }
    }
}
