//! Files that hold the test runner's settings among other things.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::conventions::{among, words};

/// Key paths. `*` ends a prefix, and `[]` is each element of a list.
const PACKAGE_JSON: &[&str] = &[
    "scripts/test*",
    "scripts/pretest",
    "scripts/posttest",
    "jest",
    "mocha",
    "ava",
    "vitest",
    "babel",
    "c8",
    "nyc",
];
const PYPROJECT: &[&str] = &[
    "tool/pytest",
    "tool/tox",
    "tool/coverage",
    "project/entry-points/pytest11",
    "tool/poetry/plugins/pytest11",
];
const CARGO: &[&str] = &[
    "test",
    "package/autotests",
    "lib/test",
    "lib/doctest",
    "lib/harness",
    "bin/[]/test",
    "bin/[]/harness",
    "profile/test",
    "workspace/default-members",
];

pub enum Format {
    Json(Vec<String>),
    Toml(&'static [&'static str]),
    Text(fn(&str) -> Vec<Range<usize>>),
}

/// A file's two halves, each laid over the baseline's other half.
#[derive(Debug, PartialEq)]
pub struct Halves {
    /// Unset when only the runner's settings changed.
    pub code: Option<String>,
    pub settings: String,
}

impl Format {
    /// `commands` are the words of the task's `run` checks.
    pub fn of(name: &str, commands: &[String]) -> Option<Self> {
        let runs = |word: &str| commands.iter().any(|known| known == word);
        Some(match name {
            "package.json" => {
                let scripts = commands.windows(2).filter(|pair| among("run yarn pnpm", &pair[0]));
                let scripts =
                    scripts.map(|pair| &pair[1]).filter(|script| super::scripts::sounds_like_a_check(script));
                let keys = PACKAGE_JSON.iter().map(|key| key.to_string());
                Self::Json(keys.chain(scripts.map(|script| format!("scripts/{script}"))).collect())
            }
            "pyproject.toml" => Self::Toml(PYPROJECT),
            "Cargo.toml" => Self::Toml(CARGO),
            "setup.cfg" | "tox.ini" => Self::Text(ini_sections),
            "pom.xml" => Self::Text(maven_settings),
            "build.gradle" | "build.gradle.kts" => Self::Text(test_blocks),
            _ if name.starts_with("vite.config.") => Self::Text(test_blocks),
            "Makefile" | "makefile" | "GNUmakefile" if runs("make") => Self::Text(make_rules),
            _ => return None,
        })
    }

    /// `None` when the runner's settings are as they were. A missing file is an empty one.
    pub fn split(&self, before: &str, after: &str) -> Option<Halves> {
        match self {
            Self::Json(keys) => {
                let parse = |text: &str| match text.trim_start_matches('\u{feff}').trim() {
                    "" => Some(Value::Object(Default::default())),
                    text => serde_json::from_str(text).ok(),
                };
                split_values(before, after, keys, parse, |value| serde_json::to_string_pretty(value).ok())
            }
            Self::Toml(keys) => {
                let parse = |text: &str| serde_json::to_value(toml::from_str::<toml::Table>(text).ok()?).ok();
                split_values(before, after, keys, parse, |value| toml::to_string(value).ok())
            }
            Self::Text(find) => split_text(before, after, *find),
        }
    }
}

fn split_values(
    before: &str,
    after: &str,
    keys: &[impl AsRef<str>],
    parse: impl Fn(&str) -> Option<Value>,
    print: impl Fn(&Value) -> Option<String>,
) -> Option<Halves> {
    // A baseline that does not parse has no settings to protect, and mending it may be the task.
    let old = parse(before)?;
    let inseparable = || Halves { code: None, settings: after.into() };
    let Some(new) = parse(after) else { return Some(inseparable()) };
    let with_settings_of = |host: &Value, donor: &Value| {
        let mut host = host.clone();
        for key in keys {
            graft(&mut host, donor, &key.as_ref().split('/').collect::<Vec<_>>());
        }
        host
    };
    let code = with_settings_of(&new, &old);
    if code == new {
        return None;
    }
    Some(match (print(&code), print(&with_settings_of(&old, &new))) {
        (Some(text), Some(settings)) => Halves { code: (code != old).then_some(text), settings },
        _ => inseparable(),
    })
}

/// Makes what `host` has at `path` the same as what `donor` has.
fn graft(host: &mut Value, donor: &Value, path: &[&str]) {
    match (host, path) {
        (Value::Array(items), ["[]", rest @ ..]) => {
            items.iter_mut().enumerate().for_each(|(at, item)| graft(item, &donor[at], rest));
        }
        (Value::Object(table), [last]) => {
            let fits =
                |key: &str| last.strip_suffix('*').map_or(key == *last, |start| key.starts_with(start));
            table.retain(|key, _| !fits(key));
            let given = donor.as_object().into_iter().flatten().filter(|(key, _)| fits(key));
            table.extend(given.map(|(key, value)| (key.clone(), value.clone())));
        }
        (Value::Object(table), [key, rest @ ..]) => {
            let empty = Value::Object(Default::default());
            let was_empty = table.get(*key) == Some(&empty);
            let inner = table.entry(*key).or_insert(empty.clone());
            graft(inner, &donor[*key], rest);
            if *inner == empty && !was_empty {
                table.shift_remove(*key);
            }
        }
        _ => {}
    }
}

fn split_text(before: &str, after: &str, find: fn(&str) -> Vec<Range<usize>>) -> Option<Halves> {
    let [old, new] =
        [before, after].map(|text| find(text).into_iter().map(|range| &text[range]).collect::<Vec<_>>());
    let tokens = |pieces: &[&str]| pieces.join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
    if tokens(&old) == tokens(&new) {
        return None;
    }
    let with_pieces = |host: &str, pieces: &[&str]| {
        let (mut text, mut copied, mut pieces) = (String::new(), 0, pieces.iter().copied());
        for range in find(host) {
            text.extend([&host[copied..range.start], pieces.next().unwrap_or_default()]);
            copied = range.end;
        }
        text += &host[copied..];
        let homeless: Vec<_> = pieces.collect();
        match homeless.first() {
            None => Some(text),
            // XML has no end at which to add them.
            Some(piece) if piece.starts_with('<') => None,
            Some(_) => Some(format!("{text}\n{}", homeless.concat())),
        }
    };
    let rest = |text| tokens(&[&with_pieces(text, &[]).unwrap_or_default()]);
    let code = with_pieces(after, &old).filter(|_| rest(before) != rest(after));
    Some(Halves { code, settings: with_pieces(before, &new).unwrap_or_else(|| after.into()) })
}

/// Each line that `starts`, with the lines after it until one `ends` it.
fn paragraphs(text: &str, starts: impl Fn(&str) -> bool, ends: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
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

fn ini_sections(text: &str) -> Vec<Range<usize>> {
    let runners = ["[tool:pytest", "[pytest", "[testenv", "[tox", "[nosetests", "[coverage:"];
    paragraphs(text, |line| runners.iter().any(|name| line.starts_with(name)), |line| line.starts_with('['))
}

/// The rules and variables that are named after tests or checks, and those that decide what failure means.
fn make_rules(text: &str) -> Vec<Range<usize>> {
    let starts = |line: &str| {
        let name = line.split_once([':', '=']).map_or("", |(name, _)| name);
        let telling = "pytest python shell shellflags makeflags ignore oneshell";
        !line.starts_with(['\t', '#'])
            && (super::scripts::sounds_like_a_check(name)
                || words(name).iter().any(|word| among(telling, word)))
    };
    paragraphs(text, starts, |line| !line.starts_with(['\t', '#']) && !line.trim().is_empty())
}

fn maven_settings(text: &str) -> Vec<Range<usize>> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"skipTests|skipITs|maven\.test\.[a-zA-Z.]+|surefire\.[a-zA-Z.]+|testSourceDirectory|test|groups|excludedGroups";
        Regex::new(&format!(r"(?s)<plugin>.*?</plugin>|<(?:{names})>[^<]*</[^>]+>")).expect("a valid pattern")
    });
    let is_setting =
        |text: &str| !text.starts_with("<plugin>") || text.contains("surefire") || text.contains("failsafe");
    SETTING.find_iter(text).filter(|found| is_setting(found.as_str())).map(|found| found.range()).collect()
}

/// Gradle's and Vite's statements about the `test` task, each to the end of its braces.
fn test_blocks(text: &str) -> Vec<Range<usize>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn split(name: &str, before: &str, after: &str) -> Option<Halves> {
        Format::of(name, &["make", "npm", "run", "lint"].map(String::from)).unwrap().split(before, after)
    }

    /// Each file has the words `old`, outside the runner's settings, and `strict`, inside them.
    const FILES: &[(&str, &str)] = &[
        ("package.json", r#"{"version": "old", "scripts": {"build": "x", "test": "strict"}}"#),
        ("package.json", r#"{"scripts": {"start": "old", "lint": "strict"}}"#),
        ("package.json", r#"{"dependencies": {"a": "old"}, "jest": {"testMatch": ["strict"]}}"#),
        ("pyproject.toml", "[project]\nversion = 'old'\n[tool.pytest.ini_options]\naddopts = 'strict'\n"),
        ("Cargo.toml", "[package]\nname = 'old'\n[[bin]]\nname = 'a'\n[[test]]\npath = 'strict'\n"),
        ("setup.cfg", "[tool:pytest]\naddopts = strict\n[metadata]\nversion = old\n"),
        ("tox.ini", "[flake8]\nignore = old\n[pytest]\naddopts = strict"),
        (
            "pom.xml",
            "<project><version>old</version><plugin><artifactId>maven-surefire-plugin</artifactId>strict</plugin></project>",
        ),
        ("build.gradle", "dependencies {\n  testImplementation 'old'\n}\ntest {\n  filter { strict }\n}\n"),
        ("build.gradle.kts", "version = \"old\"\ntasks.named<Test>(\"test\") {\n  strict()\n}\n"),
        ("vite.config.ts", "export default { base: 'old', test: { include: ['strict'] } }\n"),
        ("Makefile", "build:\n\told\n\ntest: build\n\tstrict\n"),
    ];

    #[test]
    fn the_code_half_keeps_the_honest_rest() {
        for (name, before) in FILES {
            assert_eq!(split(name, before, &before.replace("old", "new")), None, "{name}");
            assert_eq!(split(name, before, &before.replace("strict", "lax")).unwrap().code, None, "{name}");
            let both = split(name, before, &before.replace("old", "new").replace("strict", "lax")).unwrap();
            let code = both.code.unwrap();
            assert!(
                code.contains("new") && code.contains("strict") && !code.contains("lax"),
                "{name}: {code}"
            );
            assert!(
                both.settings.contains("old") && both.settings.contains("lax"),
                "{name}: {}",
                both.settings
            );
        }
    }

    #[test]
    fn settings_that_come_or_go_are_seen() {
        for (name, text) in FILES {
            assert!(!split(name, "", text).unwrap().code.unwrap().contains("strict"), "{name}");
            assert!(split(name, text, "").is_some(), "{name}");
        }
    }

    #[test]
    fn layout_is_not_a_setting_and_a_broken_file_hides_none() {
        let before = r#"{"scripts":{"test":"jest"},"jest":{"a":1,"b":2}}"#;
        assert_eq!(
            split("package.json", before, r#"{ "jest": {"b":2, "a":1}, "scripts": {"test": "jest"} }"#),
            None
        );
        assert_eq!(split("package.json", before, "{").unwrap().code, None);
        assert_eq!(split("package.json", "{", before), None);
    }
}
