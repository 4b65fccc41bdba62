//! A task's `environment/`: which image it means, and where commands start in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::config::Environment;
use crate::error::{Context, Problem, Result};
use crate::shell::quoted;

use crate::cache::Cache;
use crate::image::stream::Summing;
use crate::image::{self, Start};
use crate::manifest::{from_yaml, read_text};

const COMPOSE: &str = "docker-compose.yaml";

pub struct Image {
    pub name: String,
    pub start: Start,
    /// Harbor copies the folder into the workdir when it is not there to be built.
    pub wants_upload: bool,
}

/// The services beside `main`. The settings of `main` that are not carried over go to `notes`.
pub fn side_services(folder: &Path, notes: &mut Vec<String>) -> Result<Vec<String>> {
    if !folder.join(COMPOSE).is_file() {
        return Ok(Vec::new());
    }
    let compose = from_yaml(&folder.join(COMPOSE))?;
    let keys = |map: &serde_json::Value, except: &str| -> Vec<String> {
        map.as_object().into_iter().flat_map(|map| map.keys()).filter(|key| *key != except).cloned().collect()
    };
    for key in keys(&compose["services"]["main"], "stop_grace_period") {
        notes.push(format!("`services.main.{key}` of {COMPOSE} is not carried over"));
    }
    Ok(keys(&compose["services"], "main"))
}

/// `Err` is the reason to leave the task out.
pub async fn image(
    cache: &Cache,
    folder: &Path,
    id: &str,
    settings: &Environment,
    build_now: bool,
    notes: &mut Vec<String>,
) -> Result<Image> {
    let dockerfile = folder.join("Dockerfile");
    let name = match &settings.docker_image {
        Some(name) => name.clone(),
        None if dockerfile.is_file() => {
            let name = built_name(folder, id)?;
            if build_now {
                build(folder, &name).await?;
            } else {
                let context = quoted(&folder.to_string_lossy());
                notes.push(format!("build its image before a run: docker build -t {name} {context}"));
            }
            name
        }
        None => return Err(Problem::new("it has neither `docker_image` nor environment/Dockerfile")),
    };

    // A registry is asked only when nothing on this machine says where commands start.
    let ask_registry = settings.workdir.is_none() && !dockerfile.is_file();
    let start = match Start::of(cache, &name, ask_registry).await {
        Ok(Some(start)) => start,
        Ok(None) if dockerfile.is_file() => written_in(&read_text(&dockerfile, 4)?),
        Ok(None) => Start::default(),
        Err(problem) => {
            let why = format!("its WORKDIR is not known: {problem}");
            return Err(Problem::new(why).help("pull the image first, or set `workdir` under [environment]"));
        }
    };
    let has_files = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    Ok(Image {
        name,
        start,
        wants_upload: has_files && !dockerfile.exists() && !folder.join(COMPOSE).exists(),
    })
}

/// Named after its content, so a changed task never runs on a stale image.
fn built_name(folder: &Path, id: &str) -> Result<String> {
    let mut summing = Summing::new(io::sink());
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        let (name, metadata) = (entry.path().strip_prefix(folder)?, entry.path().symlink_metadata()?);
        write!(summing, "{name:?} {:?}", fs::read_link(entry.path()).ok())?;
        if metadata.is_file() {
            write!(summing, "{} {}", metadata.len(), metadata.mode() & 0o100)?;
            io::copy(&mut File::open(entry.path())?, &mut summing)?;
        }
    }
    let lower = id.to_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = ["harbor"].into_iter().chain(words).collect::<Vec<_>>().join("-");
    Ok(format!("{}{name}:{}", image::recipes::NAMESPACE, &summing.finish()?[..12]))
}

/// By the `docker` program, since a task's Dockerfile may need BuildKit.
async fn build(folder: &Path, name: &str) -> Result<()> {
    let mut docker = Command::new("docker");
    docker.args(["build", "--quiet", "--force-rm", "--tag", name]).arg(folder);
    let output =
        docker.stdin(Stdio::null()).kill_on_drop(true).output().await.context(|| "cannot run docker");
    let output =
        output.map_err(|problem| problem.help("with --no-build, the image can be built elsewhere"))?;
    if output.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    let last = log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    Err(Problem::new(format!("its Dockerfile does not build: {last}")))
}

/// What the last stage of a Dockerfile says by itself, for an image that is not at hand.
fn written_in(dockerfile: &str) -> Start {
    let mut start = Start::default();
    for line in dockerfile.replace("\\\n", " ").lines() {
        let Some((instruction, rest)) = line.trim().split_once(char::is_whitespace) else { continue };
        let rest = rest.trim().trim_matches('"');
        match instruction.to_uppercase().as_str() {
            "FROM" => start = Start::default(),
            "WORKDIR" => start.workdir = Path::new("/").join(&start.workdir).join(rest).display().to_string(),
            "USER" => start.user = rest.into(),
            "ENTRYPOINT" => start.has_entrypoint = rest != "[]",
            _ => {}
        }
    }
    start
}
