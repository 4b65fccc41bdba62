//! An image in the cache: a folder of its configuration and its layers, uncompressed. Images share a
//! layer through hard links, so trimming one entry never spoils another.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::stream::{append_bytes, append_file, copy_summed, decompressed, is_sum, sum};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};

const CONFIG: &str = "config.json";
pub(super) const LAYER: &str = "layer.tar";
/// About how many times larger a compressed layer becomes.
pub(super) const EXPANSION: u64 = 3;

#[derive(Debug, Clone)]
pub struct Stored {
    pub digest: String,
    /// Empty if it declares none.
    pub architecture: String,
    pub env: BTreeMap<String, String>,
    folder: PathBuf,
    layer_sums: Vec<String>,
}

#[derive(Deserialize)]
struct Config {
    architecture: Option<String>,
    rootfs: Rootfs,
    config: Option<Settings>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

impl Stored {
    pub async fn find(cache: &Cache, digest: &str) -> Option<Self> {
        let hex = hex_of(digest).ok()?;
        let folder = cache.existing("image", hex).await.ok()??;
        blocking(move || Self::open(folder)).await.ok()
    }

    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        let bytes = fs::read(folder.join(CONFIG))?;
        let config = parse(&bytes)?;
        let variables = config.config.and_then(|settings| settings.env).unwrap_or_default();
        let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
        Ok(Self {
            digest: format!("sha256:{}", sum(&bytes)),
            architecture: config.architecture.unwrap_or_default(),
            env: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            layer_sums: Self::layers_named_by(&bytes)?,
            folder,
        })
    }

    /// Adds an image to the cache. The caller has checked each layer against the configuration.
    pub async fn add(cache: &Cache, config: &[u8], layers: &[PathBuf]) -> Result<Self> {
        let (key, config, layers) = (sum(config), config.to_vec(), layers.to_vec());
        let build = |folder: PathBuf| blocking(move || link_into(&folder, &config, &layers));
        // Its layers are in the cache already.
        let folder = cache.entry_of_size("image", &key, 0, build).await?;
        blocking(move || Self::open(folder)).await
    }

    pub(super) fn link_into(&self, folder: &Path) -> Result<()> {
        link_into(folder, &self.config()?, &self.layers())
    }

    pub fn hex(&self) -> &str {
        self.digest.trim_start_matches("sha256:")
    }

    /// Its name in a daemon. A daemon that keeps its images in containerd does not know the digest.
    pub fn tag(&self) -> String {
        format!("veridiff-image:{}", self.hex())
    }

    /// `name` as `docker load` takes it: with a tag, and never a digest.
    pub fn tag_for(&self, name: &str) -> String {
        if name.contains("sha256:") {
            self.tag()
        } else if name.rsplit('/').next().is_some_and(|last| last.contains(':')) {
            name.into()
        } else {
            format!("{name}:latest")
        }
    }

    pub fn config(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.folder.join(CONFIG))?)
    }

    /// The SHA-256 of each layer, lowest first.
    pub fn layer_sums(&self) -> &[String] {
        &self.layer_sums
    }

    pub fn layers(&self) -> Vec<PathBuf> {
        self.layer_sums.iter().map(|sum| self.folder.join(layer_name(sum))).collect()
    }

    pub fn size(&self) -> u64 {
        self.layers().iter().filter_map(|layer| fs::metadata(layer).ok()).map(|layer| layer.len()).sum()
    }

    /// Writes it as `docker save` would, the same bytes each time.
    pub fn save(&self, tag: &str, target: impl Write) -> Result<()> {
        let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, target));
        let config = format!("{}.json", self.hex());
        let layers: Vec<String> = self.layer_sums.iter().map(|sum| layer_name(sum)).collect();
        let manifest = json!([{ "Config": config, "RepoTags": [tag], "Layers": layers }]);
        append_bytes(&mut tar, "manifest.json", manifest.to_string().as_bytes())?;
        append_bytes(&mut tar, &config, &self.config()?)?;
        for layer in layers.iter().collect::<BTreeSet<_>>() {
            append_file(&mut tar, layer, &self.folder.join(layer))?;
        }
        Ok(tar.into_inner()?.flush()?)
    }

    /// The SHA-256 of each layer that a configuration names.
    pub fn layers_named_by(config: &[u8]) -> Result<Vec<String>> {
        let digests = parse(config)?.rootfs.diff_ids;
        digests.iter().flatten().map(|digest| hex_of(digest).map(String::from)).collect()
    }
}

fn parse(config: &[u8]) -> Result<Config> {
    serde_json::from_slice(config).context(|| "its configuration is not that of a container image")
}

fn layer_name(sum: &str) -> String {
    format!("{sum}.tar")
}

fn link_into(folder: &Path, config: &[u8], layers: &[PathBuf]) -> Result<()> {
    fs::write(folder.join(CONFIG), config)?;
    for (sum, layer) in Stored::layers_named_by(config)?.iter().zip(layers).collect::<BTreeMap<_, _>>() {
        fs::hard_link(layer, folder.join(layer_name(sum))).context(|| layer.display())?;
    }
    Ok(())
}

/// A digest becomes a file name, so nothing but hex may pass.
pub(super) fn hex_of(digest: &str) -> Result<&str> {
    let hex = digest.strip_prefix("sha256:").filter(|hex| is_sum(hex));
    hex.ok_or_else(|| Problem::new(format!("`{digest}` is not a SHA-256 digest")))
}

/// Decompresses a layer into a cache entry's folder.
pub(super) fn write_layer(source: impl Read + Send, folder: &Path, expected: &str) -> Result<()> {
    let found = copy_summed(decompressed(source)?, File::create(folder.join(LAYER))?)?;
    if found != expected {
        return Err(Problem::new(format!("the layer sha256:{expected} does not match its checksum")));
    }
    Ok(())
}
