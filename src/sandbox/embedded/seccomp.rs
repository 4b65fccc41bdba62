//! The system calls that a sandbox may not make: those that Docker's default profile refuses.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::error::Result;

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS_acct, SYS_add_key, SYS_bpf, SYS_chroot, SYS_clock_settime, SYS_delete_module, SYS_fanotify_init,
    SYS_finit_module, SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_get_mempolicy, SYS_init_module,
    SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup, SYS_kcmp, SYS_kexec_file_load, SYS_kexec_load,
    SYS_keyctl, SYS_lookup_dcookie, SYS_mbind, SYS_migrate_pages, SYS_mount, SYS_mount_setattr, SYS_move_mount,
    SYS_move_pages, SYS_nfsservctl, SYS_open_by_handle_at, SYS_open_tree, SYS_perf_event_open, SYS_pidfd_getfd,
    SYS_pivot_root, SYS_process_madvise, SYS_quotactl, SYS_quotactl_fd, SYS_reboot, SYS_request_key,
    SYS_set_mempolicy, SYS_set_mempolicy_home_node, SYS_setdomainname, SYS_sethostname, SYS_setns, SYS_settimeofday,
    SYS_swapoff, SYS_swapon, SYS_syslog, SYS_umount2, SYS_unshare, SYS_userfaultfd, SYS_vhangup,
    #[cfg(target_arch = "x86_64")] SYS_ioperm,
    #[cfg(target_arch = "x86_64")] SYS_iopl,
    #[cfg(target_arch = "x86_64")] SYS_sysfs,
    #[cfg(target_arch = "x86_64")] SYS_uselib,
    #[cfg(target_arch = "x86_64")] SYS_ustat,
];

/// `futex_requeue`. Later calls have not been reviewed, and the x32 numbers lie above it too.
const LAST_REVIEWED: u32 = 456;

/// With `aliases`, the guest may make user namespaces, and itself refuses them to its commands.
pub fn install(aliases: bool) -> Result<()> {
    // A keeper's children share its memory, so the first makes it for all.
    static PROGRAMS: [OnceLock<Result<BpfProgram>>; 2] = [const { OnceLock::new() }; 2];
    let program = PROGRAMS[usize::from(aliases)].get_or_init(|| program(aliases));
    Ok(seccompiler::apply_filter(program.as_ref().map_err(Clone::clone)?)?)
}

fn program(aliases: bool) -> Result<BpfProgram> {
    let rule = |tests: &[(u8, SeccompCmpOp, u64)]| {
        let tests = tests.iter().cloned();
        let tests =
            tests.map(|(at, test, value)| SeccompCondition::new(at, SeccompCmpArgLen::Dword, test, value));
        SeccompRule::new(tests.collect::<Result<_, _>>()?)
    };
    let any_of = |at, values: &[u64]| -> Result<Vec<_>, _> {
        values.iter().map(|value| rule(&[(at, SeccompCmpOp::Eq, *value)])).collect()
    };
    let namespaces =
        [CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET];
    let new_namespace = namespaces.map(|flag| rule(&[(0, SeccompCmpOp::MaskedEq(flag as u64), flag as u64)]));
    let unusual_personality =
        [0, 0x8, 0x20000, 0x20008, 0xffff_ffff].map(|usual| (0, SeccompCmpOp::Ne, usual));

    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    rules.insert(SYS_clone, new_namespace.into_iter().collect::<Result<_, _>>()?);
    if aliases {
        rules.insert(SYS_unshare, vec![rule(&[(0, SeccompCmpOp::Ne, CLONE_NEWUSER as u64)])?]);
    }
    rules.insert(SYS_personality, vec![rule(&unusual_personality)?]);
    rules.insert(SYS_socket, any_of(0, &[AF_VSOCK as u64, AF_ALG as u64])?);
    rules.insert(SYS_ioctl, any_of(1, &[TIOCSTI as _, TIOCLINUX as _])?);
    let refuse = SeccompAction::Errno(EPERM as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;

    // seccompiler cannot compare a call's number by size. "No such call" makes libraries fall
    // back, as from clone3, whose flags no filter can read, to clone.
    let step = |code: u32, jt, jf, k| seccompiler::sock_filter { code: code as u16, jt, jf, k };
    let mut program = vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGT | BPF_K, 1, 0, LAST_REVIEWED),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_clone3 as u32),
        step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    // It would spend five steps on each of these, and the kernel tries every call on the whole program.
    let refused: Vec<_> = REFUSED.iter().filter(|call| !aliases || **call != SYS_unshare).collect();
    for (place, call) in refused.iter().enumerate() {
        let later = u8::try_from(refused.len() - 1 - place)?;
        program.push(step(BPF_JMP | BPF_JEQ | BPF_K, later, u8::from(later == 0), **call as u32));
    }
    program.push(step(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM as u32));
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}
