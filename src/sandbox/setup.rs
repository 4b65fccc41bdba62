//! Runs a `setup`, and keeps all that it leaves in a form that every engine can use.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::Serialize;

use super::blot::Blots;
use super::host_settings::HostSettings;
use super::spec::git_trust;
use super::{Ended, Engine, EngineKind, Exec, Sandbox, Spec, suggest_tool};
use crate::cache::{Cache, Memo, key, link_tree, walk};
use crate::error::{Problem, Result, blocking, blocking_here};
use crate::event::{self, Activity};
use crate::facts::Exit;
use crate::guest::layer;
use crate::guest::protocol::Selection;
use crate::manifest::{Command, EnvValue, ImageSource};

const KIND: &str = "setup";

/// A sandbox with the network and the rights that installing takes. All that changes in it is kept.
pub struct Setup {
    pub sandbox: Sandbox,
    command: Command,
    timeout: Duration,
    blots: Blots,
}

impl Setup {
    /// What it left outside the tree, and in it.
    pub const OUTSIDE: &str = "layer.tar";
    pub const INSIDE: &str = "tree.tar";

    pub async fn start(
        engine: &dyn Engine,
        spec: &Spec,
        command: &Command,
        timeout: Duration,
    ) -> Result<Self> {
        let mut online = Spec { open_network: true, privileged: true, lifetime: timeout, ..spec.clone() };
        (online.user, online.services) = (None, Vec::new());
        online.add_env(&spec.setup_env)?;
        let names_npm = ["npm", "npx", "yarn"].iter().any(|name| command.text().contains(name));
        let package = spec.tree.join("package.json");
        let settings = blocking(move || Ok(HostSettings::read(names_npm || package.exists()))).await?;
        let mut blots = Blots::default();
        online.secrets.extend(settings.logins().flat_map(|login| blots.add_login(&login)));
        for (name, _) in spec.setup_env.iter().filter(|(_, value)| matches!(value, EnvValue::From(_))) {
            blots.add_variable(name, &online.env[name]);
        }

        let mut sandbox = Sandbox::start(engine, &online).await?;
        settings.pass_on(&mut sandbox, engine.kind() == EngineKind::Embedded).await?;
        sandbox.watch("/", true).await?;
        sandbox.watch(&spec.workdir, true).await?;
        settings.leave_files(&mut sandbox).await?;
        Ok(Self { sandbox, command: command.clone(), timeout, blots })
    }

    /// If the command succeeds, what it left is packed into `folder`.
    pub async fn run(mut self, log: &Path, folder: &Path) -> Result<Ended> {
        let mut exec = Exec::new(self.command.argv(), self.timeout);
        // Here root may be working in another user's clone.
        exec.env.extend(git_trust(&self.sandbox.env));
        let mut ended = self.sandbox.run(exec, log).await?;
        if ended.exit.is_success() {
            for (root, name) in
                [("/".to_string(), Self::OUTSIDE), (self.sandbox.workdir().into(), Self::INSIDE)]
            {
                let mut layer = tokio::fs::File::create(folder.join(name)).await?.into_std().await;
                self.sandbox.pack_all(&root, Selection::Changed, &mut layer).await?;
                let (blots, layer) = (self.blots.clone(), folder.join(name));
                blocking(move || Ok(blots.apply(&layer)?)).await?;
            }
            ended.exit = self.sandbox.killed().cloned().map_or(ended.exit, Exit::CutOff);
        }
        Ok(ended)
    }

    /// Lays what [`Setup::run`] packed into `folder` over another sandbox.
    pub async fn hand_over(folder: &Path, sandbox: &mut Sandbox) -> Result<()> {
        for (root, name) in [("/".to_string(), Self::OUTSIDE), (sandbox.workdir().into(), Self::INSIDE)] {
            let layer = folder.join(name);
            sandbox
                .put(&root, move |archive| io::copy(&mut File::open(layer)?, archive.get_mut()).map(drop))
                .await?;
        }
        Ok(())
    }

    /// Names what `command` leaves in `spec`, with the files that `tree` stands for.
    pub async fn key(spec: &Spec, tree: &(impl Serialize + Sync), command: &Command) -> Result<String> {
        // A secret may be rotated without changing what is built, and stays out of the key.
        let env: Vec<_> = spec
            .env
            .iter()
            .map(|(name, value)| (name, (!spec.secrets.contains(value)).then_some(value)))
            .collect();
        let mut mounts = Vec::new();
        for mount in &spec.mounts {
            mounts.push((mount, state_of(&mount.host).await?));
        }
        let start = (&spec.image.digest, spec.image.platform, &spec.layers, tree, &spec.workdir);
        Ok(key(&(start, mounts, env, &spec.setup_env, command)))
    }

    /// Whether [`set_up`] has nothing to run.
    pub async fn is_cached(cache: &Cache, spec: &Spec, command: &Command) -> Result<bool> {
        Ok(cache.existing(KIND, &Self::key(spec, &spec.tree, command).await?).await?.is_some())
    }

    /// Runs `command`, which must succeed, and packs what it left into `folder`.
    pub async fn pack(
        engine: &dyn Engine,
        spec: &Spec,
        command: &Command,
        timeout: Duration,
        folder: &Path,
    ) -> Result<()> {
        tracing::debug!(workdir = spec.workdir, "running `setup`");
        event::report(|| Activity::SettingUp(command.text()));
        let log = folder.join("setup.log");
        let ended = Self::start(engine, spec, command, timeout).await?.run(&log, folder).await?;
        if ended.exit.is_success() {
            return Ok(());
        }
        // The file is masked, and the output is not.
        let log = tokio::fs::read(log).await?;
        let help = missing_tool(spec, &log);
        Err(Problem::new(format!("`setup` {}{}", ended.exit, last_words(&log)))
            .help(help.unwrap_or("mend `setup` or the image".into()))
            .log(log))
    }
}

/// Returns `spec` with a tree and a layer that hold what the command left. `spec.tree` must be
/// named by its content, as the cache's entries are.
pub async fn set_up(
    engine: &dyn Engine,
    cache: &Cache,
    spec: &Spec,
    command: &Command,
    timeout: Duration,
) -> Result<Spec> {
    let build = |entry: PathBuf| async move {
        Setup::pack(engine, spec, command, timeout, &entry).await?;
        let (before, tree, changes) = (spec.tree.clone(), entry.join("tree"), entry.join(Setup::INSIDE));
        blocking(move || {
            link_tree(&before, &tree)?;
            layer::apply(BufReader::new(File::open(&changes)?), &tree, layer::Into::Tree, |_| {})?;
            Ok(fs::remove_file(changes)?)
        })
        .await
    };
    let entry = cache.entry(KIND, &Setup::key(spec, &spec.tree, command).await?, build).await?;
    let layers = spec.layers.iter().cloned().chain([entry.join(Setup::OUTSIDE)]).collect();
    Ok(Spec { tree: entry.join("tree"), layers, ..spec.clone() })
}

/// Changes when any file of a mount does. A toolchain has many, so a process looks once.
pub async fn state_of(mount: &Path) -> Result<String> {
    static KNOWN: LazyLock<Memo<String>> = LazyLock::new(Memo::default);
    let stamp = |it: &Metadata| (it.mode(), it.len(), it.ctime(), it.ctime_nsec());
    let root = mount.to_path_buf();
    let look = blocking(move || {
        let mut state = key(&root.metadata().ok().filter(Metadata::is_file).as_ref().map(stamp));
        walk(&root, |path, metadata| {
            state = key(&(&state, path.to_string_lossy(), (!metadata.is_dir()).then(|| stamp(metadata))));
            true
        });
        Ok(state)
    });
    KNOWN.get(mount.to_string_lossy().into(), look).await
}

/// The help line, if `log` misses a program that `tools` would bring.
pub(super) fn missing_tool(spec: &Spec, log: &[u8]) -> Option<String> {
    let name = missing_program(log).filter(|_| spec.image.source == ImageSource::Host)?;
    blocking_here(|| suggest_tool(&name))
}

/// The last program that a shell, `env` or make said it could not find.
fn missing_program(log: &[u8]) -> Option<String> {
    static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m): ['‘]?([\w.+-]+)['’]?: (?:(?:command )?not found|No such file or directory)$")
            .expect("the pattern is valid")
    });
    Some(COMPLAINT.captures_iter(&String::from_utf8_lossy(log)).last()?[1].into())
}

/// Three lines from the end of a log. Package managers close with advice, so they start at its first error.
pub(super) fn last_words(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines = log.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("npm warn"));
    let lines: Vec<_> = lines.collect();
    let openings = ["error", "npm error", "npm err!", "[error]", "err_", "fatal", "×"];
    let is_error = |at: &usize| openings.iter().any(|it| lines[*at].to_lowercase().starts_with(it));
    let first_error = (lines.len().saturating_sub(40)..lines.len()).find(is_error);
    let last = lines[first_error.unwrap_or(lines.len()).min(lines.len().saturating_sub(3))..].iter().take(3);
    let last: Vec<String> = last.map(|line| crate::secrets::cut_after(line, 200)).collect();
    if last.is_empty() { String::new() } else { format!(": {}", last.join(" | ")) }
}

#[test]
fn a_failure_is_quoted_from_its_cause() {
    let npm = "npm warn old\nnpm error code E404\nnpm error a\nnpm error b\nnpm error A complete log is in\n";
    assert_eq!(last_words(npm.as_bytes()), ": npm error code E404 | npm error a | npm error b");
    assert_eq!(last_words(b"a\nb\n\nc\nerror: d\n"), ": b | c | error: d");
}
