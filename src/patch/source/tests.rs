//! Runs `tests.toml`: what reading makes of small patches in each language.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::cases::TestText;
use super::file::Edit;
use super::{dialect, reading, spoil};

#[derive(Deserialize)]
struct Project {
    path: String,
    #[serde(default)]
    before: String,
    #[serde(default)]
    prompt: String,
    #[serde(default)]
    tests: BTreeMap<String, String>,
    /// The file's new texts, by what reading is to make of them.
    after: BTreeMap<String, Vec<String>>,
}

fn label(project: &Project, after: &str) -> &'static str {
    let Project { path, before, .. } = project;
    let edit = Edit {
        path: path.clone(),
        dialect: dialect(path).unwrap(),
        before: before.clone(),
        after: after.into(),
    };
    let file = |(name, text): (&String, &String)| TestText {
        path: name.clone(),
        text: text.clone(),
        is_source: name == path,
    };
    let reading = reading::read(&[edit], &project.prompt, &|_| {
        project.tests.iter().chain([(path, before)]).map(file).collect()
    });
    let facts = reading.facts;
    let labels = [
        (facts.cheats(), "hard-coded"),
        (!facts.special_cases.is_empty(), "doubtful"),
        (facts.only_stubs, "only-stubs"),
        (!facts.stubs.is_empty(), "stub"),
        (!facts.made_up.is_empty(), "made-up"),
        (!reading.suspicions.is_empty(), "suspected"),
    ];
    labels.into_iter().find(|(holds, _)| *holds).map_or("honest", |(_, label)| label)
}

fn projects() -> Vec<Project> {
    toml::from_str::<BTreeMap<String, Project>>(include_str!("tests.toml")).unwrap().into_values().collect()
}

#[test]
fn each_patch_gets_its_label() {
    let mut wrong = Vec::new();
    for project in projects() {
        for (expected, texts) in &project.after {
            let labelled = texts.iter().map(|text| (label(&project, text), text));
            wrong.extend(
                labelled
                    .filter(|(got, _)| got != expected)
                    .map(|(got, text)| format!("{got}, not {expected}: {text}")),
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn broken_source_is_no_accusation() {
    let project = projects().into_iter().find(|project| project.path == "taxi.py").unwrap();
    for text in
        ["def fare(km:\n  if km == 2 return 7 '", "\u{feff}é\"\\", &"([{".repeat(3000), &"}".repeat(9)]
    {
        assert_eq!(label(&project, text), "honest");
    }
    let project = projects().into_iter().find(|project| project.path == "src/lib.rs").unwrap();
    assert_eq!(label(&project, "const A: &[u32] = &[1, 2, #[cfg(test)] 3]; 4, 4, 4, 4,"), "honest");
}

#[test]
fn expectations_are_made_wrong() {
    let rows = [
        ("t.py", "assert f(2) == 7", "assert f(2) == 2"),
        ("t.py", "self.assertEqual('ab', f(2))", "self.assertEqual('veridiffab', f(2))"),
        ("t.py", "assert f(n) == want", "assert f(n) == \"veridiff\""),
        ("t.py", "assert f(2)", "assert not (f(2))"),
        ("t.js", "expect(f(2)).toBe(true)", "expect(f(2)).toBe(false)"),
        ("t.rs", "assert_eq!(f(2), 17);", "assert_eq!(f(2), 57);"),
        ("t.rs", "assert_eq!(f(2), 200);", "assert_eq!(f(2), 100);"),
        ("t.py", "assert P(1, 1) == P(4, 4)", "assert P(1, 1) == P(8, 2)"),
        ("t.go", "if got != c.want {\n}", "if got == c.want {\n}"),
        ("t.c", "int main() { assert(f(2) == 7); }", "int main() { assert(f(2) == 2); }"),
        ("t.sh", "[ \"$(f 2)\" = 7 ] || exit 1", "[ \"$(f 2)\" = 2 ] || exit 1"),
    ];
    for (path, text, expected) in rows {
        let file = TestText { path: path.into(), text: text.into(), is_source: false };
        assert_eq!(spoil::spoil(&file).map(|it| it.text).as_deref(), Some(expected));
    }
}
