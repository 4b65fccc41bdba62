//! Commands that go on running beside the others, and the files that are theirs.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io::{self, PipeReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, thread};

use super::children::Children;
use super::protocol::{CHUNK, HOME};
use super::scan::{self, Starts};

/// Of a service's output, this much of the end is kept.
const KEPT: usize = 256 << 10;
/// A service that writes a file in one of these does not make the folder its own.
const SHARED: [&str; 5] = ["/tmp", "/var/tmp", "/etc", HOME, "/veridiff/inject"];

#[derive(Default)]
pub struct Services {
    running: HashMap<String, Service>,
    /// Set as the first one starts, in a sandbox whose changes will be asked for.
    pub started: Option<Starts>,
    /// Files, and folders with all that is or will be in them.
    theirs: HashSet<PathBuf>,
}

struct Service {
    keeper: u32,
    output: Arc<Mutex<Tail>>,
    reader: JoinHandle<()>,
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    left_out: usize,
}

impl Services {
    /// `note` opens its log.
    pub fn add(&mut self, name: String, keeper: u32, pipe: PipeReader, note: String) -> io::Result<()> {
        let output = Arc::new(Mutex::new(Tail { bytes: note.into_bytes().into(), left_out: 0 }));
        let shared = output.clone();
        rustix::io::ioctl_fionbio(&pipe, false)?;
        let reader = thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK];
            while let Ok(length @ 1..) =
                rustix::io::retry_on_intr(|| rustix::io::read(&pipe, &mut buffer[..]))
            {
                let mut tail = shared.lock().unwrap_or_else(PoisonError::into_inner);
                tail.bytes.extend(&buffer[..length]);
                let excess = tail.bytes.len().saturating_sub(KEPT);
                tail.bytes.drain(..excess);
                tail.left_out += excess;
            }
        })?;
        self.running.insert(name, Service { keeper, output, reader });
        Ok(())
    }

    /// Writes its output so far, and returns its status if it has ended.
    pub fn report(&self, name: &str, children: &mut Children, mut to: impl Write) -> io::Result<Option<i32>> {
        let service = self.running.get(name).ok_or_else(|| io::Error::other("there is no such service"))?;
        let status = children.status_of_keeper(service.keeper);
        // Its last words may still be in the pipe.
        for _ in (0..50).take_while(|_| status.is_some() && !service.reader.is_finished()) {
            thread::sleep(Duration::from_millis(2));
        }
        let mut tail = service.output.lock().unwrap_or_else(PoisonError::into_inner);
        if tail.left_out > 0 {
            writeln!(to, "[veridiff: {} bytes of output left out]", tail.left_out)?;
        }
        to.write_all(tail.bytes.make_contiguous())?;
        Ok(status)
    }

    /// Call it once all are ready, when nothing else has run: what was written until now is theirs. In the
    /// clone that holds only for what is wholly new, as the agent may yet work on all else.
    pub fn claim_files(&mut self, workdir: &Path, existed: impl Fn(&Path) -> bool) {
        let mut written = BTreeMap::new();
        let Some(started) = self.started else { return };
        scan::walk_written(started, None, |path, metadata| {
            written.insert(path.to_path_buf(), metadata.is_dir());
            true
        });
        // What is in a folder comes before it.
        for (path, is_folder) in written.into_iter().rev() {
            let is_theirs = match path.strip_prefix(workdir) {
                Ok(inside) => {
                    let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
                    !existed(inside) && (!is_folder || entries.all(|it| self.theirs.contains(&it.path())))
                }
                Err(_) => !SHARED.iter().map(Path::new).chain([workdir]).any(|it| it.starts_with(&path)),
            };
            if is_theirs {
                self.theirs.insert(path);
            }
        }
    }

    pub fn own(&self, path: &Path) -> bool {
        !self.theirs.is_empty() && path.ancestors().any(|above| self.theirs.contains(above))
    }
}

/// A server may listen on either of the loopback's addresses.
pub fn connect(port: u16) -> io::Result<TcpStream> {
    let to = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(5));
    to(Ipv4Addr::LOCALHOST.into()).or_else(|error| to(Ipv6Addr::LOCALHOST.into()).map_err(|_| error))
}
