//! Looks for what would keep a program or a script from starting.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::protocol::{Flaw, Need, Obstacle, Role, Run};

/// As ELF numbers it.
const THIS_CPU: Option<u64> = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => Some(62),
    b"aarch64" => Some(183),
    b"riscv64" => Some(243),
    _ => None,
};

/// The first need that is not met, should the command start.
pub fn unmet(run: &Run) -> Option<Obstacle> {
    // A command that starts in an image for another CPU is emulated, and so are the programs that it needs.
    let emulated = run.needs.first().and_then(|_| number(&head("/bin/sh".as_ref())?, 18, 2));
    run.needs.iter().find_map(|need| obstacle(need, run, emulated))
}

/// Why the kernel would not execute a program.
pub fn refusal(need: &Need, run: &Run) -> Option<Obstacle> {
    obstacle(need, run, None)
}

fn obstacle(need: &Need, run: &Run, emulated: Option<u64>) -> Option<Obstacle> {
    let path = run.env.get("PATH").map_or("", |path| path);
    let place = Place { folder: run.folder.join(&need.folder), path, emulated };
    let file = place.folder.join(&need.name);
    let flaw = match need.role {
        Role::Program => place.flaw_of_program(&need.name)?,
        Role::Folder | Role::Script => (!file.exists()).then_some(Flaw::Missing)?,
        // A shell may also look for its script among the programs.
        Role::ShellScript if !file.exists() => place.find(&need.name).is_none().then_some(Flaw::Missing)?,
        Role::ShellScript => {
            head(&file)?.lines_with_terminator().next()?.ends_with(b"\r\n").then_some(Flaw::CrlfLineEnds)?
        }
    };
    Some(Obstacle { need: need.clone(), flaw })
}

struct Place<'a> {
    folder: PathBuf,
    path: &'a str,
    /// A second CPU whose programs run.
    emulated: Option<u64>,
}

impl Place<'_> {
    fn find(&self, program: &str) -> Option<PathBuf> {
        let folders = if program.contains('/') { "" } else { self.path };
        let files = || folders.split(':').map(|folder| self.folder.join(folder).join(program));
        files().find(|file| is_executable(file)).or_else(|| files().find(|file| file.exists()))
    }

    fn flaw_of_program(&self, name: &str) -> Option<Flaw> {
        let Some(file) = self.find(name) else { return Some(Flaw::Missing) };
        if !is_executable(&file) {
            return Some(Flaw::NotExecutable);
        }
        let head = head(&file)?;
        let missing = |name: &str| self.find(name).is_none().then(|| Flaw::MissingInterpreter(name.into()));
        if head.starts_with(b"\x7fELF") {
            if THIS_CPU.is_some() && ![THIS_CPU, self.emulated.or(THIS_CPU)].contains(&number(&head, 18, 2)) {
                return Some(Flaw::OtherCpu);
            }
            return missing(loader(&head)?);
        }
        let line = head.split_str("\n").next()?;
        let Some(line) = line.strip_prefix(b"#!") else {
            return line.ends_with(b"\r").then_some(Flaw::CrlfLineEnds);
        };
        let mut words = line.to_str().ok()?.split([' ', '\t']).filter(|word| !word.is_empty());
        let mut interpreter = words.next()?;
        if interpreter.ends_with("/env") && self.find(interpreter).is_some() {
            interpreter = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
        }
        // Python and others take such line ends, as long as their own name is spared.
        if interpreter.ends_with('\r') || interpreter.ends_with("sh") && line.ends_with(b"\r") {
            return Some(Flaw::CrlfLineEnds);
        }
        missing(interpreter)
    }
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// The regular file at a path that a command may have tampered with.
pub fn open_regular(path: &Path) -> Option<File> {
    // Non-blocking, because a command may have left a FIFO there.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    // A link into /proc would be read with the guest's rights, not the command's.
    let is_in_proc = rustix::fs::fstatfs(&file).ok()?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    let is_regular = file.metadata().ok()?.is_file();
    (is_regular && !is_in_proc).then_some(file)
}

fn head(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::with_capacity(4096);
    open_regular(file)?.take(4096).read_to_end(&mut head).ok().map(|_| head)
}

/// Little-endian.
fn number(bytes: &[u8], at: u64, length: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(at).ok()?..)?.get(..length)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// The `PT_INTERP` of a 64-bit program: glibc's is missing on Alpine, for one.
fn loader(elf: &[u8]) -> Option<&str> {
    let (table, size, count) = (number(elf, 32, 8)?, number(elf, 54, 2)?, number(elf, 56, 2)?);
    let mut headers = (0..count).map(|index| table.saturating_add(index * size));
    let header = headers.find(|header| number(elf, *header, 4) == Some(3))?;
    let name = elf.get(usize::try_from(number(elf, header + 8, 8)?).ok()?..)?;
    name.split_once_str("\0")?.0.to_str().ok()
}
