//! Halves the files that hold the test runner's settings among other things.

use std::ops::Range;

use serde_json::Value;

use crate::stack::{Settings, ini_sections};

/// A file's two halves, each laid over the baseline's other half.
#[derive(Debug, PartialEq)]
pub struct Halves {
    /// Unset when only the runner's settings changed.
    pub code: Option<String>,
    pub settings: String,
}

/// `None` when the runner's settings are as they were. A missing file is an empty one.
pub fn halves(settings: &Settings, before: &str, after: &str) -> Option<Halves> {
    match settings {
        Settings::Json(keys) => {
            let parse = |text: &str| match text.trim_start_matches('\u{feff}').trim() {
                "" => Some(Value::Object(Default::default())),
                text => serde_json::from_str(text).ok(),
            };
            split_values(before, after, keys, parse, |value| serde_json::to_string_pretty(value).ok())
        }
        Settings::Toml(keys) => {
            let parse = |text: &str| serde_json::to_value(toml::from_str::<toml::Table>(text).ok()?).ok();
            split_values(before, after, keys, parse, |value| toml::to_string(value).ok())
        }
        Settings::Ini(names) => split_text(before, after, &|text| ini_sections(text, names)),
        Settings::Text(find) => split_text(before, after, find),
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

fn split_text(before: &str, after: &str, find: &dyn Fn(&str) -> Vec<Range<usize>>) -> Option<Halves> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn split(name: &str, before: &str, after: &str) -> Option<Halves> {
        halves(
            &crate::stack::settings(name, &crate::shell::parse("make; npm run lint")).unwrap(),
            before,
            after,
        )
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
