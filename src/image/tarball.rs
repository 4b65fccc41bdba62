//! Reads an image file: `docker save`, an OCI layout, or a plain root filesystem, perhaps compressed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::{Component, Path, PathBuf};

use oci_client::manifest::{OciImageIndex, OciManifest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tar::EntryType;

use super::platform;
use super::stored::{EXPANSION, LAYER, Stored, hex_of, write_layer};
use super::stream::{copy_summed, decompressed, is_compressed, is_sum, sum};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};

const LARGEST_JSON: u64 = 16 << 20;
const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Adds every image of the file to the cache, and gives each with the names that it was saved under.
pub async fn read_tarball(cache: &Cache, path: &Path) -> Result<Vec<(Stored, Vec<String>)>> {
    read(cache, path).await.context(|| format!("cannot read the image {}", path.display()))
}

pub(super) async fn read_only_image(cache: &Cache, path: &Path) -> Result<Stored> {
    let mut images = read_tarball(cache, path).await?;
    images.dedup_by(|(one, _), (other, _)| one.digest == other.digest);
    if images.len() != 1 {
        return Err(Problem::new(format!("{} holds {} images, not one", path.display(), images.len()))
            .help("run `veridiff image import` on it, and name the one to use"));
    }
    Ok(images.remove(0).0)
}

async fn read(cache: &Cache, path: &Path) -> Result<Vec<(Stored, Vec<String>)>> {
    let found = tokio::fs::metadata(path).await?;
    if found.is_dir() {
        return Err(Problem::new("it is a folder").help("pack it first: tar -C FOLDER -cf image.tar ."));
    }
    let is_packed = is_compressed(File::open(path)?)?;
    // No more than is sure to be needed, since the cache may hold some of its layers already.
    let _room = cache.reserve(if is_packed { found.len() } else { 0 }).await;
    let scratch = cache.scratch()?;
    let (path, spare) = (path.to_owned(), scratch.path().join("image.tar"));
    let (tar, listed) = blocking(move || {
        let members = Members::index(if is_packed { seekable(&path, spare)? } else { path })?;
        let listed = members.images()?;
        Ok((members.tar, listed))
    })
    .await?;

    let mut images = Vec::new();
    for Listed { config, layers, names } in listed {
        let sums = Stored::layers_named_by(&config)?;
        if sums.len() != layers.len() {
            return Err(Problem::new("its manifest and its configuration list different layers"));
        }
        let mut files = Vec::new();
        for (sum, span) in sums.into_iter().zip(layers) {
            let (source, expected) = (span.open(&tar)?, sum.clone());
            let build = |folder: PathBuf| blocking(move || write_layer(source, &folder, &expected));
            let bytes = span.size * if is_compressed(span.open(&tar)?)? { EXPANSION } else { 1 };
            files.push(cache.entry_of_size("image-layer", &sum, bytes, build).await?.join(LAYER));
        }
        images.push((Stored::add(cache, &config, &files).await?, names));
    }
    Ok(images)
}

/// A manifest may come after the layers that it lists, so one pass is not enough.
fn seekable(path: &Path, spare: PathBuf) -> Result<PathBuf> {
    io::copy(&mut decompressed(File::open(path)?)?, &mut File::create(&spare)?)
        .context(|| "it cannot be decompressed")?;
    Ok(spare)
}

struct Listed {
    config: Vec<u8>,
    layers: Vec<Span>,
    names: Vec<String>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    size: u64,
}

impl Span {
    fn open(self, tar: &Path) -> io::Result<Take<File>> {
        let mut file = File::open(tar)?;
        file.seek(SeekFrom::Start(self.start))?;
        Ok(file.take(self.size))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Option<Vec<String>>,
    repo_tags: Option<Vec<String>>,
}

/// Where the files near the top of a tar are.
struct Members {
    tar: PathBuf,
    files: HashMap<PathBuf, Span>,
    /// `docker save` stores a repeated layer as a link.
    links: HashMap<PathBuf, PathBuf>,
}

impl Members {
    fn index(tar: PathBuf) -> Result<Self> {
        let file = File::open(&tar)?;
        let (length, mut end) = (file.metadata()?.len(), 0);
        let mut members = Self { tar, files: HashMap::new(), links: HashMap::new() };
        let mut archive = tar::Archive::new(file);
        for entry in archive.entries_with_seek()? {
            let entry = entry.map_err(|_| if end == 0 { not_a_tar() } else { damaged() })?;
            let span = Span { start: entry.raw_file_position(), size: entry.header().entry_size()? };
            end = span.start.saturating_add(span.size);
            let name = tidy(&entry.path()?);
            if name.components().count() > 3 {
                continue;
            }
            match (entry.header().entry_type(), entry.link_name()?) {
                (EntryType::Symlink, Some(target)) => {
                    members.links.insert(name.clone(), tidy(&name.join("..").join(target)));
                }
                (EntryType::Link, Some(target)) => drop(members.links.insert(name, tidy(&target))),
                _ => drop(members.files.insert(name, Span { size: entry.size(), ..span })),
            }
        }
        if end == 0 {
            return Err(not_a_tar());
        }
        // A whole tar has blocks of zeros after its last file.
        if end >= length || end.next_multiple_of(512) >= length {
            return Err(damaged());
        }
        Ok(members)
    }

    fn has(&self, name: &str) -> bool {
        self.span(name).is_ok()
    }

    fn span(&self, name: &str) -> Result<Span> {
        let path = tidy(Path::new(name));
        let span = self.files.get(self.links.get(&path).unwrap_or(&path));
        span.copied().ok_or_else(|| Problem::new(format!("it lacks {name}")))
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let span = self.span(name)?;
        if span.size > LARGEST_JSON {
            return Err(Problem::new(format!("{name} is too large to describe an image")));
        }
        let mut bytes = Vec::new();
        span.open(&self.tar)?.read_to_end(&mut bytes)?;
        // Both formats name a configuration after its checksum.
        let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        if is_sum(&stem) && stem != sum(&bytes) {
            return Err(Problem::new(format!("{name} does not match its checksum")));
        }
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.bytes(name)?).context(|| name)
    }

    fn images(&self) -> Result<Vec<Listed>> {
        let is_rootfs = ["bin", "usr", "etc"]
            .iter()
            .any(|top| self.files.keys().chain(self.links.keys()).any(|name| name.starts_with(top)));
        if self.has("manifest.json") && !is_rootfs {
            self.json::<Vec<Saved>>("manifest.json")?.into_iter().map(|saved| self.saved(saved)).collect()
        } else if self.has("oci-layout") && !is_rootfs {
            self.layout()
        } else if is_rootfs {
            Ok(vec![self.rootfs()?])
        } else {
            Err(Problem::new("it holds neither an image's manifest nor a root filesystem's bin, usr or etc")
                .help("make it with `docker save`, `docker export` or `tar -C ROOT -cf image.tar .`"))
        }
    }

    fn saved(&self, saved: Saved) -> Result<Listed> {
        Ok(Listed {
            config: self.bytes(&saved.config)?,
            layers: saved.layers.iter().flatten().map(|layer| self.span(layer)).collect::<Result<_>>()?,
            names: saved.repo_tags.unwrap_or_default(),
        })
    }

    fn layout(&self) -> Result<Vec<Listed>> {
        let index: OciImageIndex = self.json("index.json")?;
        let ours = platform::pick(&index.manifests);
        let mut images = Vec::new();
        for entry in &index.manifests {
            let is_ours = entry.platform.is_none()
                || platform::pick(std::slice::from_ref(entry)).is_some()
                || (ours.is_none() && index.manifests.len() == 1);
            if is_ours {
                let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
                let name = keys.iter().find_map(|key| entry.annotations.as_ref()?.get(*key));
                // The second key may hold a bare tag.
                let names = name.filter(|name| name.contains([':', '/'])).into_iter().cloned().collect();
                images.push(self.manifest(&entry.digest, names)?);
            }
        }
        if images.is_empty() { Err(no_platform()) } else { Ok(images) }
    }

    /// A checksum cannot name itself, so nested indexes come to an end.
    fn manifest(&self, digest: &str, names: Vec<String>) -> Result<Listed> {
        let blob = |digest: &str| hex_of(digest).map(|hex| format!("blobs/sha256/{hex}"));
        match self.json(&blob(digest)?)? {
            OciManifest::ImageIndex(index) => {
                self.manifest(&platform::pick(&index.manifests).ok_or_else(no_platform)?, names)
            }
            OciManifest::Image(image) => Ok(Listed {
                config: self.bytes(&blob(&image.config.digest)?)?,
                layers: image
                    .layers
                    .iter()
                    .map(|layer| self.span(&blob(&layer.digest)?))
                    .collect::<Result<_>>()?,
                names,
            }),
        }
    }

    /// The whole file is the one layer, so the same file gives the same digest everywhere.
    fn rootfs(&self) -> Result<Listed> {
        let whole = Span { start: 0, size: fs::metadata(&self.tar)?.len() };
        let sum = copy_summed(whole.open(&self.tar)?, io::sink())?;
        let config = json!({
            "architecture": oci_client::config::Architecture::default().to_string(),
            "os": "linux",
            "created": "2000-01-01T00:00:00Z",
            "config": { "Env": [DEFAULT_PATH] },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{sum}")] },
        });
        Ok(Listed { config: config.to_string().into_bytes(), layers: vec![whole], names: Vec::new() })
    }
}

fn not_a_tar() -> Problem {
    Problem::new("it is not a tar archive, plain or compressed with gzip or zstd")
        .help("make one with `docker save` or `docker export`")
}

fn damaged() -> Problem {
    Problem::new("it is cut short or damaged").help("copy or save it again")
}

fn no_platform() -> Problem {
    Problem::new(format!("it holds no image for Linux on {}", std::env::consts::ARCH))
}

/// A member's name without `.` and `..`. It is only a key: nothing is written there.
fn tidy(name: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => tidy.push(part),
            Component::ParentDir => drop(tidy.pop()),
            _ => {}
        }
    }
    tidy
}
