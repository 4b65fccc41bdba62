//! Before its first command, a sandbox proves that it holds the files that were meant, and that a command
//! can write what it has to. An engine's silent fault would otherwise be scored against the agent.

use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use super::{Engine, Exec, Image, Sandbox, Spec, paths, patience};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::proof::{Inodes, Look};
use crate::guest::protocol::{Entry, Reply, Request};
use crate::manifest::ImageSource;

/// A fault takes a whole folder, so a few entries show it, and the cost does not grow with the tree.
const SAMPLED: usize = 8;
/// These differ between two commits of one repository.
const TELLING: [&str; 2] = [".git/HEAD", ".git/index"];
/// More than any engine takes for a small tree.
const MANY_FILES: usize = 400;

impl Sandbox {
    pub(super) async fn prove(&mut self) -> Result<()> {
        let spec = &self.spec;
        let mut folders = vec![(spec.tree.clone(), spec.workdir.clone())];
        // The user's own mounts may change while they are looked at.
        let agent = spec.mounts.iter().filter(|mount| mount.path == paths::AGENT);
        folders.extend(agent.map(|mount| (mount.host.clone(), mount.path.clone())));
        let mounts: Vec<_> = spec.mounts.iter().chain(&spec.tools).map(|it| it.path.clone()).collect();
        let samples = blocking(move || {
            Ok(folders.iter().flat_map(|(host, path)| samples(host, Path::new(path), &mounts)).collect())
        });
        let writable = [paths::SIGNAL, paths::HOME].map(PathBuf::from).into();
        let request = Request::Prove { samples: samples.await?, writable, privileged: spec.privileged };
        let proved = self.ask(&request, &mut io::sink()).await.map(drop);
        proved.map_err(|problem| match problem.help.is_some() || problem.transient {
            true => problem,
            false => problem
                .help("the engine did not make the sandbox as asked; `veridiff doctor` tries each engine"),
        })
    }

    pub(super) async fn identify(&mut self, paths: Vec<PathBuf>) -> Result<Inodes> {
        match self.ask(&Request::Identify { paths }, &mut io::sink()).await? {
            Reply::Inodes(inodes) => Ok(inodes),
            _ => Err(Problem::new("the sandbox did not say which files it has").transient()),
        }
    }
}

/// Some entries of the folder `host`, by their paths in a sandbox that has it at `root`.
fn samples(host: &Path, root: &Path, mounts: &[String]) -> Vec<(PathBuf, Look)> {
    let some = |depth| WalkDir::new(host).min_depth(1).max_depth(depth).into_iter().flatten().take(SAMPLED);
    let deeper = some(SAMPLED).filter(|entry| entry.depth() > 1).take(2);
    let found = some(1).chain(deeper).map(walkdir::DirEntry::into_path);
    let is_covered = |path: &Path| {
        mounts.iter().map(Path::new).any(|mount| !root.starts_with(mount) && path.starts_with(mount))
    };
    let sample = |file: PathBuf| {
        let path = root.join(file.strip_prefix(host).ok()?.to_str()?);
        Some((path, Look::at(&file).ok()??)).filter(|(path, _)| !is_covered(path))
    };
    found.chain(TELLING.map(|name| host.join(name))).filter_map(sample).collect()
}

/// Makes the proof on a large tree. Where the image has a shell, an edit must then be found too.
pub async fn try_a_sandbox(engine: &dyn Engine, cache: &Cache, image: Image) -> Result<()> {
    let scratch = cache.scratch()?;
    let (tree, has_shell) = (scratch.path().join("tree"), image.source == ImageSource::Host);
    let spec = Spec::new(image, tree.clone(), "/workspace");
    blocking(move || {
        fs::create_dir_all(&tree)?;
        Ok((0..MANY_FILES).try_for_each(|number| fs::write(tree.join(number.to_string()), "text\n"))?)
    })
    .await?;
    let mut sandbox = Sandbox::start(engine, &spec).await.context(|| format!("on {MANY_FILES} files"))?;
    if !has_shell {
        return Ok(());
    }
    sandbox.watch(&spec.workdir, false).await?;
    let exec = Exec::new(["sh", "-c", "echo more >> 7"].map(String::from).into(), patience());
    let ended = sandbox.run(exec, &scratch.path().join("log")).await?;
    if !ended.exit.is_success() {
        return Err(Problem::new(format!("in a sandbox, `sh` {}", ended.exit)));
    }
    let mut is_found = false;
    let mut look = |entry: Entry| {
        is_found |= entry.path == Path::new("7");
        Ok(())
    };
    sandbox.changes(&mut look).await?;
    if is_found { Ok(()) } else { Err(Problem::new("in a sandbox, a command's edit was not found")) }
}
