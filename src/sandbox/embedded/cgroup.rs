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
            let is_ours = own.as_ref().is_some_and(|own| vacate(own, std::process::id()));
            ["memory", "pids", "cpu"]
                .map(|controller| own.clone().filter(|own| delegate(own, controller, is_ours)))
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

/// Version 2 hands controllers down only from a cgroup with no process in it. So a runner that has one
/// to itself and its children, such as git, steps down with them. Says whether it is empty now.
fn vacate(own: &Path, runner: u32) -> bool {
    let leaf = own.join("veridiff-runner");
    // A child may fork while its siblings are moved.
    for _ in 0..20 {
        let members = fs::read_to_string(own.join("cgroup.procs")).unwrap_or_default();
        let members: Vec<u32> = members.lines().filter_map(|pid| pid.parse().ok()).collect();
        if members.is_empty() {
            return true;
        }
        if members.iter().any(|pid| is_a_stranger(*pid, runner)) || fs::create_dir_all(&leaf).is_err() {
            return false;
        }
        // The runner first, so that its next children are born there.
        for pid in [runner].into_iter().chain(members) {
            let _ = fs::write(leaf.join("cgroup.procs"), pid.to_string());
        }
    }
    false
}

/// A process that has just ended is none.
fn is_a_stranger(pid: u32, runner: u32) -> bool {
    let parent = |pid: &u32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::iter::successors(Some(pid), parent).find(|pid| [runner, 0].contains(pid)) == Some(0)
}

/// Hands a controller down to new cgroups, or finds that it has been.
fn delegate(own: &Path, controller: &str, is_ours: bool) -> bool {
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

#[test]
#[ignore = "needs root"]
fn a_runner_steps_down_with_its_children_and_moves_no_stranger() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let root = [ROOT.into(), Path::new(ROOT).join("unified")]
        .into_iter()
        .find(|it| it.join("cgroup.controllers").exists());
    let own = tempfile::Builder::new().prefix("veridiff-test-").tempdir_in(root.unwrap()).unwrap().keep();
    let join = || {
        let script = "echo $$ > $0/cgroup.procs; { echo; exec cat; } | cat; true";
        let mut member = Command::new("sh");
        member.args(["-c", script]).arg(&own).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut member = member.spawn().unwrap();
        member.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        member
    };
    let (mut runner, mut stranger) = (join(), join());
    let beside_a_stranger = vacate(&own, runner.id());
    stranger.wait().unwrap();
    let alone = vacate(&own, runner.id());
    let moved = fs::read_to_string(own.join("veridiff-runner/cgroup.procs")).unwrap_or_default();
    runner.wait().unwrap();
    let _ = fs::remove_dir(own.join("veridiff-runner")).and(fs::remove_dir(&own));
    assert_eq!((beside_a_stranger, alone, moved.lines().count()), (false, true, 3));
}
