//! Which CPU an image is for.

use oci_client::manifest::ImageIndexEntry;

use super::describe;
use crate::error::{Problem, Result};
use crate::manifest::{ImageSource, Platform};

/// The digest of an index's image for Linux on this machine's CPU, whatever this machine's system is.
pub(super) fn pick(entries: &[ImageIndexEntry]) -> Option<String> {
    let cpu = oci_client::config::Architecture::default();
    let is_ours = |entry: &&ImageIndexEntry| {
        entry.platform.as_ref().is_some_and(|it| it.os.to_string() == "linux" && it.architecture == cpu)
    };
    entries.iter().find(is_ours).map(|entry| entry.digest.clone())
}

/// The platform of an image that declares this `architecture`. It must be the `wanted` one, if any is.
pub fn platform(
    source: &ImageSource,
    architecture: &str,
    wanted: Option<Platform>,
) -> Result<Option<Platform>> {
    let found = Platform::of_cpu(architecture);
    match wanted {
        Some(wanted) if found != Some(wanted) && !architecture.is_empty() => {
            let name = describe(source);
            Err(Problem::new(format!("the image {name} is for linux/{architecture}, not for {wanted}"))
                .help(format!("use an image for {wanted}, or change the task's `platform`")))
        }
        _ => Ok(found.or(wanted)),
    }
}
