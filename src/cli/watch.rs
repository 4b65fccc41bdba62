//! `veridiff watch`

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;
use console::{Style, style};

use super::terminal::{self, print, safe, safe_line};
use super::{Exit, table};
use crate::batch;
use crate::error::{Result, blocking};
use crate::gateway::{Part, Speaker, Turn, Turns};
use crate::manifest::AgentKind;
use crate::secrets::{Secrets, cut_after};
use crate::store::{self, Run, Tail};
use crate::trial::Trial;

const PAUSE: Duration = Duration::from_millis(200);
/// Of a prompt, a call or a tool's result, without `--full`.
const MOST_LINES: usize = 6;
const LONGEST_LINE: usize = 300;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder
    run: PathBuf,
    /// A trial's id, or a part of it that no other has [default: all that run, until the run ends]
    trial: Option<String>,
    /// Do not shorten prompts, calls and their results
    #[arg(long)]
    full: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    blocking(move || {
        let run = Run::open(&args.run)?;
        let mut screen = Screen { secrets: Secrets::of(&run.record.plan), full: args.full, heading: None };
        match &args.trial {
            Some(name) => follow_one(&run, &batch::find_trial(&run.record.plan, name)?, &mut screen),
            None if batch::trial_count(&run.record.plan) == 1 => {
                batch::trials_of(&run.record.plan, 0).for_each(|only| follow_one(&run, &only, &mut screen));
            }
            None => follow_all(&run, &mut screen),
        }
        Ok(Exit::Success)
    })
    .await
}

fn follow_one(run: &Run, trial: &Trial, screen: &mut Screen) {
    let mut followed = Followed::new(run, trial);
    let is_running = || run.running().iter().any(|running| running.id == trial.id);
    // `resume` may still take up one that erred.
    let is_judged = || run.brief_results().is_ok_and(|all| all.iter().any(|it| it.trial == trial.id));
    if run.is_live() && !is_running() && !is_judged() {
        terminal::note(format_args!("Waiting for {} to start.", trial.id));
    }
    while !terminal::reader_has_left() {
        let has_ended = || !is_running() && run.result_of(&trial.id).is_some() && is_judged();
        if !run.is_live() || has_ended() {
            return followed.end(run, screen);
        }
        followed.show_news(screen, false);
        std::thread::sleep(PAUSE);
    }
}

fn follow_all(run: &Run, screen: &mut Screen) {
    let plan = &run.record.plan;
    if !run.is_live() {
        let run = terminal::path(&run.path);
        return terminal::note(format_args!(
            "Nothing is running. `veridiff watch {run} TRIAL` replays a trial."
        ));
    }
    let (mut begun, mut all): (HashSet<_>, Vec<Followed>) = (run.begun().collect(), Vec::new());
    if run.running().is_empty() {
        terminal::note("Waiting for a trial to start.");
    }
    while !terminal::reader_has_left() {
        let is_live = run.is_live();
        // A quick trial begins and ends between two looks.
        let mut new: HashSet<_> = run.begun().filter(|id| begun.insert(id.clone())).collect();
        let running: HashSet<_> = run.running().into_iter().map(|trial| trial.id).collect();
        begun.extend(running.iter().cloned());
        new.extend(running.iter().cloned());
        new.retain(|id| all.iter().all(|followed| followed.id != *id));
        let trials = batch::all_trials(plan);
        all.extend(
            trials.filter(|it| new.contains(&it.id)).take(new.len()).map(|it| Followed::new(run, &it)),
        );
        let has_ended = |id: &String| !is_live || (!running.contains(id) && run.result_of(id).is_some());
        for followed in all.extract_if(.., |followed| has_ended(&followed.id)) {
            followed.end(run, screen);
        }
        all.iter_mut().for_each(|followed| followed.show_news(screen, false));
        if !is_live {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

struct Followed {
    id: String,
    transcript: Tail,
    turns: Turns,
    /// None for a shipped adapter with a model, whose log repeats the transcript.
    log: Option<Tail>,
}

impl Followed {
    fn new(run: &Run, trial: &Trial) -> Self {
        let tail = |name| Tail::new(run.path.join(&trial.dir), name);
        let has_own_words =
            trial.model.is_none() || run.record.plan.agents[trial.agent].kind == AgentKind::Run;
        Self {
            id: trial.id.clone(),
            transcript: tail(store::TRANSCRIPT),
            turns: Turns::default(),
            log: has_own_words.then(|| tail(store::AGENT_LOG)),
        }
    }

    fn show_news(&mut self, screen: &mut Screen, to_the_end: bool) {
        for line in self.transcript.read(false).lines() {
            self.turns.of_text(line).iter().for_each(|turn| screen.turn(&self.id, turn));
        }
        if let Some(log) = &mut self.log {
            screen.block(&self.id, "prints", Style::new(), &log.read(to_the_end).to_str_lossy(), false);
        }
    }

    fn end(mut self, run: &Run, screen: &mut Screen) {
        self.show_news(screen, true);
        screen.heading = None;
        match run.result_of(&self.id) {
            Some(result) => table::print_rows(&[&result]),
            None => print(format_args!("{} has no result: the run was stopped.", self.id)),
        }
    }
}

struct Screen {
    secrets: Secrets,
    full: bool,
    /// The trial that the last lines were about.
    heading: Option<String>,
}

impl Screen {
    fn turn(&mut self, trial: &str, turn: &Turn) {
        let (plain, role) = (Style::new(), turn.message.role);
        for part in &turn.message.parts {
            let (label, look, text) = match part {
                Part::Text { text } if role == Speaker::Assistant => {
                    self.block(trial, "says", plain.clone(), text, false);
                    continue;
                }
                Part::Text { text } if role == Speaker::System => {
                    ("system", plain.clone().dim(), text.clone())
                }
                Part::Text { text } => ("is told", plain.clone().dim(), text.clone()),
                Part::Reasoning { text, .. } => ("thinks", plain.clone().dim(), text.clone()),
                Part::ToolCall { name, arguments, .. } if self.full => {
                    ("does", plain.clone().cyan(), format!("{name}: {arguments}"))
                }
                Part::ToolCall { .. } => ("does", plain.clone().cyan(), part.action().unwrap_or_default()),
                Part::ToolResult { text, failed: true, .. } => ("fails", plain.clone().red(), text.clone()),
                Part::ToolResult { text, .. } => ("gets", plain.clone().dim(), text.clone()),
                Part::Image { .. } => ("gets", plain.clone().dim(), "(an image)".into()),
            };
            self.block(trial, label, look, &text, !self.full);
        }
    }

    /// The margin keeps an agent's text from passing for a line of ours.
    fn block(&mut self, trial: &str, mut label: &str, look: Style, text: &str, shorten: bool) {
        // The files are masked, but colours or JSON's escapes may have hidden a secret from that.
        let text = self.secrets.mask_text(&console::strip_ansi_codes(text));
        let text = safe(&text.replace("\r\n", "\n").replace('\r', "\n"));
        if text.trim().is_empty() {
            return;
        }
        if self.heading.replace(trial.into()).as_deref() != Some(trial) {
            print(style(safe_line(trial)).bold());
        }
        let lines: Vec<_> = text.trim_end().trim_start_matches('\n').lines().collect();
        let shown = if shorten && lines.len() > MOST_LINES { MOST_LINES - 1 } else { lines.len() };
        let more = (shown < lines.len()).then(|| format!("… {} more lines", lines.len() - shown));
        for line in lines[..shown].iter().copied().chain(more.as_deref()) {
            for piece in terminal::fold(&cut_after(line, if shorten { LONGEST_LINE } else { usize::MAX }), 10)
            {
                print(format_args!("{} {}", style(format!("{label:>7} │")).dim(), look.apply_to(piece)));
                label = "";
            }
        }
    }
}
