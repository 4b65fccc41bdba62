//! For `doctor`: tries the programs that a task names in a sandbox, with no clone and no `setup`.

use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use indexmap::IndexSet;

use super::commands::run_checks;
use super::obstacles::advice;
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::event::Events;
use crate::facts::Obstacle;
use crate::manifest::{Command, Task};
use crate::sandbox::{Ended, Engine, Exec, Sandbox, Spec};
use crate::secrets::cut_after;
use crate::shell;

const PATIENCE: Duration = Duration::from_secs(30);

/// The programs that a task starts by name.
#[derive(PartialEq, Eq)]
pub struct Programs {
    /// They must be there from the start.
    needed: IndexSet<String>,
    /// An earlier step may yet install or define these.
    later: IndexSet<String>,
}

impl Programs {
    pub fn of(task: &Task) -> Self {
        let mut programs = Self { needed: task.tools.iter().cloned().collect(), later: IndexSet::new() };
        task.setup.iter().for_each(|setup| programs.add(setup, true));
        for service in task.services.iter().filter(|service| service.image.is_none()) {
            service.run.iter().chain(&service.ready).for_each(|it| programs.add(it, task.setup.is_none()));
        }
        run_checks(task).for_each(|(_, command)| programs.add(command, task.setup.is_none()));
        programs.later.retain(|name| !programs.needed.contains(name));
        programs
    }

    fn add(&mut self, command: &Command, comes_first: bool) {
        let mut is_certain = comes_first && !["PATH=", "()"].iter().any(|sign| command.text().contains(sign));
        for step in shell::steps(command).iter().filter(|step| !["cd", "exit"].contains(&step.program())) {
            let name = &step.words[0].text;
            if name.chars().all(|letter| letter.is_alphanumeric() || "._+-".contains(letter)) {
                if is_certain && !step.has_fallback { &mut self.needed } else { &mut self.later }
                    .insert(name.clone());
            }
            is_certain = false;
        }
    }

    /// Says what it found, or which program is missing.
    pub async fn try_out(
        &self,
        task: &Task,
        engine: &dyn Engine,
        cache: &Cache,
        events: &Events,
    ) -> Result<Vec<String>> {
        let empty = cache.scratch()?;
        tokio::fs::create_dir_all(empty.path().join(task.start_in.as_deref().unwrap_or_default())).await?;
        let mut spec = Spec::new(
            engine.image_for(&task.image, task.platform).await?,
            empty.path().into(),
            &task.workdir,
        );
        spec.mounts.clone_from(&task.mounts);
        spec.add_env(&task.env)?;
        spec.provide(task, engine, cache, events).await?;
        let mut sandbox = Sandbox::start(engine, &spec).await?;
        let mut lines = Vec::new();
        for name in self.needed.iter().chain(&self.later) {
            let found = run(&mut sandbox, r#"command -v "$0""#, name).await?;
            let help = || advice(task, &Obstacle::MissingProgram(name.clone()));
            if task.tools.contains(name) {
                let asked =
                    run(&mut sandbox, r#"said=$("$0" --version 2>&1) && echo "$said" || "$0" version"#, name)
                        .await?;
                if asked.exit.could_not_start() {
                    let message = format!("{name} does not start in the sandbox: {}", first_line(&asked));
                    return Err(Problem::new(message).help("bring what it lacks with `mounts`"));
                }
                let version = asked.exit.is_success().then(|| format!(", {}", first_line(&asked)));
                lines.push(format!("{name}: {}{}", first_line(&found), version.unwrap_or_default()));
            } else if found.exit.is_success() {
                lines.extend(
                    found.output.starts_with(b"/").then(|| format!("{name}: {}", first_line(&found))),
                );
            } else if self.needed.contains(name) {
                return Err(Problem::new(format!("{name} is not installed in the task's image")).help(help()));
            } else {
                lines.push(format!("{name}: not there yet; unless an earlier step brings it, {}", help()));
            }
        }
        if lines.is_empty() {
            lines.push("its sandbox starts".into());
        }
        Ok(lines.iter().map(|line| sandbox.secrets().mask_text(line)).collect())
    }
}

async fn run(sandbox: &mut Sandbox, script: &str, name: &str) -> Result<Ended> {
    let argv = ["/bin/sh", "-c", script, name].map(String::from).into();
    sandbox.run(Exec::new(argv, PATIENCE), Path::new("/dev/null")).await
}

fn first_line(ended: &Ended) -> String {
    let line = ended.output.trim().lines().next().unwrap_or_default().to_str_lossy();
    cut_after(&console::strip_ansi_codes(&line), 120)
}
