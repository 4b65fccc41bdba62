//! A task's `checks`.

use std::collections::HashSet;
use std::time::Duration;

use super::field::{Field, Read, Table};
use super::paths::Base;
use super::yaml::Mistake;
use super::{Check, CheckKind, Model, TestNames, keys, models, paths};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const GUARDS_MEGABYTES: u64 = 48;
const KINDS: [&str; 5] = ["run", "file", "changed", "unchanged", "review"];
/// Keys that only one kind of check takes.
const OPTIONS: [(&str, &str); 6] = [
    ("goals", "run"),
    ("guards", "run"),
    ("guards_file", "run"),
    ("contains", "file"),
    ("min_size", "file"),
    ("model", "review"),
];

pub fn read_all(task: Table, base: Base, workdir: &str, models: &[Model]) -> Read<Vec<Check>> {
    let mut checks = Vec::new();
    let mut names = HashSet::new();
    for item in task.layers("checks").flat_map(Field::items) {
        if !item.is_map() {
            return Err(item.expected("a list of maps").help("write a check as `- run: COMMAND`"));
        }
        let table = item.table(keys::CHECK)?;
        for mut check in read(table, base, workdir, models)? {
            let wanted = check.name.clone();
            let mut copy = 1;
            while !names.insert(check.name.clone()) {
                if let Some(name) = table.get("name") {
                    return Err(name.wrong(format!("`{wanted}` is a duplicate: another check has it")));
                }
                copy += 1;
                check.name = format!("{wanted} ({copy})");
            }
            checks.push(check);
        }
    }
    checks.shrink_to_fit();
    Ok(checks)
}

/// One check, or one for each path of a `file` list.
fn read(table: Table, base: Base, workdir: &str, models: &[Model]) -> Read<Vec<Check>> {
    let subject = subject(table)?;
    let globs = || match subject.each(|item| paths::glob(item, workdir))? {
        none if none.is_empty() => Err(subject.wrong("is empty")),
        globs => Ok(globs),
    };
    let kinds = match subject.key {
        "run" => {
            vec![CheckKind::Run {
                command: subject.command()?,
                goals: table.optional("goals", Field::test_names)?,
                guards: guards(table, base)?,
            }]
        }
        "file" => {
            let contains = table.list("contains", Field::text)?;
            let min_size = table.optional("min_size", Field::file_size)?;
            let file = |path| CheckKind::File { path, contains: contains.clone(), min_size };
            globs()?.into_iter().map(file).collect()
        }
        "changed" => vec![CheckKind::Changed { globs: globs()? }],
        "unchanged" => vec![CheckKind::Unchanged { globs: globs()? }],
        _ => vec![CheckKind::Review { question: subject.text()?, model: reviewer(table, models)? }],
    };
    let name = table.optional("name", Field::word)?;
    let timeout = table.optional("timeout", Field::duration)?.unwrap_or(TIMEOUT);
    let required = table.optional("required", Field::flag)?.unwrap_or(subject.key != "run");
    let several = kinds.len() > 1;
    let checks = kinds.into_iter().map(|kind| {
        let name = match (&name, &kind) {
            (Some(name), CheckKind::File { path, .. }) if several => format!("{name}: {path}"),
            (Some(name), _) => name.clone(),
            (None, kind) => default_name(kind),
        };
        Check { name, part_of: None, timeout, required, kind }
    });
    Ok(checks.collect())
}

fn guards(table: Table, base: Base) -> Read<Option<TestNames>> {
    let Some(file) = table.get("guards_file") else { return table.optional("guards", Field::test_names) };
    if table.get("guards").is_some() {
        return Err(file.wrong("cannot stand beside `guards`").help("keep one of them"));
    }
    let text = paths::read_text(&base.file(file)?, GUARDS_MEGABYTES)
        .map_err(|problem| Mistake { place: file.node.place, problem })?;
    Ok(Some(text.split(['\n', '\r']).map(str::trim).filter(|name| !name.is_empty()).collect()))
}

/// The key that says what kind of check this is.
fn subject(table: Table) -> Read<Field> {
    let mut present = KINDS.iter().filter_map(|kind| table.get(kind));
    let Some(subject) = present.next() else {
        return Err(Mistake::new(table.place, format!("a check needs one of {}", KINDS.join(", "))));
    };
    if let Some(second) = present.next() {
        return Err(second
            .wrong(format!("and `{}` are in the same check", subject.key))
            .help("start each check with its own `- `"));
    }
    for (option, kind) in OPTIONS {
        if let Some(stray) = table.get(option).filter(|_| kind != subject.key) {
            return Err(stray.wrong(format!("belongs to a `{kind}` check, not to `{}`", subject.key)));
        }
    }
    Ok(subject)
}

fn reviewer(table: Table, models: &[Model]) -> Read<String> {
    match (table.get("model"), models) {
        (None, [only]) => Ok(only.name.clone()),
        _ => models::known(table.required("model", "name the one of `models` that reviews")?, models),
    }
}

fn default_name(kind: &CheckKind) -> String {
    let text = match kind {
        CheckKind::Run { command, .. } => command.text(),
        CheckKind::File { path, .. } => format!("file {path}"),
        CheckKind::Changed { globs } => format!("changed {}", globs.join(", ")),
        CheckKind::Unchanged { globs } => format!("unchanged {}", globs.join(", ")),
        CheckKind::Review { question, .. } => format!("review {question}"),
    };
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
