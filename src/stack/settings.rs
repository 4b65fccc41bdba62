//! Where a file keeps a runner's settings among other things.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

pub enum Settings {
    /// Key paths. `*` ends a prefix, and `[]` is each element of a list.
    Json(Vec<String>),
    Toml(Vec<String>),
    /// The starts of sections' names.
    Ini(Vec<String>),
    /// Finds their places in the text.
    Text(fn(&str) -> Vec<Range<usize>>),
}

pub(super) fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|key| key.to_string()).collect()
}

pub fn ini_sections(text: &str, names: &[String]) -> Vec<Range<usize>> {
    let starts =
        |line: &str| line.strip_prefix('[').is_some_and(|it| names.iter().any(|name| it.starts_with(name)));
    paragraphs(text, starts, |line| line.starts_with('['))
}

/// Each line that `starts`, with the lines after it until one `ends` it.
pub(super) fn paragraphs(
    text: &str,
    starts: impl Fn(&str) -> bool,
    ends: impl Fn(&str) -> bool,
) -> Vec<Range<usize>> {
    let (mut found, mut at, mut inside) = (Vec::<Range<usize>>::new(), 0, false);
    for line in text.split_inclusive('\n') {
        let range = at..at + line.len();
        at = range.end;
        inside &= !ends(line);
        match found.last_mut() {
            Some(open) if inside => open.end = range.end,
            _ if starts(line) => {
                found.push(range);
                inside = true;
            }
            _ => {}
        }
    }
    found
}

/// Gradle's and Vite's statements about the `test` task, each to the end of its braces.
pub(super) fn test_blocks(text: &str) -> Vec<Range<usize>> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let task = r#"(?:tasks\.)?test[ \t]*[{.:]|tasks\.[a-zA-Z]+[(<][^\n{]*["'(<][tT]est["')>]|gradle\.startParameter"#;
        Regex::new(&format!(r"(?m)(?:^|[{{,])[ \t]*({task})")).expect("a valid pattern")
    });
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(start) = START.captures_at(text, from).and_then(|found| found.get(1)) {
        let mut depth = 0;
        let end = text[start.start()..].find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth < 0 || (depth == 0 && character == '\n')
        });
        from = end.map_or(text.len(), |end| start.start() + end).max(start.end());
        found.push(start.start()..from);
    }
    found
}
