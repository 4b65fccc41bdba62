//! `tools`: programs from the host's `PATH`, added to `image: host` wherever they are installed.

mod find;
mod shown;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::spec::{DEFAULT_PATH, Spec, paths};
use crate::cache::{Memo, key};
use crate::error::{Problem, Result, blocking};
use crate::event::Events;
use crate::manifest::{Mount, Repo, Task};
use shown::Shown;

/// What a program starts by name, where no `#!` line says so.
const COMPANIONS: [(&str, &str); 7] = [
    ("cargo", "rustc"),
    ("mvn", "java"),
    ("gradle", "java"),
    ("pnpm", "node"),
    ("yarn", "node"),
    ("uv", "python3"),
    ("poetry", "python3"),
];
/// Where a project tells a version manager what it needs.
const VERSION_FILES: &str = "rust-toolchain rust-toolchain.toml .python-version .node-version .ruby-version \
    .go-version .java-version .tool-versions mise.toml .mise.toml";
/// Below the sandbox's home. Toolchains are read-only, so installers put their programs here.
const INSTALLED: [&str; 3] = [".local/bin", ".cargo/bin", "go/bin"];

/// The help line for a program that `image: host` lacks, if `tools` would bring it.
pub fn suggest_tool(name: &str) -> Option<String> {
    let found = find::first(name).filter(|_| !name.contains('/'))?;
    Some(format!("{name} is on this machine's PATH, at {}: add `tools: [{name}]`", found.display()))
}

pub fn require_tool(name: &str) -> Result<PathBuf> {
    find::first(name).ok_or_else(|| {
        Problem::new(format!("`tools` names {name}, which is not on this machine's PATH"))
            .help("install it or add its folder to PATH; an alias or a shell function will not do")
    })
}

/// Adds the task's tools to `spec`, whose image gets a digest that changes with them.
pub async fn add(spec: &mut Spec, task: &Task, events: &Events) -> Result<()> {
    static KNOWN: LazyLock<Memo<Arc<Toolset>>> = LazyLock::new(Memo::default);
    let repo = match &task.repo {
        Repo::Path(path) => Some(path.clone()),
        Repo::Url(_) | Repo::Image => None,
    };
    let (names, tree, project) = (task.tools.clone(), spec.tree.clone(), repo.clone());
    let start = task.start_in.clone().unwrap_or_default();
    let places = blocking(move || Ok(places_to_ask(&tree, project, &start))).await?;
    // Commits that pin no version share one answer.
    let name = key(&(&names, &places));
    let gather = async {
        let tools = blocking(move || Toolset::gather(&names, &places)).await?;
        tools.warnings.iter().for_each(|warning| events.warn(warning.clone()));
        Ok(Arc::new(tools))
    };
    let tools = KNOWN.get(name, gather).await?;

    let is_mounted = |path: &Path| spec.mounts.iter().any(|mount| path.starts_with(&mount.path));
    for path in tools.shown.paths.iter().filter(|path| !is_mounted(path)) {
        if path.starts_with(&spec.workdir) {
            return Err(Problem::new(format!(
                "`tools` needs {}, where the clone is mounted",
                path.display()
            ))
            .help("set `workdir` to another path"));
        }
        spec.tools.push(Mount { host: path.clone(), path: path.to_string_lossy().into() });
    }
    spec.links.extend(tools.shown.links.clone());
    if let Some(repo) = repo.filter(|_| tools.shown.has_python) {
        let (tools, tree, workdir) = (tools.clone(), spec.tree.clone(), PathBuf::from(&spec.workdir));
        spec.links.extend(blocking(move || Ok(tools.links_to_clone(&repo, &tree, &workdir))).await?);
    }
    spec.links.retain(|link, _| !link.starts_with(&spec.workdir) && !is_mounted(link));
    spec.env.insert("PATH".into(), tools.path(spec.env.get("PATH")));
    spec.image.env.extend(tools.env.clone());
    spec.image.digest = format!("host:{}", key(&(&spec.image.digest, &tools.stamp, &tools.env)));
    Ok(())
}

/// A version manager answers by the folder. The last is for a project whose version is not installed.
fn places_to_ask(tree: &Path, repo: Option<PathBuf>, start: &str) -> Vec<PathBuf> {
    let has_one =
        |folder: &Path| VERSION_FILES.split_whitespace().any(|it| tree.join(folder).join(it).is_file());
    let pins_a_version = Path::new(start).ancestors().any(has_one);
    let repo = repo.map(|repo| repo.join(start));
    let places = [pins_a_version.then(|| tree.join(start)), repo.filter(|it| it.is_dir()), Some("/".into())];
    places.into_iter().flatten().collect()
}

#[derive(Default)]
struct Toolset {
    shown: Shown,
    /// For the sandbox's `PATH`, each by its place on the host's.
    folders: Vec<(usize, PathBuf)>,
    env: BTreeMap<String, String>,
    stamp: String,
    warnings: Vec<Problem>,
}

impl Toolset {
    fn gather(names: &[String], places: &[PathBuf]) -> Result<Self> {
        let mut tools = Self::default();
        let (mut pending, mut seen) = (VecDeque::from(names.to_vec()), Vec::new());
        while let Some(name) = pending.pop_front() {
            if seen.contains(&name) {
                continue;
            }
            match tools.add(&name, places) {
                Err(problem) if names.contains(&name) => return Err(problem),
                _ => {}
            }
            pending.extend(COMPANIONS.iter().filter(|(tool, _)| *tool == name).map(|(_, it)| it.to_string()));
            pending.extend(tools.shown.wanted.drain(..));
            seen.push(name);
        }
        for python in find::pythons_of_uv().iter().filter(|_| seen.iter().any(|name| name == "uv")) {
            tools.shown.add_program(python);
            tools.folders.extend(python.parent().map(|folder| (usize::MAX, folder.into())));
        }
        tools.folders.sort_by_key(|(place, _)| *place);
        tools.shown.settle();
        if let Ok(packages) = std::env::join_paths(&tools.shown.user_packages)
            && !packages.is_empty()
        {
            tools.env.insert("PYTHONPATH".into(), packages.to_string_lossy().into());
        }
        tools.env.insert("NPM_CONFIG_PREFIX".into(), format!("{}/.local", paths::HOME));
        tools.stamp = key(&(tools.shown.stamp(), tools.path(None)));
        Ok(tools)
    }

    fn add(&mut self, name: &str, places: &[PathBuf]) -> Result<()> {
        let first = require_tool(name)?;
        let program = match find::manager_of(&first) {
            Some(manager) => self.behind_shim(&manager, name, places)?,
            None => first.clone(),
        };
        self.shown.add_program(&program);
        let place = find::host_path().iter().position(|folder| Some(&**folder) == first.parent());
        self.folders.extend(place.zip(program.parent().map(PathBuf::from)));
        if name == "java" {
            self.add_java_home(&program);
        }
        Ok(())
    }

    fn behind_shim(&mut self, manager: &Path, name: &str, places: &[PathBuf]) -> Result<PathBuf> {
        let by = manager.file_name().unwrap_or_default().display();
        let answer = |(at, place): (usize, &PathBuf)| Some((at, find::ask(manager, name, place)?));
        let Some((at, program)) = places.iter().enumerate().find_map(answer) else {
            return Err(Problem::new(format!("`tools` names {name}, but {by} has no version of it to run"))
                .help(format!("see what `{by} which {name}` says")));
        };
        if at > 0 && self.warnings.is_empty() {
            let message =
                format!("{by} lacks the {name} that the project asks for, so {} is used", program.display());
            self.warnings.push(Problem::new(message).help(format!("install that version with {by}")));
        }
        Ok(program)
    }

    /// Maven and Gradle go by the variable before the `PATH`.
    fn add_java_home(&mut self, java: &Path) {
        let named = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
        let java = named.filter(|java| find::is_program(java)).unwrap_or(java.into());
        self.shown.add_program(&java);
        if let Some(home) = java.canonicalize().ok().as_deref().and_then(|java| java.ancestors().nth(2)) {
            self.env.insert("JAVA_HOME".into(), home.to_string_lossy().into());
        }
    }

    /// The host's order decides between two programs of one name. A task's `own` folders stay in front.
    fn path(&self, own: Option<&String>) -> String {
        let is_system = |folder: &str| DEFAULT_PATH.split(':').any(|system| system == folder);
        let own = own.map_or(DEFAULT_PATH, |own| own).split(':');
        let (front, back) = (own.clone().take_while(|it| !is_system(it)), own);
        let system =
            find::host_path().into_iter().enumerate().filter(|(_, it)| is_system(&it.to_string_lossy()));
        let mut ours: Vec<_> = self.folders.iter().cloned().chain(system).collect();
        ours.sort_by_key(|(place, _)| *place);
        let installed = INSTALLED.iter().map(|folder| format!("{}/{folder}", paths::HOME));
        let ours = installed.chain(ours.iter().map(|(_, folder)| folder.to_string_lossy().into()));
        let all: indexmap::IndexSet<String> =
            front.map(String::from).chain(ours).chain(back.map(String::from)).collect();
        Vec::from_iter(all).join(":")
    }

    /// An editable install names the project by its host path, which must lead to the clone.
    fn links_to_clone(&self, repo: &Path, tree: &Path, workdir: &Path) -> Vec<(PathBuf, PathBuf)> {
        let shown = || self.shown.paths.iter().chain(self.shown.links.keys());
        let is_free = |path: &Path| !shown().any(|shown| shown.starts_with(path));
        if is_free(repo) {
            return vec![(repo.into(), workdir.into())];
        }
        let names = std::fs::read_dir(tree).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.map(|name| (repo.join(&name), workdir.join(name))).filter(|(link, _)| is_free(link)).collect()
    }
}
