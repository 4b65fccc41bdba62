//! Memory, process and CPU limits, in cgroups made below the runner's own.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::guest::memory;
use crate::guest::protocol::Halt;
use crate::sandbox::Spec;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "veridiff-sandbox-";

/// For each controller, the cgroup in which this user may make more.
#[derive(Default)]
pub struct Available {
    pub memory: Option<PathBuf>,
    pub pids: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
    unified: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    parent: PathBuf,
    /// Where the sandbox sees it.
    view: PathBuf,
    /// The file that takes a new member.
    members: String,
    settings: Vec<(String, String)>,
}

impl Available {
    pub fn find() -> Self {
        let unified = Path::new(ROOT).join("cgroup.controllers").exists();
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = |controller: &str| {
            memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                let folder = Path::new(ROOT).join(controller).join(path);
                let may_write = rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).is_ok();
                (controllers.split(',').any(|name| name == controller) && may_write).then_some(folder)
            })
        };
        let [memory, pids, cpu] = if unified {
            let own = own("");
            ["memory", "pids", "cpu"].map(|controller| own.clone().filter(|own| delegate(own, controller)))
        } else {
            ["memory", "pids", "cpu"].map(own)
        };
        Self { memory, pids, cpu, unified }
    }

    pub fn plans(&self, spec: &Spec) -> Vec<Plan> {
        let memory = spec.memory().to_string();
        let quota = spec.limits.cpus.map(|cpus| ((cpus * 100_000.0) as u64).max(1000));
        let (memory, cpu) = if self.unified {
            let cpu = quota.map(|quota| ("cpu.max", format!("{quota} 100000")));
            ([("memory.max", memory), ("memory.swap.max", "0".into())], cpu)
        } else {
            let cpu = quota.map(|quota| ("cpu.cfs_quota_us", quota.to_string()));
            ([("memory.limit_in_bytes", memory.clone()), ("memory.memsw.limit_in_bytes", memory)], cpu)
        };
        let wanted = [
            ("memory", &self.memory, Vec::from(memory)),
            ("pids", &self.pids, vec![("pids.max", spec.pids_with_guest().to_string())]),
            ("cpu", &self.cpu, Vec::from_iter(cpu)),
        ];
        let mut plans: Vec<Plan> = Vec::new();
        for (controller, parent, settings) in wanted {
            let Some(parent) = parent.clone().filter(|_| !settings.is_empty()) else { continue };
            let settings = settings.into_iter().map(|(file, value)| (file.to_string(), value));
            match plans.first_mut() {
                Some(only) if self.unified => only.settings.extend(settings),
                _ => {
                    // Moving one thread, unlike a process, takes no machine-wide lock.
                    let (view, members) =
                        if self.unified { ("", "cgroup.procs") } else { (controller, "tasks") };
                    let view = Path::new(ROOT).join(view);
                    plans.push(Plan { parent, view, members: members.into(), settings: settings.collect() });
                }
            }
        }
        plans
    }

    /// Removes the empty cgroups whose maker is dead.
    pub fn sweep(&self) -> usize {
        let parents = [&self.memory, &self.pids, &self.cpu].into_iter().flatten();
        let children = parents.filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
        let orphans = children.filter(|child| {
            let name = child.file_name();
            let maker = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
            maker.is_some_and(|pid| !Path::new("/proc").join(pid).exists())
        });
        orphans.filter(|orphan| fs::remove_dir(orphan.path()).is_ok()).count()
    }
}

/// Hands a controller down to new cgroups. Version 2 allows that only in a cgroup with no process
/// in it, so a runner that has one to itself first steps down into a child.
fn delegate(own: &Path, controller: &str) -> bool {
    let members = fs::read_to_string(own.join("cgroup.procs")).unwrap_or_default();
    let is_alone = members.trim() == std::process::id().to_string();
    if is_alone {
        let leaf = own.join("veridiff-runner");
        let _ = fs::create_dir_all(&leaf).and_then(|()| fs::write(leaf.join("cgroup.procs"), "0"));
    }
    let is_ours = is_alone || members.trim().is_empty();
    if is_ours {
        let _ = fs::write(own.join("cgroup.subtree_control"), format!("+{controller}"));
    }
    let handed_down = fs::read_to_string(own.join("cgroup.subtree_control")).unwrap_or_default();
    handed_down.split_whitespace().any(|name| name == controller)
}

/// One sandbox's cgroups, removed on drop.
pub struct Cgroups<'a>(Vec<(PathBuf, &'a Plan)>);

impl<'a> Cgroups<'a> {
    pub fn create(plans: &'a [Plan]) -> Result<Self> {
        let mut made = Self(Vec::new());
        let name = format!("{PREFIX}{}-{:08x}", std::process::id(), fastrand::u32(..));
        for plan in plans {
            let folder = plan.parent.join(&name);
            fs::create_dir(&folder).context(|| "cannot make a cgroup")?;
            made.0.push((folder.clone(), plan));
            // A kernel that does not count swap has no file for it.
            for (file, value) in plan.settings.iter().filter(|(file, _)| folder.join(file).exists()) {
                fs::write(folder.join(file), value).context(|| format!("cannot set {file} to {value}"))?;
            }
        }
        Ok(made)
    }

    pub fn join(&self) -> Result<()> {
        let mut cgroups = self.0.iter();
        cgroups
            .try_for_each(|(folder, plan)| fs::write(folder.join(&plan.members), "0"))
            .context(|| "cannot join a cgroup")
    }

    pub fn views(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        self.0.iter().map(|(folder, plan)| (folder.as_path(), plan.view.clone()))
    }

    pub fn memory_kill(&self) -> Option<Halt> {
        self.0.iter().find_map(|(folder, _)| memory::Cgroup::at(folder))?.kill_since(Default::default())
    }
}

impl Drop for Cgroups<'_> {
    fn drop(&mut self) {
        for (folder, _) in &self.0 {
            let _ = fs::remove_dir(folder);
        }
    }
}
