//! Printing. Agents, repositories and manifests supply much of the text, and none of it may drive
//! the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};

use console::{Term, measure_text_width, style};
use indicatif::MultiProgress;

use crate::error::Problem;
pub use crate::judge::count;
pub use crate::report::visible as safe;

/// [`safe`], with each run of white space made one space.
pub fn safe_line(text: &str) -> String {
    safe(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// A safe line, in pieces that fit on the terminal beside a margin. Elsewhere it stays whole.
pub fn fold(line: &str, margin: usize) -> Vec<String> {
    let Some((_, columns)) = Term::stdout().size_checked() else { return vec![line.into()] };
    let width = usize::from(columns).saturating_sub(margin).max(20);
    let (mut pieces, mut used) = (vec![String::new()], 0);
    for word in line.replace('\t', "    ").split_inclusive(' ') {
        let is_too_long = measure_text_width(word) > width;
        for part in word.split_inclusive(|_| is_too_long) {
            if used + measure_text_width(part) > width {
                pieces.push(String::new());
                used = 0;
            }
            used += measure_text_width(part);
            pieces.last_mut().expect("there is one").push_str(part);
        }
    }
    pieces
}

/// The progress bars. They make way for whatever is printed.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static STDOUT_ERROR: OnceLock<Problem> = OnceLock::new();
static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// A line of results, on stdout. Failing to write it is no reason to stop a run, so that is kept
/// for [`stdout_error`].
pub fn print(line: impl Display) {
    note_stdout(BARS.suspend(|| writeln!(io::stdout().lock(), "{line}")));
}

/// A reader that has left (`| head`) is no error.
pub fn note_stdout(written: io::Result<()>) {
    let Err(error) = written else { return };
    READER_HAS_LEFT.store(true, Ordering::Relaxed);
    if error.kind() != io::ErrorKind::BrokenPipe {
        STDOUT_ERROR.get_or_init(|| Problem::new(format!("cannot write to stdout: {error}")));
    }
}

pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
}

pub fn stdout_error() -> Option<&'static Problem> {
    STDOUT_ERROR.get()
}

/// A line of progress or advice, on stderr.
pub fn note(line: impl Display) {
    let _ = BARS.suspend(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub fn warn(problem: &Problem) {
    note(warning(problem));
}

pub fn warning(problem: &Problem) -> String {
    describe(style("warning:").yellow().bold().for_stderr(), problem)
}

pub fn error(problem: &Problem) -> String {
    describe(style("error:").red().bold().for_stderr(), problem)
}

fn describe(label: impl Display, problem: &Problem) -> String {
    let message = safe(&problem.message);
    match &problem.help {
        Some(help) => format!("{label} {message}\n {} {}", style("help:").cyan().for_stderr(), safe(help)),
        None => format!("{label} {message}"),
    }
}

/// A path as it would be typed in a command here.
pub fn path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let short = path.strip_prefix(here).unwrap_or(path);
    let text = safe(&if short == Path::new("") { ".".into() } else { short.to_string_lossy() });
    shlex::try_quote(&text).map_or_else(|_| text.clone(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(
            safe("\x1b]0;title\x07 한글\r\n\tover\rwrite"),
            "\\u{1b}]0;title\\u{7} 한글\n\tover\\rwrite"
        );
        assert_eq!(safe_line("a\n b\u{202e}\u{9b}"), "a b\\u{202e}\\u{9b}");
    }
}
