//! Images without a daemon. Whatever its source, an image becomes a [`Stored`] configuration and
//! plain layers in the cache. Its digest is that of the configuration: Docker's image id.

pub mod build;
mod credentials;
pub mod daemon;
mod dockerfile;
mod endpoint;
pub mod imported;
mod layer;
mod platform;
pub mod recipes;
mod registry;
mod stack;
mod start;
mod stored;
pub mod stream;
mod tarball;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bollard::Docker;
use oci_client::Reference;

pub use self::credentials::credentials;
pub use self::dockerfile::Dockerfile;
use self::layer::apply_layer;
pub use self::platform::platform;
pub use self::start::Start;
pub use self::stored::Stored;
pub use self::tarball::read_tarball;
use crate::cache::{Cache, Room, Scratch, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::layer::make_whiteout;
use crate::manifest::ImageSource;

const ROOT: &str = "rootfs";
/// A mount's options, which name every folder, must fit in one page.
const MOST_STACKED: usize = 128;

pub struct Unpacked {
    pub digest: String,
    pub architecture: String,
    /// The lower folders of an overlay, topmost first.
    pub folders: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
}

/// A file that `docker load` accepts, and tags as [`Stored::tag`]. It is removed on drop.
pub struct Archive {
    pub path: PathBuf,
    _folder: Scratch,
    _room: Room,
}

/// The image as folders, with every file owned by the current user. Images that start with the same layers
/// share those folders.
pub async fn unpack(cache: &Cache, source: &ImageSource) -> Result<Unpacked> {
    let image = fetch(cache, source).await?;
    let folders = stacked(cache, &image).await;
    let folders = folders.context(|| format!("cannot unpack the image {}", describe(source)))?;
    Ok(Unpacked { digest: image.digest, architecture: image.architecture, folders, env: image.env })
}

async fn stacked(cache: &Cache, image: &Stored) -> Result<Vec<PathBuf>> {
    let lay = |layers: Vec<PathBuf>, lowers: Vec<PathBuf>| {
        |entry: PathBuf| {
            blocking(move || {
                let root = entry.join(ROOT);
                fs::create_dir(&root)?;
                layers.iter().try_for_each(|it| apply_layer(BufReader::new(File::open(it)?), &root, &lowers))
            })
        }
    };
    let (layers, shared) = (image.layers(), cache.clone());
    // A cache that lies on a container's own overlay can hold no mark of a deleted file.
    let can_stack = move || Ok(make_whiteout(&shared.scratch()?.path().join("mark")).is_ok());
    if !(1..=MOST_STACKED).contains(&layers.len()) || !blocking(can_stack).await? {
        let flat = cache.entry_of_size("rootfs", image.hex(), image.size(), lay(layers, Vec::new()));
        return Ok(vec![flat.await?.join(ROOT)]);
    }
    let mut folders = Vec::new();
    for (height, layer) in layers.into_iter().enumerate() {
        let (name, bytes) = (key(&&image.layer_sums()[..=height]), tokio::fs::metadata(&layer).await?.len());
        let build = lay(vec![layer], folders.clone());
        folders.insert(0, cache.entry_of_size("image-files", &name, bytes, build).await?.join(ROOT));
    }
    Ok(folders)
}

pub async fn archive(cache: &Cache, source: &ImageSource) -> Result<Archive> {
    let image = fetch(cache, source).await?;
    let (room, folder) = (cache.reserve(image.size()).await, cache.scratch()?);
    let path = folder.path().join("image.tar");
    let file = path.clone();
    blocking(move || image.save(&image.tag(), File::create(file)?)).await?;
    Ok(Archive { path, _folder: folder, _room: room })
}

/// The image, if it can be had with no daemon and no registry.
pub async fn local(cache: &Cache, source: &ImageSource) -> Result<Option<Stored>> {
    match source {
        ImageSource::Host => Err(Problem::new("`image: host` is this machine's own files, not an image")),
        ImageSource::Tarball(path) => Origin::Tarball(path.clone()).remembered(cache).await.map(Some),
        ImageSource::Built(_) => Err(Problem::new(format!("{} has not been built", describe(source)))),
        ImageSource::Named(name) if stored::hex_of(name).is_ok() => Ok(Stored::find(cache, name).await),
        ImageSource::Named(name) => imported::find(cache, name).await,
    }
}

/// A name is looked for among the imported images, then in a Docker daemon, then in its registry.
pub async fn fetch(cache: &Cache, source: &ImageSource) -> Result<Stored> {
    if let Some(image) = local(cache, source).await? {
        return Ok(image);
    }
    let name = describe(source);
    if let Some((docker, id)) = daemon::find(&name).await {
        return Origin::Daemon(docker, id).remembered(cache).await;
    }
    Origin::Registry(pullable(&name)?).remembered(cache).await
}

/// Asks the registry afresh, in case the tag has moved.
pub async fn pull(cache: &Cache, name: &str) -> Result<Stored> {
    registry::pull(cache, &pullable(name)?).await
}

/// The source that gives the image of an earlier run: its digest while a copy is at hand. Otherwise
/// `source`, which may have changed since, so the caller still compares digests.
pub async fn pinned(cache: &Cache, source: &ImageSource, digest: &str) -> ImageSource {
    let at_hand = stored::hex_of(digest).is_ok()
        && *source != ImageSource::Host
        && (Stored::find(cache, digest).await.is_some() || daemon::find(digest).await.is_some());
    if at_hand { ImageSource::Named(digest.into()) } else { source.clone() }
}

/// Refuses the names that no registry should be asked for.
pub fn pullable(name: &str) -> Result<Reference> {
    if stored::hex_of(name).is_ok() {
        return Err(Problem::new(format!("the image {name} is not on this machine"))
            .help("import it with `veridiff image import FILE`"));
    }
    // Whoever registered that name on a public registry is not us.
    if name.starts_with(recipes::NAMESPACE) {
        let build = recipes::behind(name).map(|recipe| format!("run `veridiff image build {}`", recipe.name));
        let build = build.unwrap_or("build it".into());
        return Err(Problem::new(format!("the image {name} has not been built on this machine"))
            .help(format!("{build}, or bring it in with `veridiff image import FILE`")));
    }
    reference(name)
}

fn reference(name: &str) -> Result<Reference> {
    name.parse::<Reference>().context(|| format!("`{name}` is not an image name"))
}

pub fn describe(source: &ImageSource) -> String {
    match source {
        ImageSource::Host => "host".into(),
        ImageSource::Tarball(path) => path.display().to_string(),
        ImageSource::Named(name) => name.clone(),
        ImageSource::Built(build) => build.dockerfile.display().to_string(),
    }
}

enum Origin {
    Tarball(PathBuf),
    Daemon(Docker, String),
    Registry(Reference),
}

impl Origin {
    /// Reads the origin only if the cache does not know yet which image it holds.
    async fn remembered(&self, cache: &Cache) -> Result<Stored> {
        let learn = |folder: PathBuf| async move {
            Ok(tokio::fs::write(folder.join("digest"), self.read(cache).await?.digest).await?)
        };
        let note = cache.entry("image-origin", &self.stamp()?, learn).await?.join("digest");
        if let Some(image) = Stored::find(cache, &tokio::fs::read_to_string(note).await?).await {
            return Ok(image);
        }
        self.read(cache).await
    }

    fn stamp(&self) -> Result<String> {
        Ok(match self {
            Self::Tarball(path) => key(&file_stamp(path).context(|| "cannot read the image")?),
            Self::Daemon(_, id) => key(&("daemon", id)),
            Self::Registry(reference) => key(&("registry", reference.whole())),
        })
    }

    async fn read(&self, cache: &Cache) -> Result<Stored> {
        match self {
            Self::Tarball(path) => tarball::read_only_image(cache, path).await,
            Self::Daemon(docker, id) => daemon::copy(cache, docker, id).await,
            Self::Registry(reference) => registry::pull(cache, reference).await,
        }
    }
}

/// Changes whenever the file's content may have, without reading it.
pub fn file_stamp(path: &Path) -> Result<impl serde::Serialize> {
    let file = fs::metadata(path).context(|| path.display())?;
    Ok((file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()))
}
