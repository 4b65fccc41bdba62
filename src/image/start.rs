//! How an image would start a command under Docker. Sandboxes ignore it; importers ask.

use serde_json::Value;

use super::{daemon, local, pullable, registry};
use crate::cache::Cache;
use crate::error::Result;
use crate::manifest::ImageSource;

/// Empty text means the default: `/`, and root.
#[derive(Default)]
pub struct Start {
    pub workdir: String,
    pub user: String,
    pub has_entrypoint: bool,
}

impl Start {
    /// Reads the configuration alone, and no layer. `None`: the image is not on this machine.
    pub async fn of(cache: &Cache, name: &str, ask_registry: bool) -> Result<Option<Self>> {
        let settings =
            |config: &[u8]| serde_json::from_slice(config).map(|mut all: Value| all["config"].take());
        let settings = if let Some(image) = local(cache, &ImageSource::Named(name.into())).await? {
            settings(&image.config()?)?
        } else if let Some((docker, id)) = daemon::find(name).await {
            serde_json::to_value(docker.inspect_image(&id).await?.config)?
        } else if ask_registry {
            settings(registry::config(&pullable(name)?).await?.as_bytes())?
        } else {
            return Ok(None);
        };
        let text = |key: &str| settings[key].as_str().unwrap_or_default().to_owned();
        let has_entrypoint = settings["Entrypoint"].as_array().is_some_and(|words| !words.is_empty());
        Ok(Some(Self { workdir: text("WorkingDir"), user: text("User"), has_entrypoint }))
    }
}
