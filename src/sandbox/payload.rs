//! What a sandbox that cannot see the host's files is sent before its guest starts: the guest itself, and
//! the read-only mounts.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};

use crate::cache::{Cache, Memo, Scratch, key};
use crate::error::{Context, Result, blocking};
use crate::guest::layer;
use crate::guest::protocol::Owner;
use crate::manifest::{Mount, Platform};
use crate::sandbox::{kit, paths};

const ARCHIVE: &str = "tar.gz";
const FILE: &str = "file";

pub struct Payload {
    /// Where the sandbox sees it.
    pub path: String,
    is_file: bool,
    pub size: u64,
    pub owner: Owner,
    pub archive: PathBuf,
    /// The folder that every name in the archive starts with, if any.
    pub prefix: &'static str,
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

    /// The guest and these mounts, all of them root's.
    pub async fn of(&self, mounts: &[Mount], platform: Option<Platform>) -> Result<Vec<Payload>> {
        let mut payloads = vec![self.guest(&kit::folder(&self.cache, platform).await?).await?];
        for mount in mounts {
            payloads.push(self.mount(mount, Owner::ROOT, "").await?);
        }
        Ok(payloads)
    }

    /// The kit's folder is named by its content, so its archive can outlast the run. A mount's cannot.
    pub async fn guest(&self, kit: &Path) -> Result<Payload> {
        let fill = |entry| pack(kit.into(), entry, Owner::ROOT, "");
        Payload::new(
            kit,
            paths::GUEST,
            &self.cache.entry("packed-guest", &key(&kit), fill).await?,
            Owner::ROOT,
        )
    }

    pub async fn mount(
        &self,
        Mount { host, path }: &Mount,
        owner: Owner,
        prefix: &'static str,
    ) -> Result<Payload> {
        let build = async {
            let scratch = self.cache.scratch()?;
            pack(host.clone(), scratch.path().into(), owner, prefix).await?;
            Ok(Arc::new(scratch))
        };
        let packed = self.packed.get(key(&(host, owner, prefix)), build).await?;
        Ok(Payload { prefix, ..Payload::new(host, path, packed.path(), owner)? })
    }
}

async fn pack(host: PathBuf, folder: PathBuf, owner: Owner, prefix: &'static str) -> Result<()> {
    // Packed once and sent many times, which pays for a good ratio unless the compressor is unoptimised.
    let level = if cfg!(debug_assertions) { Compression::fast() } else { Compression::default() };
    let doing = format!("cannot pack {}", host.display());
    let packed = blocking(move || {
        let file = BufWriter::new(File::create(folder.join(ARCHIVE))?);
        let mut archive = tar::Builder::new(GzEncoder::new(file, level));
        let name = if host.is_dir() { prefix.into() } else { Path::new(prefix).join(FILE) };
        layer::append_tree_as(&mut archive, &host, &name, Some(owner))?;
        archive.into_inner()?.finish()?.into_inner()?;
        Ok(())
    });
    packed.await.context(|| doing)
}

impl Payload {
    fn new(host: &Path, path: &str, packed: &Path, owner: Owner) -> Result<Self> {
        let archive = packed.join(ARCHIVE);
        Ok(Self {
            path: path.into(),
            is_file: !host.is_dir(),
            size: archive.metadata()?.len(),
            owner,
            archive,
            prefix: "",
        })
    }

    /// Where the sandbox has the volume that it is unpacked into. A volume is a folder, so a single
    /// file is shown through a link, whose target comes second.
    pub fn place(&self, index: usize) -> (String, Option<String>) {
        let folder = format!("/veridiff/files/{index}");
        if self.is_file {
            (folder.clone(), Some(format!("{folder}/{FILE}")))
        } else {
            (self.path.clone(), None)
        }
    }
}
