//! Images that the user gave a name with `image import`. Behind an air gap they cannot be fetched
//! again, so they are kept apart from the entries that the cache trims.

use std::fs;
use std::path::PathBuf;

use super::{Stored, reference};
use crate::cache::{Cache, key};
use crate::error::{Problem, Result, blocking};

fn store(cache: &Cache) -> PathBuf {
    cache.root().join("imported")
}

/// `shop`, `shop:latest` and their long form are one name.
fn folder(cache: &Cache, name: &str) -> Result<PathBuf> {
    Ok(store(cache).join(key(&reference(name)?.whole())))
}

pub fn keep(cache: &Cache, name: &str, image: &Stored) -> Result<()> {
    let (folder, scratch) = (folder(cache, name)?, cache.scratch()?);
    let (new, old) = (scratch.path().join("new"), scratch.path().join("old"));
    fs::create_dir(&new)?;
    image.link_into(&new)?;
    fs::write(new.join("name"), name)?;
    fs::create_dir_all(store(cache))?;
    if folder.exists() {
        fs::rename(&folder, old)?;
    }
    Ok(fs::rename(new, folder)?)
}

pub(super) async fn find(cache: &Cache, name: &str) -> Result<Option<Stored>> {
    // Parsing a name compiles a large pattern, which most runs can do without.
    if !store(cache).exists() {
        return Ok(None);
    }
    let folder = folder(cache, name)?;
    if !folder.exists() {
        return Ok(None);
    }
    // As an entry too, it can be found by its digest after the name has moved on.
    let read = move || Stored::open(folder).and_then(|kept| Ok((kept.config()?, kept.layers())));
    let (config, layers) = blocking(read).await?;
    Stored::add(cache, &config, &layers).await.map(Some)
}

pub fn list(cache: &Cache) -> Result<Vec<(String, Stored)>> {
    let mut images = Vec::new();
    for folder in fs::read_dir(store(cache)).into_iter().flatten() {
        let folder = folder?.path();
        images.push((fs::read_to_string(folder.join("name"))?, Stored::open(folder)?));
    }
    images.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(images)
}

pub fn remove(cache: &Cache, name: &str) -> Result<()> {
    let folder = folder(cache, name)?;
    if !folder.exists() {
        return Err(
            Problem::new(format!("no image was imported as {name}")).help("see `veridiff image list`")
        );
    }
    Ok(fs::rename(folder, cache.scratch()?.path().join("old"))?)
}
