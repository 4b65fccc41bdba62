//! Checks a bundle, unpacks it into the cache, and gives its plan.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::container::{INDEX, Reader, altered};
use super::index::{self, Index};
use super::listing::Unpacker;
use super::make::warn_of_loose_ends;
use crate::cache::{Cache, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Events;
use crate::guest::layer::contained;
use crate::image::stream::{decompressed, sum};
use crate::image::{Stored, file_stamp};
use crate::manifest::Plan;

const OBJECTS: &str = "objects";

/// Any tar counts, so that a damaged bundle is not reported as bad YAML.
pub fn is_bundle(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file()
        && File::open(path)
            .and_then(decompressed)
            .and_then(|file| file.take(512).read_to_end(&mut start))
            .is_ok()
        && (start.starts_with(format!("{INDEX}\0").as_bytes()) || start.get(257..262) == Some(b"ustar"))
}

pub async fn open(cache: &Cache, file: &Path, events: &Events) -> Result<Plan> {
    let plan = load(cache, file).await.context(|| format!("cannot run the bundle {}", file.display()))?;
    warn_of_loose_ends(&plan, events);
    Ok(plan)
}

/// Makes the plan of a bundle's earlier run usable again, though the cache was emptied or moved.
pub async fn restore(cache: &Cache, plan: &mut Plan) -> Result<()> {
    let Some(file) = plan.bundle.clone() else { return Ok(()) };
    let old = plan.folder.clone();
    if !tokio::fs::try_exists(&file).await.unwrap_or(false)
        && let Ok(index) = tokio::fs::read(old.join(INDEX)).await
    {
        return add_images(cache, &old, &Index::parse(&index)?).await;
    }
    let opening = || format!("cannot open the run's bundle {}", file.display());
    let root = load(cache, &file).await.context(opening)?.folder;
    if root.file_name() != old.file_name() {
        return Err(Problem::new(format!("{} is no longer the bundle that was run", file.display()))
            .help("put that bundle back, or start a new run"));
    }
    for path in index::paths(plan) {
        *path = root.join(path.strip_prefix(&old).context(opening)?);
    }
    index::settle(plan, &root);
    Ok(())
}

async fn load(cache: &Cache, file: &Path) -> Result<Plan> {
    let file = tokio::fs::canonicalize(file).await?;
    let path = file.clone();
    let (stamp, bytes, reader) = blocking(move || {
        let (stamp, mut reader) = (key(&file_stamp(&path)?), Reader::open(&path)?);
        Ok((stamp, reader.index()?, reader))
    })
    .await?;
    Index::refuse_newer(&bytes)?;
    // The index names all else by checksum, so its own stands for the whole bundle.
    let name = sum(&bytes);
    let build = |entry: PathBuf| {
        let root = entry.join(&name);
        blocking(move || unpack(reader, &bytes, &root))
    };
    let root = cache.entry("bundle", &stamp, build).await?.join(&name);

    let index = Index::parse(&tokio::fs::read(root.join(INDEX)).await?)?;
    add_images(cache, &root, &index).await?;
    blocking(move || placed(index, &root, file)).await
}

/// The plan, with its paths in the unpacked bundle at `root`.
fn placed(mut index: Index, root: &Path, file: PathBuf) -> Result<Plan> {
    for path in index::paths(&mut index.plan) {
        let place = contained(path).map(|inside| root.join(inside));
        // Equal to its canonical form, it passes through no link.
        let place = place.filter(|place| place.canonicalize().is_ok_and(|real| real == *place));
        *path = place.ok_or_else(|| altered(format!("{path:?} is not inside it")))?;
    }
    index::settle(&mut index.plan, root);
    Ok(Plan { bundle: Some(file), ..index.plan })
}

fn unpack(reader: Reader, bytes: &[u8], root: &Path) -> Result<()> {
    let objects = root.join(OBJECTS);
    fs::create_dir_all(&objects)?;
    reader.objects(bytes, &objects)?;
    let index = Index::parse(bytes)?;
    fs::write(root.join(INDEX), bytes)?;

    let mut unpacker = Unpacker::new(objects.clone());
    for listing in &index.folders {
        unpacker.unpack(listing, &root.join(listing))?;
    }
    let mut of_images = HashSet::new();
    for config in index.images.keys() {
        let config = unpacker.object(config)?;
        for layer in Stored::layers_named_by(&fs::read(&config)?)? {
            of_images.insert(unpacker.object(&layer)?);
        }
        of_images.insert(config);
    }
    for object in fs::read_dir(objects)? {
        let object = object?.path();
        if !of_images.contains(&object) {
            fs::remove_file(object)?;
        }
    }
    Ok(())
}

async fn add_images(cache: &Cache, root: &Path, index: &Index) -> Result<()> {
    let objects = root.join(OBJECTS);
    for config in index.images.keys() {
        let config = tokio::fs::read(objects.join(config)).await?;
        let layers: Vec<_> = Stored::layers_named_by(&config)?.iter().map(|sum| objects.join(sum)).collect();
        Stored::add(cache, &config, &layers).await?;
    }
    Ok(())
}
