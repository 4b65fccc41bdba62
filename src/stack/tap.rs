//! The Test Anything Protocol, as `node --test`, Mocha, bats, `prove -v` and plain scripts print it.

use super::report::{DEEPEST, merge};
use crate::facts::{Outcome, TestReport};

/// What `preload.cjs` prints, so that a Mocha which exits before its first test is seen to stop short.
const MOCHA_STARTS: &str = "# veridiff: mocha starts";
/// The same for AVA.
const AVA_STARTS: &str = "# veridiff: ava starts";
/// Bounds the search for a test by its place.
const MOST_PLACES: usize = 2000;

/// The output of one program, or of one file under `prove`.
#[derive(Default)]
struct Stream<'a> {
    tests: Vec<(String, Outcome)>,
    unloaded: Vec<String>,
    file: Option<&'a str>,
    groups: Vec<&'a str>,
    /// The depth of the latest failure, until a result above it takes the blame.
    failed_at: Option<usize>,
    /// A line that only a runner prints has opened it.
    announced: bool,
    /// Its runner describes a test in the same words whether it passes or fails.
    has_steady_names: bool,
    is_avas: bool,
    plan: Option<u64>,
    /// Results outside any group, and the number of the last.
    seen: u64,
    last: u64,
    has_counts: bool,
    bailed_out: bool,
}

struct Line<'a> {
    number: Option<u64>,
    title: &'a str,
    outcome: Outcome,
}

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let (mut reports, mut stream) = (Vec::new(), Stream::default());
    let is_a_runners = lines.iter().any(|line| line.starts_with("# fail "));
    let mut rest = lines;
    while let [line, after @ ..] = rest {
        rest = after;
        let text = line.trim_start_matches(' ');
        let indent = line.len() - text.len();
        let mut start = |next| reports.extend(std::mem::replace(&mut stream, next).close());
        if *line == MOCHA_STARTS {
            start(Stream { announced: true, has_steady_names: true, ..Stream::default() });
        } else if *line == AVA_STARTS {
            start(Stream { announced: true, has_steady_names: true, is_avas: true, ..Stream::default() });
        } else if line.starts_with("TAP version 1") {
            let file = stream.file.take_if(|_| stream.seen == 0);
            let is_avas = stream.is_avas && stream.seen == 0;
            let next =
                Stream { announced: true, file, is_avas, has_steady_names: is_avas, ..Stream::default() };
            let earlier = std::mem::replace(&mut stream, next);
            reports
                .extend((earlier.seen > 0 || !earlier.has_steady_names).then(|| earlier.close()).flatten());
        } else if let Some(file) = file_of_prove(line) {
            start(Stream { file: Some(file), ..Stream::default() });
        } else if let Some(count) = plan(line) {
            if stream.plan.is_some() {
                reports.extend(std::mem::take(&mut stream).close());
            }
            stream.plan = Some(count);
        } else if let Some(title) = text.strip_prefix("# Subtest: ").filter(|_| indent.is_multiple_of(4)) {
            stream.groups.truncate(indent / 4);
            stream.groups.extend((stream.groups.len() < DEEPEST).then_some(title));
        } else if line.starts_with("# fail ") {
            stream.has_counts = true;
        } else if line.starts_with("# duration_ms ") {
            stream.has_steady_names = true;
        } else if line.starts_with("Bail out!") {
            stream.bailed_out = true;
        } else if let Some((result, indent)) = stream.result(line, is_a_runners) {
            let notes;
            (notes, rest) = rest.split_at(notes_length(rest, indent));
            let is_done = stream.plan.is_some_and(|plan| plan <= stream.last.max(stream.seen));
            if indent == 0 && is_done && result.number == Some(1) {
                reports.extend(std::mem::take(&mut stream).close());
            }
            stream.add(result, indent / 4, notes);
        }
    }
    reports.extend(stream.close());
    merge(reports)
}

/// A result's line. What a runner says of a failure follows it.
pub fn heading(line: &str) -> Option<&str> {
    if plan(line).is_some() || line.starts_with("# Subtest: ") {
        return Some("");
    }
    let result = Line::of(line.trim_start()).filter(|result| result.number.is_some())?;
    Some(if result.outcome == Outcome::Failed { result.title } else { "" })
}

/// "1..4", or "1..0 # SKIP why"
fn plan(line: &str) -> Option<u64> {
    line.strip_prefix("1..")?.split(" #").next()?.parse::<u32>().ok().map(u64::from)
}

/// "t/cart.t ...."
fn file_of_prove(line: &str) -> Option<&str> {
    let (file, dots) = line.split_once(' ')?;
    (file.contains('.') && dots.len() > 1 && dots.bytes().all(|byte| byte == b'.')).then_some(file)
}

/// How many of the lines are the YAML that belongs to the result before them.
fn notes_length(lines: &[&str], indent: usize) -> usize {
    if lines.first().is_none_or(|first| first.trim_start() != "---") {
        return 0;
    }
    let is_inside = |line: &&&str| line.is_empty() || line.len() - line.trim_start().len() > indent;
    let is_end = |line: &str| line.len() == lines[0].len() && line.trim_start() == "...";
    lines.iter().take_while(is_inside).take_while(|line| !is_end(line)).count()
}

impl<'a> Line<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let passing = text.strip_prefix("ok ").map(|rest| (rest, Outcome::Passed));
        let (rest, outcome) = passing.or(text.strip_prefix("not ok ").map(|rest| (rest, Outcome::Failed)))?;
        let (first, after) = rest.split_once(' ').unwrap_or((rest, ""));
        let number = first.parse::<u32>().ok().map(u64::from);
        let rest = number.map(|_| after).or(rest.starts_with("- ").then_some(rest))?;
        let marks = rest.match_indices("# ").map(|(at, _)| at).filter(|at| !rest[..*at].ends_with('\\'));
        let says = |at: usize, word: &str| {
            rest[at + 2..].get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let (end, outcome) = match marks.clone().find(|at| says(*at, "skip") || says(*at, "todo")) {
            Some(at) => (at, Outcome::Skipped),
            None => (marks.clone().find(|at| says(*at, "time")).unwrap_or(rest.len()), outcome),
        };
        // bats --timing
        let timed = rest[..end].trim().strip_suffix("ms").and_then(|it| it.rsplit_once(" in "));
        let title = timed.filter(|(_, time)| time.parse::<u32>().is_ok()).map_or(&rest[..end], |it| it.0);
        Some(Self { number, title: title.trim_start_matches("- ").trim(), outcome })
    }
}

impl Stream<'_> {
    /// With its indentation, which only the results in a group have.
    fn result<'a>(&self, line: &'a str, is_a_runners: bool) -> Option<(Line<'a>, usize)> {
        let text = line.trim_start_matches(' ');
        let indent = line.len() - text.len();
        let in_place = Line::of(text).filter(|_| indent.is_multiple_of(4) && indent / 4 <= self.groups.len());
        let may_stray = (is_a_runners || self.has_steady_names) && self.plan.is_none();
        in_place
            .map(|result| (result, indent))
            .or_else(|| Some((self.after_stray_output(line).filter(|_| may_stray)?, 0)))
    }

    /// A test may print without a newline, and so push its result off the start of the line.
    fn after_stray_output<'a>(&self, line: &'a str) -> Option<Line<'a>> {
        let at = line.rfind(&format!("ok {} ", self.last + 1))?;
        Line::of(&line[if line[..at].ends_with("not ") { at - "not ".len() } else { at }..])
    }

    fn add(&mut self, result: Line, depth: usize, notes: &[&str]) {
        if depth == 0 {
            self.seen += 1;
            self.last = result.number.unwrap_or(self.seen);
        }
        self.groups.truncate(depth);
        let title = if result.title.is_empty() { "unnamed test" } else { result.title };
        let path: Vec<_> = self.file.into_iter().chain(self.groups.iter().copied()).chain([title]).collect();
        let name = path.join(" › ").replace("\\#", "#");
        let has_failed = result.outcome == Outcome::Failed;
        let is_explained = self.failed_at.take_if(|at| *at > depth).is_some();
        if has_failed {
            self.failed_at = Some(depth);
        }
        if self.is_avas {
            match super::javascript::ava::outside_tests(title, notes).filter(|_| has_failed) {
                Some(what) => self.unloaded.push(what.into()),
                None => self.tests.push((super::javascript::ava::own_title(&name).into(), result.outcome)),
            }
        } else if notes.iter().any(|note| note.trim_start() == "type: 'suite'") {
            self.unloaded.extend((has_failed && !is_explained).then_some(name));
        } else if has_failed && super::javascript::is_mocha_hook(title) {
            self.unloaded.push(name);
        } else {
            self.tests.push((name, result.outcome));
        }
    }

    fn close(self) -> Option<TestReport> {
        let has_tests = self.seen > 0 && (self.plan.is_some() || self.file.is_some());
        // `| tail` shows the end alone.
        let lacks_its_start = !self.announced && self.seen < self.last;
        if !(self.announced || has_tests) || lacks_its_start {
            return None;
        }
        // Mocha's plan counts failed hooks and the tests behind them in its own way.
        let is_whole = self.plan.is_some_and(|plan| self.has_counts || plan <= self.last.max(self.seen));
        let in_order = match self.has_steady_names || self.tests.len() > MOST_PLACES {
            true => Vec::new(),
            false => self.tests.iter().map(|(name, _)| name.clone()).collect(),
        };
        let mut report = TestReport { in_order, ..TestReport::of(self.tests) };
        report.unloaded.extend(self.unloaded);
        report.finished = is_whole && !self.bailed_out;
        // prove goes on to the next file.
        if let Some(file) = self.file.filter(|_| !report.finished) {
            report.unloaded.insert(file.into());
            report.finished = true;
        }
        Some(report)
    }
}
