//! The debug log: in the run folder once there is one, and on stderr with `--verbose`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::terminal;
use crate::error::{Context, Result};
use crate::secrets::Secrets;

const FILE: &str = "debug.log";
/// How much is kept for a run folder that may never be made.
const LONGEST_BACKLOG: usize = 1 << 16;

#[derive(Default)]
struct Log {
    verbose: bool,
    secrets: Secrets,
    file: Option<File>,
    backlog: String,
}

fn log() -> MutexGuard<'static, Log> {
    static LOG: LazyLock<Mutex<Log>> = LazyLock::new(Mutex::default);
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start(verbose: bool) -> Result<()> {
    log().verbose = verbose;
    // Other crates' events may hold headers and addresses.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_level(false).with_writer(|| Entry);
    Ok(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(lines))?)
}

pub fn hide(secrets: &Secrets) {
    log().secrets.extend(secrets);
}

pub fn keep_in(run: &Path) -> Result<()> {
    let (path, mut log) = (run.join(FILE), log());
    let backlog = log.secrets.mask_text(&log.backlog);
    let opened = File::options().create(true).append(true).open(&path);
    let file = opened.and_then(|mut file| file.write_all(backlog.as_bytes()).map(|()| file));
    log.file = Some(file.context(|| format!("cannot write {}", path.display()))?);
    Ok(())
}

/// Is given each event whole, in one write.
struct Entry;

impl Write for Entry {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let mut log = log();
        let text = log.secrets.mask_text(&String::from_utf8_lossy(entry));
        let line = terminal::safe(text.trim_end()).replace('\n', "\\n") + "\n";
        match &mut log.file {
            // A full disk is reported by what matters more than this.
            Some(file) => drop(file.write_all(line.as_bytes())),
            None => {
                if log.backlog.len() < LONGEST_BACKLOG {
                    log.backlog += &line;
                }
            }
        }
        if log.verbose {
            terminal::note(line.trim_end());
        }
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
