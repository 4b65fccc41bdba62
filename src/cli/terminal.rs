//! Printing. Agents, repositories and manifests supply much of the text, and none of it may drive
//! the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use console::style;

use crate::error::Problem;

/// Shows control characters and bidirectional overrides as escapes. Keeps line breaks and tabs.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// [`safe`], with each run of white space made one space.
pub fn safe_line(text: &str) -> String {
    safe(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// A line of results, on stdout. A reader that has left (`| head`) is no reason to stop a run.
pub fn print(line: impl Display) {
    let _ = writeln!(io::stdout().lock(), "{line}");
}

/// A line of progress or advice, on stderr.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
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

/// "1 trial", "2 trials".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
