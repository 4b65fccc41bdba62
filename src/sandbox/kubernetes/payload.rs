//! What a pod receives before its guest starts: the guest itself, and the read-only mounts.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::timeout;

use crate::cache::{Cache, Memo, Scratch, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::layer;
use crate::manifest::Mount;
use crate::sandbox::{kit, paths, patience};

const ARCHIVE: &str = "tar.gz";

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
        // The kit's folder is named by its content, so its archive can outlast the run. A mount's cannot.
        let kit = kit::folder(&self.cache).await?;
        let packed = self.cache.entry("packed-guest", &key(&kit), |entry| pack(kit.clone(), entry)).await?;
        let mut payloads = vec![Payload::new(&kit, paths::GUEST, &packed)?];
        for Mount { host, path } in mounts {
            let build = async {
                let scratch = self.cache.scratch()?;
                pack(host.clone(), scratch.path().into()).await?;
                Ok(Arc::new(scratch))
            };
            payloads.push(Payload::new(host, path, self.packed.get(key(host), build).await?.path())?);
        }
        Ok(payloads)
    }
}

async fn pack(host: PathBuf, folder: PathBuf) -> Result<()> {
    // Packed once and sent many times, which pays for a good ratio unless the compressor is unoptimised.
    let level = if cfg!(debug_assertions) { Compression::fast() } else { Compression::default() };
    let doing = format!("cannot pack {}", host.display());
    let packed = blocking(move || {
        let file = BufWriter::new(File::create(folder.join(ARCHIVE))?);
        let mut archive = tar::Builder::new(GzEncoder::new(file, level));
        layer::append_tree(&mut archive, &host, Path::new(if host.is_dir() { "" } else { "file" }))?;
        archive.into_inner()?.finish()?.into_inner()?;
        Ok(())
    });
    packed.await.context(|| doing)
}

impl Payload {
    fn new(host: &Path, path: &str, packed: &Path) -> Result<Self> {
        let archive = packed.join(ARCHIVE);
        Ok(Self { path: path.into(), is_file: !host.is_dir(), size: archive.metadata()?.len(), archive })
    }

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
            "" => Err(Problem::new(format!("the stream broke while {} was sent", self.path)).transient()),
            said => Err(Problem::new(format!("cannot unpack {}: {said}", self.path)).transient()),
        }
    }
}
