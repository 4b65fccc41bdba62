//! How an image would start a command under Docker. A task's sandbox ignores it; services and importers ask.

use serde_json::Value;

use super::{daemon, describe, local, pullable, registry};
use crate::cache::Cache;
use crate::error::Result;
use crate::manifest::ImageSource;

/// Empty text means the default: `/`, and root.
#[derive(Default)]
pub struct Start {
    pub workdir: String,
    pub user: String,
    pub has_entrypoint: bool,
    /// The entry point and the command.
    pub argv: Vec<String>,
}

impl Start {
    /// Reads the configuration alone, and no layer. `None`: the image is not on this machine.
    pub async fn of(cache: &Cache, name: &str, ask_registry: bool) -> Result<Option<Self>> {
        Self::of_source(cache, &ImageSource::Named(name.into()), ask_registry).await
    }

    pub async fn of_source(cache: &Cache, source: &ImageSource, ask_registry: bool) -> Result<Option<Self>> {
        let name = &describe(source);
        let settings =
            |config: &[u8]| serde_json::from_slice(config).map(|mut all: Value| all["config"].take());
        let settings = if let Some(image) = local(cache, source).await? {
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
        let words = ["Entrypoint", "Cmd"].iter().filter_map(|key| settings[key].as_array()).flatten();
        let argv = words.filter_map(|word| Some(word.as_str()?.into())).collect();
        Ok(Some(Self { workdir: text("WorkingDir"), user: text("User"), has_entrypoint, argv }))
    }
}
