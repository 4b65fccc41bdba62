//! What the commands that start sandboxes share.

use std::collections::HashSet;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::terminal;
use crate::batch;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::manifest::Plan;

#[derive(clap::Args)]
pub struct Selection {
    /// Only the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub task: Vec<String>,
    /// Only the agents whose name matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub agent: Vec<String>,
    /// Only the models whose name matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub model: Vec<String>,
}

impl Selection {
    pub fn apply(&self, plan: &mut Plan) -> Result<()> {
        batch::select(plan, &self.task, &self.agent, &self.model)
    }
}

/// `--jobs`, or else the number of CPUs.
pub fn jobs(given: Option<u16>) -> usize {
    given.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get), usize::from)
}

/// Ctrl-C and SIGTERM. From its making on, neither ends the process.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn listen() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Waits for Ctrl-C or SIGTERM.
pub async fn interrupted() {
    match Interrupts::listen() {
        Ok(mut interrupts) => interrupts.next().await,
        Err(_) => std::future::pending().await,
    }
}

/// Prints each distinct warning once, and nothing else.
pub fn plain_events() -> Events {
    let warned = Mutex::new(HashSet::new());
    Events::new(move |event| {
        if let Event::Warning(problem) = event
            && warned.lock().unwrap_or_else(PoisonError::into_inner).insert(problem.message.clone())
        {
            terminal::warn(&problem);
        }
    })
}
