//! Builds a task's Dockerfile, once for each state of its inputs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use tokio::process::Command;

use super::dockerfile::Dockerfile;
use super::stream::{Summing, append_bytes};
use super::{Stored, daemon};
use crate::cache::{Cache, Memo, is_run_folder, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::event::{self, Activity};
use crate::guest::layer;
use crate::manifest::{Build, ImageSource, Platform};

pub const REPOSITORY: &str = "veridiff-built";
/// The Dockerfile's name in what the builder is sent, since it may lie outside the context.
const SENT_AS: &str = ".veridiff.Dockerfile";
/// Docker keeps these out of the image and its history.
const PROXIES: [&str; 6] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

/// `source`, or for a Dockerfile the image that it gives. The `answers` are no part of any context.
pub async fn built(
    cache: &Cache,
    source: &ImageSource,
    platform: Option<Platform>,
    answers: &[PathBuf],
) -> Result<ImageSource> {
    static BUILT: LazyLock<Memo<String>> = LazyLock::new(Memo::default);
    let ImageSource::Built(build) = source else { return Ok(source.clone()) };
    let id = BUILT.get(key(&(build, platform)), find_or_build(cache, build, platform, answers)).await;
    id.map(ImageSource::Named).context(|| format!("cannot build {}", build.dockerfile.display()))
}

async fn find_or_build(
    cache: &Cache,
    build: &Build,
    platform: Option<Platform>,
    answers: &[PathBuf],
) -> Result<String> {
    let (own, withheld) = (build.clone(), [answers, &[cache.root().into()]].concat());
    let (dockerfile, inputs, key) = blocking(move || {
        let dockerfile = Dockerfile::read(&own)?;
        let inputs =
            dockerfile.inputs(&own, |path| withheld.iter().any(|it| it == path) || is_run_folder(path))?;
        let key = key(&(&dockerfile.text, &own.target, &own.args, platform, content(&own.context, &inputs)?));
        Ok((dockerfile, inputs, key))
    })
    .await?;

    // The cache's copy of an earlier build needs no daemon.
    let note = cache.note("built", &key);
    if let Ok(id) = tokio::fs::read_to_string(&note).await
        && Stored::find(cache, &id).await.is_some()
    {
        return Ok(id);
    }
    let tag = format!("{REPOSITORY}:{key}");
    if daemon::answering().await.is_none() {
        return Err(Problem::new("that takes Docker or Podman, and neither answers").help(
            "start one; or build it elsewhere, save it with `docker save`, and name that file in `image`",
        ));
    }
    if daemon::find(&tag).await.is_none() {
        let scratch = cache.scratch()?;
        let (archive, context) = (scratch.path().join("context.tar"), build.context.clone());
        let archive = blocking(move || pack(&dockerfile, &context, &inputs, &archive)).await?;
        run_builder(build, platform, &tag, archive).await?;
    }
    let lost = || {
        Problem::new("the daemon lacks the image that was built").help("set $DOCKER_HOST to the builder's")
    };
    let (_, id) = daemon::find(&tag).await.ok_or_else(lost)?;
    tokio::fs::create_dir_all(note.with_file_name("")).await?;
    tokio::fs::write(note, &id).await?;
    Ok(id)
}

fn content(context: &Path, inputs: &[PathBuf]) -> Result<String> {
    let mut summing = Summing::new(io::sink());
    for name in inputs {
        let (path, metadata) = (context.join(name), context.join(name).symlink_metadata()?);
        write!(summing, "{name:?} {:?} {}", fs::read_link(&path).ok(), metadata.mode())?;
        if metadata.is_file() {
            write!(summing, " {} ", metadata.len())?;
            io::copy(&mut File::open(&path).context(|| path.display())?, &mut summing)?;
        }
    }
    Ok(summing.finish()?)
}

fn pack(dockerfile: &Dockerfile, context: &Path, inputs: &[PathBuf], file: &Path) -> Result<File> {
    let mut archive = tar::Builder::new(BufWriter::new(File::create(file)?));
    append_bytes(&mut archive, SENT_AS, dockerfile.text.as_bytes())?;
    for name in inputs.iter().filter(|name| *name != Path::new(".dockerignore")) {
        let kind = context.join(name).symlink_metadata()?.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            layer::append(&mut archive, &context.join(name), name)?;
        }
    }
    // So that `COPY . .` does not bring these two.
    append_bytes(&mut archive, ".dockerignore", format!("{SENT_AS}\n.dockerignore\n").as_bytes())?;
    archive.into_inner()?.flush()?;
    Ok(File::open(file)?)
}

/// By the program, which has the user's logins and BuildKit.
async fn run_builder(build: &Build, platform: Option<Platform>, tag: &str, context: File) -> Result<()> {
    let mut arguments = ["build", "--force-rm", "--file", SENT_AS, "--tag", tag].map(String::from).to_vec();
    arguments.extend(build.target.iter().map(|target| format!("--target={target}")));
    arguments.extend(platform.map(|platform| format!("--platform={platform}")));
    // A build's loopback is not the host's.
    let is_reachable = |name: &&&str| {
        let is_local = |value: String| value.contains("localhost:") || value.contains("127.0.0.1:");
        std::env::var(name).is_ok_and(|value| !is_local(value))
    };
    arguments.extend(PROXIES.iter().filter(is_reachable).map(|name| format!("--build-arg={name}")));
    arguments.extend(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
    tracing::debug!(tag, "building an image");
    event::report(|| Activity::Awaiting(format!("building {}", build.dockerfile.display())));
    // By itself, `docker` would not find Podman's socket, or a rootless one.
    let socket = daemon::reach().await?.map(|(_, address)| address).filter(|it| it.starts_with("unix://"));
    for program in ["docker", "podman"] {
        let mut builder = Command::new(program);
        builder.envs(socket.iter().map(|socket| ("DOCKER_HOST", socket)));
        builder.args(&arguments).arg("-").stdin(Stdio::from(context.try_clone()?)).kill_on_drop(true);
        let output = match builder.output().await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            output => output?,
        };
        if output.status.success() {
            return Ok(());
        }
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let log = without_logins(&log);
        let last = log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
        let message = crate::secrets::cut_after(last.trim(), 300);
        return Err(Problem::new(message).help("mend it, or its `context`").log(log.into()));
    }
    Err(Problem::new("neither `docker` nor `podman` is on the PATH").help("install the daemon's own program"))
}

/// A build may print its proxy's address.
fn without_logins(log: &str) -> String {
    let proxies = PROXIES.iter().filter_map(|name| url::Url::parse(&std::env::var(name).ok()?).ok());
    proxies.fold(log.into(), |log, proxy| match proxy.password() {
        Some(password) => log.replace(&format!(":{password}@"), ":[redacted]@"),
        None => log,
    })
}
