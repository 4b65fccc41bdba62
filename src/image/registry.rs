//! Pulls an image from its registry. This is the only user of oci-client's network side.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use url::Url;

use super::credentials;
use super::stored::{EXPANSION, LAYER, Stored, write_layer};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};
use crate::http::{client_for, is_loopback, retry_after, says_too_many_requests};

const LAYERS_AT_ONCE: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// The one that holds the image `name`.
struct Registry<'a> {
    client: Client,
    auth: RegistryAuth,
    name: &'a Reference,
}

pub async fn pull(cache: &Cache, name: &Reference) -> Result<Stored> {
    tracing::debug!(image = name.whole(), "pulling an image");
    download(cache, name).await.context(|| format!("cannot pull the image {}", name.whole()))
}

pub async fn config(name: &Reference) -> Result<String> {
    Ok(describe(name).await.context(|| format!("cannot look up the image {}", name.whole()))?.2)
}

async fn describe(name: &Reference) -> Result<(Registry<'_>, OciImageManifest, String)> {
    let client = Client::try_from(ClientConfig {
        protocol: if is_local(name) { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(Duration::from_secs(120)),
        platform_resolver: Some(Box::new(super::platform::pick)),
        ..ClientConfig::default()
    })?;
    let whole = name.whole();
    let login = blocking(move || Ok(credentials(&whole))).await?;
    let auth = login.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
    let registry = Registry { client, auth, name };
    // The client checks the manifest against `name@sha256:…`, and each blob against the manifest.
    match registry.client.pull_manifest_and_config(name, &registry.auth).await {
        Ok((manifest, _, config)) => Ok((registry, manifest, config)),
        Err(error) => Err(registry.explain(error).await),
    }
}

async fn download(cache: &Cache, name: &Reference) -> Result<Stored> {
    let (registry, manifest, config) = describe(name).await?;
    let sums = Stored::layers_named_by(config.as_bytes())?;
    if sums.len() != manifest.layers.len() {
        return Err(Problem::new("its manifest and its configuration list different layers"));
    }
    let layers = manifest.layers.into_iter().zip(sums);
    let downloads: Vec<_> = layers.map(|(blob, sum)| layer(cache, &registry, blob, sum)).collect();
    let files: Vec<PathBuf> = stream::iter(downloads).buffered(LAYERS_AT_ONCE).try_collect().await?;
    Stored::add(cache, config.as_bytes(), &files).await
}

async fn layer(cache: &Cache, registry: &Registry<'_>, blob: OciDescriptor, sum: String) -> Result<PathBuf> {
    let expected = sum.clone();
    // For a while it is there both compressed and not.
    let bytes = u64::try_from(blob.size).unwrap_or(0).saturating_mul(1 + EXPANSION);
    let build = |folder: PathBuf| async move {
        let download = folder.join("download");
        let file = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::create(&download).await?);
        if let Err(error) = registry.client.pull_blob(registry.name, &blob, file).await {
            return Err(registry.explain(error).await);
        }
        blocking(move || {
            write_layer(File::open(&download)?, &folder, &expected)?;
            Ok(fs::remove_file(download)?)
        })
        .await
    };
    Ok(cache.entry_of_size("image-layer", &sum, bytes, build).await?.join(LAYER))
}

/// Docker speaks plain HTTP to these too.
fn is_local(name: &Reference) -> bool {
    Url::parse(&format!("http://{}", name.registry())).is_ok_and(|url| is_loopback(&url))
}

impl Registry<'_> {
    async fn explain(&self, error: Error) -> Problem {
        let log_in = format!("run `docker login {}`", self.name.registry());
        let limited = |problem: Problem, asked: Option<Duration>| {
            let wish = asked.map(|asked| format!(" (it asks for a wait of {} seconds)", asked.as_secs()));
            Problem::new(problem.message + &wish.unwrap_or_default())
                .help(format!("the registry limits pulls: try later, or {log_in}"))
                .throttled(asked)
        };
        match error {
            Error::AuthenticationFailure(ref why) if says_too_many_requests(why) => {
                limited(error.into(), None)
            }
            Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => {
                Problem::new("the registry refused access").help(format!("check the name, or {log_in}"))
            }
            Error::RegistryError { ref envelope, ref url }
                if envelope.errors.iter().any(|error| error.code == OciErrorCode::Toomanyrequests) =>
            {
                let asked = self.wait_asked_at(url).await;
                limited(error.into(), asked)
            }
            Error::ServerError { code: 429, ref url, .. } => {
                let asked = self.wait_asked_at(url).await;
                limited(error.into(), asked)
            }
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

    /// The client's errors keep no header, so the refused request is made once more. The login is not for
    /// a host that the registry redirected to.
    async fn wait_asked_at(&self, url: &str) -> Option<Duration> {
        let (_, place) = url.split_once("://")?;
        place.strip_prefix(self.name.resolve_registry())?.strip_prefix('/')?;
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "https" || is_loopback(url))?;
        let request = client_for(&url).timeout(CONNECT_TIMEOUT).build().ok()?.get(url);
        let token = self.client.auth(self.name, &self.auth, RegistryOperation::Pull).await.ok()?;
        let request = match (token, &self.auth) {
            (Some(token), _) => request.bearer_auth(token),
            (None, RegistryAuth::Basic(user, password)) => request.basic_auth(user, Some(password)),
            (None, _) => request,
        };
        retry_after(request.send().await.ok()?.headers())
    }
}
