//! A running sandbox, as the code above the engines sees it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::ending::{self, Ended};
use super::link::Link;
use super::opening::Opening;
use super::output::{Entries, Log, Sink};
use super::services::Started;
use super::spec::{DEFAULT_PATH, Spec, paths};
use super::{Engine, Instance, Launched, Placed};
use crate::error::{Context, Problem, Result, blocking};
use crate::facts::{CutOff, Exit};
use crate::guest::clock::Stopwatch;
use crate::guest::layer;
use crate::guest::protocol::{Bounds, CHUNK, Entry, Kind, Reply, Request, Run, Selection};
use crate::secrets::Secrets;

const LARGEST_REPLY: u64 = 64 << 30;

pub struct Exec {
    pub argv: Vec<String>,
    /// On top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// In place of the sandbox's user and folder.
    pub user: Option<String>,
    pub folder: Option<String>,
    pub timeout: Duration,
    /// Past this many bytes, only the head and the tail are kept.
    pub output_limit: u64,
    pub stop: CancellationToken,
    /// Spares what the command leaves in the background, for a task whose outcome is a running service.
    pub leave_running: bool,
}

impl Exec {
    pub fn new(argv: Vec<String>, timeout: Duration) -> Self {
        let stop = CancellationToken::new();
        Self {
            argv,
            env: BTreeMap::new(),
            user: None,
            folder: None,
            timeout,
            output_limit: 8 << 20,
            stop,
            leave_running: false,
        }
    }
}

pub struct FileRead {
    pub bytes: Vec<u8>,
    pub size: u64,
    pub changed_at: i64,
}

/// Dropping it ends every process in it.
pub struct Sandbox {
    /// The variables of every command.
    pub env: BTreeMap<String, String>,
    /// Where commands start: the workdir, until it is changed.
    pub folder: String,
    pub(super) link: Link,
    pub(super) services: Vec<Started>,
    instance: Box<dyn Instance>,
    pub(super) spec: Spec,
    secrets: Secrets,
    bounds: Bounds,
    tree: Placed,
    /// The limit that took the whole sandbox down. It then holds no files.
    killed: Option<CutOff>,
    /// As the guest last said.
    near_memory_limit: bool,
}

/// How a request failed.
enum Failure {
    Gone,
    Refused(Problem),
}

impl Sandbox {
    pub async fn start(engine: &dyn Engine, spec: &Spec) -> Result<Self> {
        let started = std::time::Instant::now();
        let mut sandbox = engine.launch(spec).await?;
        // A file of the repository may hold a secret that this sandbox was never given.
        sandbox.secrets.extend(engine.secrets());
        let (engine, image) = (engine.kind().as_str(), &spec.image.digest);
        tracing::debug!(engine, image, took = ?started.elapsed(), "started a sandbox");
        Ok(sandbox)
    }

    pub(super) async fn open(launched: Launched, spec: &Spec) -> Result<Self> {
        let mut env = BTreeMap::from([("PATH".to_string(), DEFAULT_PATH.to_string())]);
        env.extend(spec.image.env.clone());
        let ours = [
            ("HOME", paths::HOME),
            ("VERIDIFF_WORKSPACE", &spec.workdir),
            // As root, tar would give files away, which no command here may do.
            ("TAR_OPTIONS", "--no-same-owner"),
        ];
        env.extend(ours.map(|(name, value)| (name.into(), value.into())));
        env.extend(spec.env.clone());
        let mut secrets = Secrets::default();
        spec.secrets.iter().for_each(|value| secrets.add(value));
        let mut sandbox = Self {
            secrets,
            env,
            link: Link::new(launched.input, launched.output),
            folder: spec.workdir.clone(),
            services: Vec::new(),
            instance: launched.instance,
            spec: spec.clone(),
            bounds: Bounds {
                disk: spec.disk(),
                memory: launched.unenforced_memory.then(|| spec.memory()),
                pids: launched.unenforced_pids.then(|| spec.pids_with_guest()),
            },
            tree: launched.tree,
            killed: None,
            near_memory_limit: true,
        };
        let mut folders: Vec<_> =
            [paths::HOME, paths::INJECT, paths::SIGNAL, paths::RUN].map(PathBuf::from).into();
        let is_sent = launched.tree == Placed::No;
        folders.extend(is_sent.then(|| spec.workdir.clone().into()));
        let (workdir, links) = (spec.workdir.clone().into(), spec.links.clone());
        let open = Request::Open {
            user: launched.user,
            aliases: launched.aliases,
            workdir,
            folders: folders.clone(),
            links,
        };
        sandbox.ask(&open, &mut io::sink()).await?;
        if launched.tree == Placed::UnprivilegedOverlay {
            sandbox.ask(&Request::AssistRenames, &mut io::sink()).await?;
        }
        for layer in spec.layers.iter().filter(|_| !launched.layers_placed) {
            let layer = layer.clone();
            sandbox
                .send("/", false, move |output| io::copy(&mut File::open(layer)?, output).map(drop))
                .await?;
        }
        // After the layers, since `setup` may have added the user.
        if let Some(user) = spec.user.clone() {
            folders.push(spec.workdir.clone().into());
            let mounts = spec.mounts.iter().chain(&spec.tools).map(|it| it.path.clone().into()).collect();
            let became = sandbox.ask(&Request::Become { user, folders, mounts }, &mut io::sink()).await;
            became.context(|| "cannot apply `user`")?;
        }
        if is_sent {
            sandbox.copy_in(&spec.tree, &spec.workdir, "").await?;
        }
        for (link, target) in launched.links {
            let name = PathBuf::from(link.file_name().unwrap_or_default());
            let header = layer::header(tar::EntryType::Symlink, 0o777, 0);
            let folder = link.parent().unwrap_or(Path::new("/")).to_string_lossy();
            sandbox
                .put(&folder, move |archive| layer::append_symlink(archive, header, &name, target.as_bytes()))
                .await?;
        }
        sandbox.prove().await?;
        if let Some(limit) = sandbox.killed {
            return Err(Problem::new(format!("the sandbox was cut off as it started, {limit}")));
        }
        Ok(sandbox)
    }

    /// As if it had been started from `spec`, which is its own with more. `None` if that is more mounts.
    pub fn with_variables_of(mut self, spec: &Spec) -> Option<Self> {
        self.env.extend(spec.env.clone());
        spec.secrets.iter().for_each(|value| self.secrets.add(value));
        (spec.mounts.len() == self.spec.mounts.len()).then(|| Self { spec: spec.clone(), ..self })
    }

    pub fn workdir(&self) -> &str {
        &self.spec.workdir
    }

    pub(super) fn is_on_overlay(&self) -> bool {
        self.tree.is_overlay()
    }

    /// Whether it holds a place that others may be waiting for.
    pub fn is_scarce(&self) -> bool {
        self.instance.is_scarce()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// What the guest is told, and what was read from the command.
    pub(super) fn order(&self, exec: &Exec) -> (Run, Opening) {
        let mut env = self.env.clone();
        let folder = exec.folder.as_ref().unwrap_or(&self.folder);
        env.insert("PWD".into(), folder.clone());
        env.extend(exec.env.clone());
        let opening = Opening::of(&exec.argv, &env);
        let run = Run {
            argv: exec.argv.clone(),
            env,
            user: exec.user.clone(),
            folder: folder.into(),
            timeout: exec.timeout,
            output_limit: exec.output_limit,
            privileged: self.spec.privileged && exec.user.is_none(),
            leave_running: exec.leave_running,
            bounds: self.bounds,
            needs: opening.needs.clone(),
        };
        (run, opening)
    }

    /// Runs a command, with its stdout and stderr in `log`. Unless it is to leave them running, no
    /// process but the guest and the services is alive afterwards.
    pub async fn run(&mut self, exec: Exec, log: &Path) -> Result<Ended> {
        let ((run, opening), program) = (self.order(&exec), exec.argv.first().cloned());
        let request = Request::Run(run);
        let mut output = Log::create(log, self.secrets.clone()).await?;
        let watch = Stopwatch::start();
        self.request(&request).await?;
        let reply = self.reply(&mut output, exec.output_limit.saturating_add(1024), &exec.stop).await;
        let truncated = matches!(&reply, Ok(Reply::Ended(outcome)) if outcome.truncated);
        let output = output.finish(truncated).await.context(|| format!("cannot write {}", log.display()))?;
        let ended = self.settle(reply).await.and_then(|reply| {
            let Reply::Ended(outcome) = reply else {
                let exit = self.killed.clone().map_or(Exit::Stopped, Exit::CutOff);
                return Ok(Ended { exit, output, truncated: false, unstarted: None });
            };
            let exit = ending::exit(&outcome, &output, &self.spec, exec.timeout, watch.frozen())?;
            let unmet = outcome.unmet.filter(|obstacle| opening.was_stopped_by(obstacle, &exit, &output));
            Ok(Ended { exit, output, truncated, unstarted: outcome.refused.or(unmet) })
        });
        tracing::debug!(
            program = self.secrets.mask_text(&program.unwrap_or_default()),
            exit = ?ended.as_ref().map(|ended| &ended.exit).ok(),
            took = ?watch.awake(),
            "ran a command"
        );
        ended
    }

    /// The first `limit` bytes of a regular file, unmasked. A relative path starts at the workdir.
    pub async fn read(&mut self, path: &str, limit: u64) -> Result<Option<FileRead>> {
        let mut bytes = Vec::new();
        self.request(&Request::Read { path: path.into(), limit }).await?;
        let reply = self.reply(&mut bytes, limit, &CancellationToken::new()).await;
        let Reply::File { size, changed_at } = self.settle(reply).await? else { return Ok(None) };
        Ok(Some(FileRead { bytes, size, changed_at }))
    }

    /// Writes a file at an absolute path, in place of whatever is there.
    pub async fn write(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        let (path, bytes) = (PathBuf::from(path), bytes.to_vec());
        let folder = path.parent().unwrap_or(Path::new("/")).to_string_lossy().into_owned();
        self.put(&folder, move |archive| {
            let mut header = layer::header(tar::EntryType::Regular, 0o644, bytes.len() as u64);
            archive.append_data(&mut header, path.file_name().unwrap_or_default(), &bytes[..])
        })
        .await
    }

    /// Copies a host file or folder to `name` below `root`.
    pub async fn copy_in(&mut self, host: &Path, root: &str, name: &str) -> Result<()> {
        let (host, name) = (host.to_path_buf(), PathBuf::from(name));
        self.put(root, move |archive| layer::append_tree(archive, &host, &name)).await
    }

    /// Lays the layer that `fill` writes over `root`.
    pub async fn put(
        &mut self,
        root: &str,
        fill: impl FnOnce(&mut tar::Builder<&mut dyn Write>) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        self.send(root, true, |output| {
            let mut archive = tar::Builder::new(output);
            fill(&mut archive)?;
            archive.finish()
        })
        .await
    }

    async fn send(
        &mut self,
        root: &str,
        for_user: bool,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        self.request(&Request::Put { root: root.into(), for_user }).await?;
        let mut output = self.link.data_writer();
        let written = blocking(move || Ok(write(&mut output).and_then(|()| output.flush())?)).await;
        self.link.send(Kind::End, &[]).await;
        let reply = self.reply(&mut io::sink(), 0, &CancellationToken::new()).await;
        match reply {
            Err(Failure::Gone) => self.settle(reply).await.map(drop),
            _ => written.and(self.settle(reply).await.map(drop)),
        }
    }

    /// Opens a port on the sandbox's 127.0.0.1, and hands each connection to `serve`.
    pub async fn listen(&mut self, serve: impl Fn(DuplexStream) + Send + Sync + 'static) -> Result<u16> {
        self.listen_on(0, serve).await
    }

    /// The same on a given port. Zero means any.
    pub(super) async fn listen_on(
        &mut self,
        port: u16,
        serve: impl Fn(DuplexStream) + Send + Sync + 'static,
    ) -> Result<u16> {
        let Reply::Port(port) = self.ask(&Request::Listen { port }, &mut io::sink()).await? else {
            return Err(Problem::new("the sandbox opened no port").transient());
        };
        self.link.serve(port, Arc::new(serve));
        Ok(port)
    }

    /// A number that changes when anything is written. `None` for one that is not to be kept: it has met its
    /// memory limit, or holds a place that others may need.
    pub async fn fingerprint(&mut self) -> Result<Option<u64>> {
        if self.is_scarce() {
            return Ok(None);
        }
        Ok(match self.ask(&Request::Fingerprint, &mut io::sink()).await? {
            Reply::Fingerprint(number) => Some(number),
            _ => None,
        })
    }

    /// Starts to track the workdir, or all else from `/`. Call it before anything is changed.
    pub async fn watch(&mut self, root: &str, with_git: bool) -> Result<()> {
        let overlay = self.tree.is_overlay() && root == self.workdir();
        self.ask(&Request::Watch { root: root.into(), overlay, with_git }, &mut io::sink()).await.map(drop)
    }

    /// Hands over each entry of the workdir that may have changed.
    pub async fn changes(&mut self, found: &mut (dyn FnMut(Entry) -> io::Result<()> + Send)) -> Result<()> {
        let request = Request::Changes { root: self.workdir().into() };
        self.ask(&request, &mut Entries::new(found)).await.map(drop)
    }

    /// Hands over each file written outside the workdir, by its path from `/`.
    pub async fn strays(&mut self, found: &mut (dyn FnMut(Entry) -> io::Result<()> + Send)) -> Result<()> {
        self.ask(&Request::Strays, &mut Entries::new(found)).await.map(drop)
    }

    /// Writes a layer of the named paths below `root`, of at most `limit` bytes.
    pub async fn pack(&mut self, root: &str, paths: &[PathBuf], output: &mut File, limit: u64) -> Result<()> {
        self.request(&Request::Pack { root: root.into(), selection: Selection::Listed }).await?;
        let names: Vec<u8> =
            paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect();
        for chunk in names.chunks(CHUNK) {
            self.link.send(Kind::Data, chunk).await;
        }
        self.link.send(Kind::End, &[]).await;
        self.receive_layer(output, limit).await
    }

    /// Writes a layer of all that is below `root`, or all that changed there since `watch`.
    pub async fn pack_all(&mut self, root: &str, selection: Selection, output: &mut File) -> Result<()> {
        self.request(&Request::Pack { root: root.into(), selection }).await?;
        self.receive_layer(output, LARGEST_REPLY).await
    }

    async fn receive_layer(&mut self, output: &File, limit: u64) -> Result<()> {
        let mut output = tokio::fs::File::from_std(output.try_clone()?);
        let reply = self.reply(&mut output, limit, &CancellationToken::new()).await;
        self.settle(reply).await?;
        Ok(output.flush().await?)
    }

    pub(super) async fn ask(&mut self, request: &Request, data: &mut impl Sink) -> Result<Reply> {
        self.ask_for(request, data, LARGEST_REPLY).await
    }

    pub(super) async fn ask_for(
        &mut self,
        request: &Request,
        data: &mut impl Sink,
        limit: u64,
    ) -> Result<Reply> {
        self.request(request).await?;
        let reply = self.reply(data, limit, &CancellationToken::new()).await;
        self.settle(reply).await
    }

    async fn request(&mut self, request: &Request) -> Result<()> {
        self.link.send(Kind::Control, &serde_json::to_vec(request)?).await;
        Ok(())
    }

    async fn reply(
        &mut self,
        data: &mut impl Sink,
        limit: u64,
        stop: &CancellationToken,
    ) -> Result<Reply, Failure> {
        let (mut received, mut stopping, mut written) = (0, false, Ok(()));
        loop {
            let frame = tokio::select! {
                frame = self.link.receive() => frame,
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    self.link.send(Kind::Stop, &[]).await;
                    continue;
                }
            };
            let (kind, payload) = frame.ok_or(Failure::Gone)?;
            if kind == Kind::Data {
                received += payload.len() as u64;
                if received > limit {
                    return Err(Failure::Refused(Problem::new(
                        "the sandbox sent more than it was asked for",
                    )));
                }
                // The rest is still read, so that the next request starts in step.
                if written.is_ok() {
                    written = data.take(&payload).await;
                }
                continue;
            }
            let reply = serde_json::from_slice(&payload).map_err(|_| Failure::Gone)?;
            if let Reply::NearMemoryLimit(near) = reply {
                self.near_memory_limit = near;
                continue;
            }
            written.map_err(|error| Failure::Refused(error.into()))?;
            return match reply {
                Reply::Failed(why) => Err(Failure::Refused(Problem::new(format!("in the sandbox: {why}")))),
                reply => Ok(reply),
            };
        }
    }

    async fn settle(&mut self, reply: Result<Reply, Failure>) -> Result<Reply> {
        match reply {
            Ok(reply) => Ok(reply),
            Err(Failure::Refused(problem)) => Err(problem),
            Err(Failure::Gone) => {
                if self.killed.is_none() {
                    self.killed = Some(self.instance.why_gone(self.near_memory_limit).await?);
                }
                Ok(Reply::Missing)
            }
        }
    }

    /// The limit that took the whole sandbox down, if one did.
    pub fn killed(&self) -> Option<&CutOff> {
        self.killed.as_ref()
    }
}
