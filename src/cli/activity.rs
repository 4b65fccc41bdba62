//! What one running trial is doing, in words: two lines for a terminal, or now and then one for a log.

use std::time::{Duration, Instant};

use console::{measure_text_width, style, truncate_str};

use super::terminal::safe_line;
use crate::event::{Activity, Step};
use crate::facts::Usage;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// The pause between a trial's lines in a log doubles from the first to the second, in each step anew.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
/// After this, a log gets a line even though nothing has changed.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const LOG_WIDTH: usize = 160;

pub struct Status {
    started: Instant,
    step: Step,
    is_setting_up: bool,
    /// What the step is busy with, and the latest that was heard of it.
    subject: String,
    latest: String,
    /// A model's calls say more than what its agent prints.
    has_acted: bool,
    usage: Option<Usage>,
    logged_at: Instant,
    logged: String,
    pause: Duration,
}

impl Status {
    pub fn new(step: Step) -> Self {
        let (started, (subject, latest, logged)) = (Instant::now(), Default::default());
        Self {
            started,
            step,
            is_setting_up: false,
            subject,
            latest,
            has_acted: false,
            usage: None,
            logged_at: started,
            logged,
            pause: PAUSES[0],
        }
    }

    pub fn begin(&mut self, step: Step) {
        (self.step, self.has_acted) = (step, false);
        self.turn_to("", false);
    }

    pub fn note(&mut self, activity: Activity) {
        match activity {
            Activity::Awaiting(subject) => self.turn_to(&subject, false),
            // The agent's name says more than the script that installs it.
            Activity::SettingUp(_) if self.step == Step::Install => {}
            Activity::SettingUp(command) => self.turn_to(&command, true),
            // Agents print their events as JSON, and checks their reports.
            Activity::Printed(line) if self.has_acted || line.starts_with("{\"") => {}
            Activity::Printed(line) => self.latest = safe_line(&line),
            Activity::Acted(action) => (self.latest, self.has_acted) = (safe_line(&action), true),
            Activity::Spent(usage) => self.usage = Some(usage),
        }
    }

    fn turn_to(&mut self, subject: &str, is_setting_up: bool) {
        (self.subject, self.is_setting_up) = (safe_line(subject), is_setting_up);
        self.latest.clear();
        (self.logged_at, self.pause) = (Instant::now(), PAUSES[0]);
    }

    /// Each ends in a line break, and is narrower than `columns`.
    pub fn lines(&self, name: &str, columns: usize) -> String {
        let elapsed = self.started.elapsed();
        let spinner = SPINNER[(elapsed.as_millis() / 120) as usize % SPINNER.len()];
        let head = format!("{:10} {:>6}  ", self.doing(), duration(elapsed));
        let width = columns.saturating_sub(3);
        let (name, spent) = (safe_line(name), self.spent());
        // Where both do not fit, the name keeps its line.
        let fits = measure_text_width(&format!("{head}{name}  {spent}")) <= width;
        let (beside, below) =
            if fits || spent.is_empty() { (spent, String::new()) } else { (String::new(), spent + "  ") };
        let detail = self.detail(width.saturating_sub(2 + below.len()));
        format!(
            "{} {}\n    {}\n",
            style(spinner).cyan().for_stderr(),
            cut(format!("{head}{name}  {beside}").trim_end(), width),
            style(cut(&(below + &detail), width.saturating_sub(2))).dim().for_stderr(),
        )
    }

    /// A line for a log, if it is time for one.
    pub fn due_line(&mut self, name: &str) -> Option<String> {
        let silence = self.logged_at.elapsed();
        if silence < self.pause {
            return None;
        }
        let parts = [self.spent(), self.detail(LOG_WIDTH)];
        let news: String =
            parts.iter().filter(|part| !part.is_empty()).map(|part| format!("  {part}")).collect();
        let state = format!("{}{news}", self.doing());
        if state == self.logged && silence < LONGEST_SILENCE {
            return None;
        }
        (self.logged, self.logged_at, self.pause) = (state, Instant::now(), (self.pause * 2).min(PAUSES[1]));
        Some(format!("{:10}  {}  {}{news}", self.doing(), safe_line(name), duration(self.started.elapsed())))
    }

    fn doing(&self) -> &'static str {
        match self.step {
            _ if self.is_setting_up => "installing",
            Step::Baseline => "preparing",
            Step::Install => "installing",
            Step::Agent => "working",
            Step::Wait => "waiting",
            Step::Capture => "capturing",
            Step::Verify => "verifying",
            Step::Deliver => "delivering",
        }
    }

    fn detail(&self, width: usize) -> String {
        if self.subject.is_empty() || self.latest.is_empty() {
            return cut(&format!("{}{}", self.subject, self.latest), width);
        }
        let room = width.saturating_sub(measure_text_width(&self.latest) + 3).max(width / 2);
        cut(&format!("{} › {}", cut(&self.subject, room), self.latest), width)
    }

    fn spent(&self) -> String {
        let Some(Usage { requests, input, cached, output, cost, .. }) = self.usage else {
            return String::new();
        };
        let Some((input, output)) = input.zip(output) else {
            return super::terminal::count(requests as usize, "request");
        };
        let tokens = match input.saturating_add(output).saturating_add(cached.unwrap_or(0)) {
            few @ ..1000 => few.to_string(),
            more @ ..999_950 => format!("{:.1}k", more as f64 / 1e3),
            many => format!("{:.1}M", many as f64 / 1e6),
        };
        format!("{tokens} tokens{}", cost.map(|cost| format!(", cost {cost:.4}")).unwrap_or_default())
    }
}

fn cut(text: &str, width: usize) -> String {
    truncate_str(text, width.max(1), "…").into()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_wider_than_the_terminal_and_the_cost_stays_in_sight() {
        let mut status = Status::new(Step::Agent);
        let usage = Usage {
            requests: 3,
            input: Some(11_000),
            cached: Some(1000),
            output: Some(345),
            cost: Some(0.04),
            unbilled: 0,
        };
        status.note(Activity::Spent(usage));
        status.note(Activity::Acted(format!("bash: echo\n{}", "한".repeat(200))));
        status.note(Activity::Printed("noise".into()));
        for columns in [10, 60, 80, 200] {
            let lines = status.lines("반올림-고치기--claude-code--large-model--1", columns);
            assert_eq!(lines.lines().count(), 2);
            assert!(lines.lines().all(|line| measure_text_width(line) < columns), "{lines}");
            assert!(
                columns < 60
                    || lines.contains("12.3k tokens, cost 0.0400") && lines.contains("bash: echo 한")
            );
        }
    }
}
