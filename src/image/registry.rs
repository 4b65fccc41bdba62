//! Pulls an image from its registry. This is the only user of oci-client's network side.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError as Error;
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use url::{Host, Url};

use super::credentials;
use super::stored::{LAYER, Stored, write_layer};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};

const LAYERS_AT_ONCE: usize = 3;

pub async fn pull(cache: &Cache, name: &Reference) -> Result<Stored> {
    tracing::debug!(image = name.whole(), "pulling an image");
    download(cache, name).await.context(|| format!("cannot pull the image {}", name.whole()))
}

pub async fn config(name: &Reference) -> Result<String> {
    Ok(describe(name).await.context(|| format!("cannot look up the image {}", name.whole()))?.2)
}

async fn describe(name: &Reference) -> Result<(Client, OciImageManifest, String)> {
    let client = Client::try_from(ClientConfig {
        protocol: if is_loopback(name.registry()) { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(Duration::from_secs(15)),
        read_timeout: Some(Duration::from_secs(120)),
        platform_resolver: Some(Box::new(super::platform::pick)),
        ..ClientConfig::default()
    })?;
    let whole = name.whole();
    let login = blocking(move || Ok(credentials(&whole))).await?;
    let auth = login.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
    // The client checks the manifest against `name@sha256:…`, and each blob against the manifest.
    let (manifest, _, config) =
        client.pull_manifest_and_config(name, &auth).await.map_err(|error| explain(name, error))?;
    Ok((client, manifest, config))
}

async fn download(cache: &Cache, name: &Reference) -> Result<Stored> {
    let (client, manifest, config) = describe(name).await?;
    let sums = Stored::layers_named_by(config.as_bytes())?;
    if sums.len() != manifest.layers.len() {
        return Err(Problem::new("its manifest and its configuration list different layers"));
    }
    let layers = manifest.layers.into_iter().zip(sums);
    let downloads: Vec<_> = layers.map(|(blob, sum)| layer(cache, &client, name, blob, sum)).collect();
    let files: Vec<PathBuf> = stream::iter(downloads).buffered(LAYERS_AT_ONCE).try_collect().await?;
    Stored::add(cache, config.as_bytes(), &files).await
}

async fn layer(
    cache: &Cache,
    client: &Client,
    name: &Reference,
    blob: OciDescriptor,
    sum: String,
) -> Result<PathBuf> {
    let expected = sum.clone();
    let build = |folder: PathBuf| async move {
        let download = folder.join("download");
        let file = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::create(&download).await?);
        client.pull_blob(name, &blob, file).await.map_err(|error| explain(name, error))?;
        blocking(move || {
            write_layer(File::open(&download)?, &folder, &expected)?;
            Ok(fs::remove_file(download)?)
        })
        .await
    };
    Ok(cache.entry("image-layer", &sum, build).await?.join(LAYER))
}

/// Docker speaks plain HTTP to these too.
fn is_loopback(registry: &str) -> bool {
    Url::parse(&format!("http://{registry}")).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

fn explain(name: &Reference, error: Error) -> Problem {
    let limited = format!("the registry limits pulls: try later, or run `docker login {}`", name.registry());
    match error {
        Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => {
            Problem::new("the registry refused access")
                .help(format!("check the name, or run `docker login {}`", name.registry()))
        }
        Error::RegistryError { ref envelope, .. }
            if envelope
                .errors
                .iter()
                .any(|error| error.code == oci_client::errors::OciErrorCode::Toomanyrequests) =>
        {
            Problem::from(error).help(limited).throttled()
        }
        Error::ServerError { code: 429, .. } => Problem::from(error).help(limited).throttled(),
        Error::RegistryError { .. } | Error::ImageManifestNotFoundError(_) => {
            Problem::from(error).help("check the name and the tag")
        }
        Error::ServerError { code: 500.., .. } => Problem::from(error).transient(),
        Error::RequestError(cause) if cause.is_connect() => Problem::from(cause)
            .help("check the name and the network, or bring it in with `veridiff image import FILE`"),
        Error::RequestError(cause) => Problem::from(cause).transient(),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_this_machine_gets_plain_http() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
            assert!(is_loopback(registry), "{registry}");
        }
        for registry in ["localhost.example.org", "127.0.0.1.example.org", "192.0.2.1:5000"] {
            assert!(!is_loopback(registry), "{registry}");
        }
    }
}
