//! Asks test runners to name every test, so that each can count on its own.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::manifest::Command;

/// A task's own value comes after ours, and so wins.
pub fn variables(env: &BTreeMap<String, String>) -> [(String, String); 2] {
    [("PYTEST_ADDOPTS", "-rfEsxXp"), ("GOFLAGS", "-test.v")].map(|(name, ours)| {
        (name.into(), env.get(name).map_or(ours.into(), |theirs| format!("{ours} {theirs}")))
    })
}

/// For runners that no variable reaches. A command that reads the runner's output is left alone.
pub fn command(command: &Command) -> Command {
    static FLAGS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
        let start = r"(^|[;&(\n] *|npx |yarn |node )";
        [
            (r"(-m unittest(?: discover)?)(?: -q)?( |;|\n|$)".into(), "$1 -v$2"),
            (r"(cargo test(?: [^;&\n]*)?) (?:-q|--quiet)( |;|\n|$)".into(), "$1$2"),
            (format!(r"{start}((?:[!-~]*/)?jest(?:\.js)?)( |;|\n|$)"), "$1$2 --verbose$3"),
        ]
        .map(|(pattern, flag): (String, _)| (Regex::new(&pattern).expect("a valid pattern"), flag))
    });
    let mut text = match command {
        Command::Shell(script) => script.clone(),
        Command::Arguments(arguments) => {
            shlex::try_join(arguments.iter().map(String::as_str)).unwrap_or_default()
        }
    };
    let plain = text.replace("2>&1", "").replace("||", "");
    if plain.contains(['|', '>', '`'])
        || plain.contains("$(")
        || !["unittest", "cargo", "jest"].iter().any(|it| plain.contains(it))
    {
        return command.clone();
    }
    for (pattern, flag) in FLAGS.iter() {
        let unless_quoted = |found: &Captures| {
            let quotes = text[..found.get_match().start()].matches(['"', '\'']).count();
            let mut replacement = String::new();
            found.expand(if quotes % 2 == 0 { flag } else { "$0" }, &mut replacement);
            replacement
        };
        text = pattern.replace_all(&text, unless_quoted).into();
    }
    match command {
        Command::Shell(_) => Command::Shell(text),
        Command::Arguments(_) => shlex::split(&text).map_or_else(|| command.clone(), Command::Arguments),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runner_whose_output_nothing_reads_is_changed() {
        let rows = [
            ("python3 -m unittest", "python3 -m unittest -v"),
            (
                "cd a && python3 -m unittest discover -s t 2>&1",
                "cd a && python3 -m unittest discover -v -s t 2>&1",
            ),
            ("python3 -m unittest -q test_a", "python3 -m unittest -v test_a"),
            ("cargo test --offline -q -p a", "cargo test --offline -p a"),
            ("npx jest src", "npx jest --verbose src"),
            ("node_modules/.bin/jest", "node_modules/.bin/jest --verbose"),
            ("grep -q jest package.json", ""),
            ("grep -q 'python3 -m unittest discover' README.md", ""),
            ("python3 -m unittest 2>&1 | grep -c ok", ""),
            ("cargo test && grep -q a b", ""),
        ];
        for (given, expected) in rows {
            let expected = if expected.is_empty() { given } else { expected };
            assert_eq!(command(&Command::Shell(given.into())).text(), expected);
        }
    }
}
