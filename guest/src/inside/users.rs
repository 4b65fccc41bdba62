//! Who a command runs as, and how it becomes that user.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use super::protocol::{HOME, Owner};
use super::scan::Outside;

const FIRST_FREE_ID: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Identity {
    /// The guest's own ids.
    Guest,
    Other(Owner),
    /// The guest's ids, seen as these through a user namespace. It works where only one id exists,
    /// and all of root's files then appear as this user's.
    Alias(Owner),
}

impl Identity {
    /// `user` is `NAME` or `UID`, perhaps with `:GROUP`. One that the image lacks is added to it.
    pub fn of(user: &str, by_alias: bool, outside: &mut Outside) -> io::Result<Self> {
        let (name, group) = user.split_once(':').unwrap_or((user, ""));
        let accounts = entries("/etc/passwd");
        let known = accounts.iter().find(|it| it.name == name || name.parse() == Ok(it.id));
        let free = || (FIRST_FREE_ID..).find(|id| accounts.iter().all(|it| it.id != *id));
        let given = name.parse().ok().or((name == "root").then_some(0));
        let uid = known.map(|it| it.id).or(given).or_else(free).unwrap_or(FIRST_FREE_ID);
        let named_group = || entries("/etc/group").into_iter().find(|it| it.name == group).map(|it| it.id);
        let gid = group.parse().ok().or_else(named_group).or(known.and_then(|it| it.group)).unwrap_or(uid);
        let owner = Owner { uid, gid };

        let own = rustix::process::geteuid().as_raw();
        if own != 0 && own != uid {
            return Err(io::Error::other(format!(
                "it runs as user {own}, and only root can become `{user}`"
            )));
        }
        let name = if name.parse::<u32>().is_ok() { &format!("user{uid}") } else { name };
        register(name, owner, outside);
        Ok(match own == uid {
            true => Self::Guest,
            false if by_alias => Self::Alias(owner),
            false => Self::Other(owner),
        })
    }

    /// Who its files must be given to.
    pub fn owner(self) -> Option<Owner> {
        match self {
            Self::Other(owner) => Some(owner),
            Self::Guest | Self::Alias(_) => None,
        }
    }

    pub fn require_readable(self, path: &Path) -> io::Result<()> {
        let (Self::Other(Owner { uid, gid }), Ok(it)) = (self, path.metadata()) else { return Ok(()) };
        let own_rights = [(it.uid() == uid, 0o400), (it.gid() == gid, 0o040)].into_iter().find(|(is, _)| *is);
        if it.mode() & own_rights.map_or(0o004, |(_, right)| right) == 0 {
            let path = path.display();
            return Err(io::Error::other(format!(
                "user {uid} may not read {path}, for its mode on the host"
            )));
        }
        Ok(())
    }

    /// What a new process does to become it and lose every privilege. That makes system calls only.
    pub fn assumption(self) -> impl Fn() -> io::Result<()> + Send + Sync + 'static {
        let maps = match self {
            Self::Alias(Owner { uid, gid }) => vec![
                (c"/proc/self/setgroups", "deny".to_string()),
                (c"/proc/self/uid_map", format!("{uid} 0 1")),
                (c"/proc/self/gid_map", format!("{gid} 0 1")),
            ],
            _ => Vec::new(),
        };
        move || {
            if !maps.is_empty() {
                // SAFETY: the file table is not unshared, and the new process has one thread.
                unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER) }?;
            }
            for (file, line) in &maps {
                let file = rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::io::write(file, line.as_bytes())?;
            }
            drop_privileges(self.owner())
        }
    }
}

fn drop_privileges(user: Option<Owner>) -> io::Result<()> {
    let is_left = |it: &CapabilitySet| thread::capability_is_in_bounding_set(*it) != Ok(false);
    for capability in CapabilitySet::all().iter().filter(is_left) {
        // Refused where the guest has no capabilities, and then there is none to lose.
        let _ = thread::remove_capability_from_bounding_set(capability);
    }
    if let Some(user) = user {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySet::empty();
    thread::set_no_new_privs(true)?;
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}

/// Each set of system calls that a process may use here: its audit number, and its `unshare` and `clone`.
#[cfg(target_arch = "x86_64")]
const CALL_SETS: [(u32, u32, u32); 2] = [(0xc000_003e, 272, 56), (0x4000_0003, 310, 120)];
#[cfg(target_arch = "aarch64")]
const CALL_SETS: [(u32, u32, u32); 2] = [(0xc000_00b7, 97, 220), (0x4000_0028, 337, 120)];

/// A user namespace would give a command capabilities. Podman's filter allows one, and so does the
/// embedded engine's where the guest makes aliases. This one goes on top, with system calls only.
pub fn forbid_namespaces() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W};
    const X32: u32 = 0x4000_0000;
    let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
    let (load, give) = (|at| step(BPF_LD | BPF_W | BPF_ABS, 0, 0, at), |k| step(BPF_RET | BPF_K, 0, 0, k));
    let mut steps = CALL_SETS.map(|(set, unshare, clone)| {
        [
            load(4),
            step(BPF_JMP | BPF_JEQ | BPF_K, 0, 10, set),
            load(0),
            step(BPF_ALU | BPF_AND | BPF_K, 0, 0, !X32),
            // No filter can read its flags. Told that it is missing, libraries use `clone`.
            step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, libc::SYS_clone3 as u32),
            give(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, unshare),
            step(BPF_JMP | BPF_JEQ | BPF_K, 0, 3, clone),
            load(16),
            step(BPF_JMP | BPF_JSET | BPF_K, 0, 1, libc::CLONE_NEWUSER as u32),
            give(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            give(libc::SECCOMP_RET_ALLOW),
            // Where a call of another set goes on. After the last set there is no other.
            if set == CALL_SETS[0].0 { load(4) } else { give(libc::SECCOMP_RET_ALLOW) },
        ]
    });
    let steps = steps.as_flattened_mut();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the call reads `program` and its steps, which outlive it.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A line of /etc/passwd or /etc/group.
struct Entry {
    name: String,
    id: u32,
    group: Option<u32>,
}

fn entries(file: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let fields: Vec<_> = line.split(':').collect();
        let number = |at: usize| fields.get(at)?.parse().ok();
        Some(Entry { name: fields[0].into(), id: number(2)?, group: number(3) })
    };
    // A command may have left a FIFO there.
    let text = Path::new(file).is_file().then(|| fs::read(file).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(entry).collect()
}

/// Many programs refuse an id that has no name. A pod that is not root may not be allowed to add one.
pub fn register(name: &str, Owner { uid, gid }: Owner, outside: &mut Outside) {
    let lines = [
        ("/etc/passwd", uid, format!("{name}:x:{uid}:{gid}::{HOME}:/bin/sh")),
        ("/etc/group", gid, format!("{name}:x:{gid}:")),
    ];
    for (file, id, line) in lines {
        if entries(file).iter().all(|entry| entry.id != id) {
            append_line(file, &line, outside);
        }
    }
}

pub fn append_line(file: &str, line: &str, outside: &mut Outside) {
    let opened = OpenOptions::new().create(true).append(true).open(file);
    let _ = opened.and_then(|mut file| writeln!(file, "{line}"));
    // The image may have a link there.
    outside.note_ours(&fs::canonicalize(file).unwrap_or_default());
}

/// Gives a folder and all in it to `owner`.
pub fn hand_over(folder: &Path, owner: Owner, outside: &mut Outside) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        if entry.path().symlink_metadata()?.uid() != owner.uid {
            lchown(entry.path(), Some(owner.uid), Some(owner.gid))?;
            outside.note_ours(entry.path());
        }
    }
    Ok(())
}
