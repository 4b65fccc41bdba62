//! A task's services. The guest runs one beside the sandbox's commands. One with an image has a
//! sandbox of its own, whose port is relayed to this one's loopback.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::sync::{Mutex, mpsc};

use super::setup::{last_words, missing_tool};
use super::{Engine, Exec, Sandbox, Spec, paths};
use crate::error::{Context, Problem, Result};
use crate::event::{self, Activity};
use crate::facts::{Exit, Limit};
use crate::guest::clock::Stopwatch;
use crate::guest::protocol::{Reply, Request};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// One try of `ready` that hangs should not use up the service's whole time.
const LONGEST_TRY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub argv: Vec<String>,
    pub ready: Option<Vec<String>>,
    pub port: Option<u16>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub folder: String,
    pub timeout: Duration,
    /// Its own sandbox, if it has an image.
    pub apart: Option<Box<Spec>>,
}

impl Service {
    pub fn own_folder(name: &str) -> String {
        format!("{}/services/{name}", paths::RUN)
    }

    fn exec(&self, argv: &[String], timeout: Duration) -> Exec {
        let (env, user, folder) = (self.env.clone(), self.user.clone(), Some(self.folder.clone()));
        Exec { env, user, folder, output_limit: 64 << 10, ..Exec::new(argv.into(), timeout) }
    }
}

pub(super) struct Started {
    service: Service,
    apart: Option<Arc<Mutex<Sandbox>>>,
    log: PathBuf,
}

/// What the guest knows of a service.
struct State {
    /// How it ended, as in "exited with status 1".
    end: Option<String>,
    listens: bool,
    output: Vec<u8>,
}

impl Sandbox {
    /// Starts them in order, each once the one before is ready. Their logs are named `log(NAME)`.
    pub async fn start_services(&mut self, engine: &dyn Engine, log: impl Fn(&str) -> PathBuf) -> Result<()> {
        for service in self.spec.services.clone() {
            let (log, of_it) = (log(&service.name), || format!("the service `{}`", service.name));
            event::report(|| Activity::Awaiting(format!("service {}", service.name)));
            let apart = match &service.apart {
                Some(spec) => {
                    let mut own =
                        Sandbox::start(engine, &Spec { lifetime: self.spec.lifetime, ..*spec.clone() })
                            .await
                            .context(of_it)?;
                    own.serve(&service, &log).await?;
                    let own = Arc::new(Mutex::new(own));
                    self.forward(service.port.unwrap_or_default(), &own).await.context(of_it)?;
                    Some(own)
                }
                None => self.serve(&service, &log).await.map(|()| None)?,
            };
            self.services.push(Started { service, apart, log });
        }
        if !self.services.is_empty() {
            self.ask(&Request::ServicesReady, &mut io::sink()).await?;
        }
        Ok(())
    }

    /// Saves their logs after a command that ended as `exit`, and fails if one has ended. It returns
    /// `false` instead if the command broke a limit that the services share.
    pub async fn check_services(&mut self, exit: &Exit) -> Result<bool> {
        let broke_a_limit = exit.cut_off().is_some_and(|cut_off| cut_off.limit() != Limit::Time);
        let (services, mut outcome) = (std::mem::take(&mut self.services), Ok(true));
        for Started { service, apart, log } in &services {
            let state = match apart {
                Some(own) => own.lock().await.state(service).await?,
                None => self.state(service).await?,
            };
            let masked = self.save_log(&state.output, log).await?;
            // One that has just failed a check may not have exited yet.
            let closed = service.port.filter(|_| !state.listens).map(|port| format!("closed port {port}"));
            match state.end.or(closed).filter(|_| outcome.is_ok()) {
                Some(_) if broke_a_limit && apart.is_none() => outcome = Ok(false),
                Some(end) => outcome = Err(failure(service, &format!("{end} while in use"), masked, log)),
                None => {}
            }
        }
        self.services = services;
        outcome
    }

    /// Afterwards no process but the guest is alive.
    pub async fn end_services(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.services).is_empty() {
            self.ask(&Request::EndServices, &mut io::sink()).await?;
        }
        Ok(())
    }

    async fn serve(&mut self, service: &Service, log: &Path) -> Result<()> {
        let run = self.order(&service.exec(&service.argv, service.timeout)).0;
        let request = Request::Serve { name: service.name.clone(), run };
        let starting = || format!("the service `{}` cannot start", service.name);
        self.ask(&request, &mut io::sink()).await.context(starting)?;
        let (watch, mut pause) = (Stopwatch::start(), Duration::from_millis(5));
        let (what, output) = loop {
            let State { end, listens, mut output } = self.state(service).await?;
            if let Some(end) = end {
                break (format!("{end} before it was ready"), output);
            }
            let mut hindrance =
                service.port.filter(|_| !listens).map(|port| format!("nothing listens on port {port}"));
            if let (None, Some(ready)) = (&hindrance, &service.ready) {
                let exec = service.exec(ready, service.timeout.min(LONGEST_TRY));
                let ended = self.run(exec, Path::new("/dev/null")).await?;
                hindrance = (!ended.exit.is_success()).then(|| format!("`ready` {}", ended.exit));
                output.extend(ended.output);
                if ended.unstarted.is_some() {
                    break ("has a `ready` command that cannot start".into(), output);
                }
            }
            match hindrance {
                None => return Ok(()),
                Some(why) if watch.awake() >= service.timeout => {
                    break (
                        format!("was not ready after {}: {why}", humantime::format_duration(service.timeout)),
                        output,
                    );
                }
                Some(_) => tokio::time::sleep(pause).await,
            }
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        };
        let problem = failure(service, &what, self.save_log(&output, log).await?, log);
        Err(Problem { help: missing_tool(&self.spec, &output).or(problem.help), ..problem })
    }

    async fn state(&mut self, service: &Service) -> Result<State> {
        let mut output = Vec::new();
        let request = Request::Service { name: service.name.clone(), port: service.port };
        let (end, listens) = match self.ask_for(&request, &mut output, 1 << 20).await? {
            Reply::Service { status, listens } => (status.map(Exit::Status), listens),
            _ => (Some(self.killed().cloned().map_or(Exit::Stopped, Exit::CutOff)), false),
        };
        Ok(State { end: end.map(|exit| exit.to_string()), listens, output })
    }

    async fn save_log(&self, output: &[u8], log: &Path) -> Result<Vec<u8>> {
        let masked = self.secrets().mask_shortened(output);
        tokio::fs::create_dir_all(log.with_file_name("")).await?;
        tokio::fs::write(log, &masked).await.context(|| format!("cannot write {}", log.display()))?;
        Ok(masked)
    }

    async fn forward(&mut self, port: u16, to: &Arc<Mutex<Sandbox>>) -> Result<()> {
        // Weak, so that the service's sandbox goes the moment that this one does.
        let to = Arc::downgrade(to);
        let carry = move |mut client: DuplexStream| {
            let to = to.clone();
            tokio::spawn(async move {
                let mut server = to.upgrade()?.lock().await.dial(port).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
            });
        };
        self.listen_on(port, carry).await.map(drop)
    }

    /// A connection to a port of this sandbox's loopback.
    async fn dial(&mut self, port: u16) -> Option<DuplexStream> {
        let (opened, mut connection) = mpsc::unbounded_channel();
        self.link.serve(port, Arc::new(move |stream| _ = opened.send(stream)));
        // The guest opens it before it replies.
        self.ask(&Request::Dial { port }, &mut io::sink()).await.ok()?;
        connection.try_recv().ok()
    }
}

fn failure(service: &Service, what: &str, output: Vec<u8>, log: &Path) -> Problem {
    let said = last_words(&output);
    let hint = if said.contains("root") && service.user.is_none() { "give it a `user`, or " } else { "" };
    Problem::new(format!("the service `{}` {what}{said}", service.name))
        .help(format!("{hint}see {}", log.display()))
}
