//! What the host and the guest say to each other.
//!
//! A frame is a kind, a channel, a length and a payload. Channel 0 carries one request at a time,
//! with its data in either direction. Every other channel is a relayed connection.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::proof::{Inodes, Look};

pub const HOME: &str = "/veridiff/home";
/// Where an engine shows an overlay's two halves, read-only, so that a scan costs only the changes.
pub const LOWER: &str = "/veridiff/.overlay/lower";
pub const UPPER: &str = "/veridiff/.overlay/upper";

pub const HEADER: usize = 9;
/// The most data in one frame.
pub const CHUNK: usize = 32 * 1024;
/// Frames of a relayed connection that may be unacknowledged.
pub const WINDOW: usize = 8;
pub const MOST_CONNECTIONS: usize = 128;
pub const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A request or a reply, as JSON.
    Control,
    Data,
    End,
    /// A connection to the port in the payload.
    Open,
    Ack,
    /// The connection is gone in both directions.
    Reset,
    /// Ends the running command.
    Stop,
    Heartbeat,
}

pub fn frame(kind: Kind, channel: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload].concat()
}

/// The kind, the channel and the payload's length.
pub fn parse_header([kind, c0, c1, c2, c3, l0, l1, l2, l3]: [u8; HEADER]) -> io::Result<(Kind, u32, usize)> {
    use Kind::*;
    let kinds = [Control, Data, End, Open, Ack, Reset, Stop, Heartbeat];
    let kind = *kinds.get(usize::from(kind)).ok_or_else(|| io::Error::other("a frame of an unknown kind"))?;
    Ok((kind, u32::from_be_bytes([c0, c1, c2, c3]), u32::from_be_bytes([l0, l1, l2, l3]) as usize))
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With a `user`, the guest stays root and commands run as that user.
    Open {
        user: Option<Owner>,
        /// Whether other users are made with user namespaces, and not with ids of their own.
        aliases: bool,
        workdir: PathBuf,
        folders: Vec<PathBuf>,
        /// Symbolic links to make where nothing is, and their targets.
        links: BTreeMap<PathBuf, PathBuf>,
    },
    /// Fails unless each path looks as given, and a command can write in these folders and the workdir.
    Prove {
        samples: Vec<(PathBuf, Look)>,
        writable: Vec<PathBuf>,
        privileged: bool,
    },
    Identify {
        paths: Vec<PathBuf>,
    },
    /// The workdir is an overlay that cannot rename a lower folder without the guest's help.
    AssistRenames,
    /// Makes this the user of later commands, and gives it these folders.
    Become {
        user: String,
        folders: Vec<PathBuf>,
        /// It fails if that user cannot read one of these.
        mounts: Vec<PathBuf>,
    },
    /// Notes the present state of `root`, for `Changes` and `Selection::Changed`.
    Watch {
        root: PathBuf,
        overlay: bool,
        with_git: bool,
    },
    /// Takes a layer.
    Put {
        root: PathBuf,
        for_user: bool,
    },
    /// Gives the command's output.
    Run(Run),
    /// Starts a command that outlives the others. Its folder is made if need be.
    Serve {
        name: String,
        run: Run,
    },
    /// Gives the end of a service's output, and tries `port`.
    Service {
        name: String,
        port: Option<u16>,
    },
    /// What has been written since the first `Serve` is the services', and no change.
    ServicesReady,
    EndServices,
    /// Connects to a port of the loopback, and opens a channel for it.
    Dial {
        port: u16,
    },
    Read {
        path: PathBuf,
        limit: u64,
    },
    /// Gives an `Entry` for all that may have changed.
    Changes {
        root: PathBuf,
    },
    /// Gives an `Entry` for each file that a command wrote outside the workdir.
    Strays,
    /// Gives a layer.
    Pack {
        root: PathBuf,
        selection: Selection,
    },
    /// Zero means any port.
    Listen {
        port: u16,
    },
    /// A number that changes when anything is written. A sandbox that has met its memory limit gives none.
    Fingerprint,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Selection {
    /// Takes the paths, each ended by NUL.
    Listed,
    Changed,
    All,
}

pub fn split_paths(names: &[u8]) -> impl Iterator<Item = &Path> {
    names
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
        .map(|name| Path::new(OsStr::from_bytes(name)))
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// In place of the sandbox's user, where the guest can change users.
    pub user: Option<String>,
    pub folder: PathBuf,
    pub timeout: Duration,
    /// Past this, only the head and the tail are kept.
    pub output_limit: u64,
    pub privileged: bool,
    pub leave_running: bool,
    pub bounds: Bounds,
    /// What the command cannot do without, in the order in which it needs them.
    pub needs: Vec<Need>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub name: String,
    /// Where a relative name starts. It may itself be relative to the command's `folder`.
    pub folder: PathBuf,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Folder,
    Program,
    /// An interpreter is given it.
    Script,
    ShellScript,
}

/// Why a command cannot start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub need: Need,
    pub flaw: Flaw,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    Missing,
    NotExecutable,
    OtherCpu,
    /// No program, as far as the kernel can tell.
    UnknownFormat,
    CrlfLineEnds,
    /// The one after `#!`, or a compiled program's loader.
    MissingInterpreter(String),
}

/// The limits that the guest itself enforces. It gets `memory` and `pids` where no cgroup does.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bounds {
    pub disk: u64,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Comes any number of times before `Ended`, for the case that the guest is killed with its command.
    NearMemoryLimit(bool),
    Ended(Outcome),
    File {
        size: u64,
        changed_at: i64,
    },
    Missing,
    Service {
        /// As a shell would give it, once the service has ended.
        status: Option<i32>,
        listens: bool,
    },
    Port(u16),
    Fingerprint(u64),
    Inodes(Inodes),
    Failed(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub halt: Option<Halt>,
    pub truncated: bool,
    /// The kernel would not execute the program.
    pub refused: Option<Obstacle>,
    /// The first of the `needs` that was not met when the command started.
    pub unmet: Option<Obstacle>,
    /// It wrote as much as the disk had room for, while within its limit.
    pub could_have_filled_disk: bool,
    /// Time in which the sandbox did not run, and which was not counted.
    pub frozen: Duration,
}

/// Why a command did not run its course.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Halt {
    Asked,
    Time,
    Memory,
    Processes,
    Disk,
    /// The filesystem filled up while the command was within its limit.
    NoSpace,
    /// A process was killed for memory while the sandbox was within its limit.
    HostMemory,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub shape: Shape,
    pub size: u64,
    pub changed_at: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// A regular file or a symbolic link.
    File = b'f' as isize,
    Folder = b'd' as isize,
    /// Deleted, with all below it; or now a FIFO, a socket or a device, which no patch can hold.
    Gone = b'x' as isize,
}

impl Entry {
    pub fn write(&self, output: &mut impl Write) -> io::Result<()> {
        write!(output, "{} {} {} ", char::from(self.shape as u8), self.size, self.changed_at)?;
        output.write_all(self.path.as_os_str().as_bytes())?;
        output.write_all(&[0])
    }

    /// Reads one record, without its closing NUL.
    pub fn parse(record: &[u8]) -> Option<Self> {
        let mut fields = record.splitn(4, |byte| *byte == b' ');
        let letter = *fields.next()?.first()?;
        let shape =
            [Shape::File, Shape::Folder, Shape::Gone].into_iter().find(|shape| *shape as u8 == letter)?;
        let size = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let changed_at = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let path = super::layer::contained(Path::new(OsStr::from_bytes(fields.next()?)))?;
        Some(Self { path, shape, size, changed_at })
    }
}
