//! Lets commands rename a folder of an unprivileged overlay's lower half, as `git mv` does.
//!
//! The kernel refuses that, since it may not note where the folder came from. So every rename waits for
//! a thread of the guest, which first rebuilds such a folder in the upper half and then lets the call go on.
//! Nothing is allowed or refused here, so a command that changes its arguments meanwhile gains nothing.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, mpsc};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use walkdir::WalkDir;

use super::disk;
use super::protocol::LOWER;

const CALLS: &[libc::c_long] = &[
    libc::SYS_renameat,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

static REBUILDING: Mutex<()> = Mutex::new(());

/// From now on, for all that this thread starts.
pub fn assist(workdir: &Path) -> io::Result<()> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim().parse().is_ok_and(|scope: u8| scope > 1) {
        return Err(io::Error::other("`kernel.yama.ptrace_scope` hides what a command renames"));
    }
    let (workdir, (hand_over, handed)) = (workdir.canonicalize()?, mpsc::channel());
    // Before the filter, which its own renames must not wait for.
    std::thread::Builder::new().spawn(move || handed.recv().map(|listener| serve(&listener, &workdir)))?;
    hand_over.send(listen()?).map_err(io::Error::other)
}

/// Returns once no folder is half rebuilt, which a command that was killed may leave.
pub fn settle() {
    drop(REBUILDING.lock());
}

/// Keeps any folder from being rebuilt meanwhile, unless one already is.
pub fn hold_off() -> Option<MutexGuard<'static, ()>> {
    REBUILDING.try_lock().ok()
}

fn listen() -> io::Result<OwnedFd> {
    let step = |code: u32, jt: usize, k| libc::sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (index, call) in CALLS.iter().enumerate() {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, CALLS.len() - index, *call as u32));
    }
    steps.extend(
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|it| step(BPF_RET | BPF_K, 0, it)),
    );
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Since Linux 5.19, a signal need not interrupt a call that is being served.
    for wait in [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0] {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | wait;
        // SAFETY: the call reads `program` and its steps, and nothing else owns the descriptor that it gives.
        unsafe {
            let listener =
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program);
            if listener >= 0 {
                // Since Linux 6.6, this hands the processor straight from the caller to us and back.
                libc::ioctl(listener as i32, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1u64);
                return Ok(OwnedFd::from_raw_fd(listener as i32));
            }
        }
    }
    Err(io::Error::last_os_error())
}

fn serve(listener: &OwnedFd, workdir: &Path) {
    loop {
        // SAFETY: all zeroes is a valid record, and the call writes only that.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            // The caller was killed first.
            match io::Error::last_os_error().raw_os_error() {
                Some(libc::ENOENT | libc::EINTR) => continue,
                _ => return,
            }
        }
        for (start, address) in moved(&call.data) {
            let Some(folder) = folder_named(call.pid, start, address) else { continue };
            if folder.strip_prefix(workdir).is_ok_and(|name| Path::new(LOWER).join(name).is_dir()) {
                let _turn = REBUILDING.lock();
                // If this fails, the command gets the kernel's refusal.
                let _ = (folder != workdir).then(|| make_movable(&folder));
            }
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: the call reads only `answer`.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}

/// For each thing that a call moves: the descriptor that its name starts from, and that name's address.
fn moved(call: &libc::seccomp_data) -> Vec<(i32, u64)> {
    let [first, second, third, fourth, flags, _] = call.args;
    match libc::c_long::from(call.nr) {
        libc::SYS_renameat2 if flags as u32 & libc::RENAME_EXCHANGE != 0 => {
            vec![(first as i32, second), (third as i32, fourth)]
        }
        libc::SYS_renameat | libc::SYS_renameat2 => vec![(first as i32, second)],
        _ => vec![(libc::AT_FDCWD, first)],
    }
}

fn folder_named(process: u32, start: i32, address: u64) -> Option<PathBuf> {
    let mut name = [0; libc::PATH_MAX as usize];
    File::open(format!("/proc/{process}/mem")).ok()?.read_at(&mut name, address).ok()?;
    let name = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&name).ok()?.to_bytes()));
    let start = if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") };
    // By its components, since a closing slash would follow a link.
    let path: PathBuf = Path::new(&format!("/proc/{process}/{start}")).join(name).components().collect();
    name.file_name().and(path.symlink_metadata().ok()).filter(fs::Metadata::is_dir)?;
    path.canonicalize().ok()
}

fn make_movable(folder: &Path) -> io::Result<()> {
    let aside = folder.with_file_name(".veridiff-moving");
    if aside.symlink_metadata().is_ok() {
        return Ok(());
    }
    match fs::rename(folder, &aside) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            // The folder stays whole until its twin is.
            link_tree(folder, &aside).inspect_err(|_| drop(fs::remove_dir_all(&aside)))?;
            fs::remove_dir_all(folder)?;
        }
        Err(error) => return Err(error),
    }
    fs::rename(aside, folder)
}

/// New folders, with the same files in them. A link copies its file to the upper half.
fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut folders = Vec::new();
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let twin = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        let metadata = entry.metadata()?;
        disk::excuse(&metadata);
        if metadata.is_dir() {
            fs::create_dir(&twin)?;
            folders.push((twin, metadata));
        } else {
            fs::hard_link(entry.path(), twin)?;
        }
    }
    folders.into_iter().try_for_each(|(twin, was)| {
        File::open(&twin)?.set_modified(was.modified()?)?;
        fs::set_permissions(twin, was.permissions())
    })
}
