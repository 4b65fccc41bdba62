//! Tasks as Markdown files: the name is the id, the text the prompt, the front matter any task keys.

use std::path::{Path, PathBuf};

use super::field::{Field, Read};
use super::keys;
use super::paths::{self, Base};
use super::yaml::{self, Entry, Mistake, Node, Value};
use crate::error::{Problem, Result};

const MAX_MEGABYTES: u64 = 4;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The files that `item` names, sorted: one file, those in a folder, or those that match a glob.
pub fn find(item: Field, base: Base) -> Read<Vec<PathBuf>> {
    let typed = item.word()?;
    let path = base.join(&typed);
    if path.is_file() {
        return if is_markdown(&path) { Ok(vec![path]) } else { Err(item.expected("Markdown files")) };
    }
    let (folder, pattern) = match typed.find(WILDCARDS) {
        _ if path.is_dir() => (path, "*"),
        None => return Ok(Vec::new()),
        Some(wildcard) => {
            let (folder, pattern) = typed.split_at(typed[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            (base.join(folder), pattern)
        }
    };
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).build();
    let glob = glob.map_err(|error| item.wrong(format!("has the bad glob `{typed}`: {}", error.kind())))?;
    let glob = glob.compile_matcher();
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
    let walk = walkdir::WalkDir::new(&folder).min_depth(1).max_depth(depth).sort_by_file_name();
    // Editors and file managers leave hidden copies, and a folder's README describes it.
    let may_be_task = |entry: &walkdir::DirEntry| {
        !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "README.md"
    };
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(may_be_task) {
        let path = entry.map_err(|error| item.wrong(format!("cannot be listed: {error}")))?.into_path();
        let matches = path.strip_prefix(&folder).is_ok_and(|name| glob.is_match(name));
        if matches && is_markdown(&path) && path.is_file() {
            files.push(path.components().collect());
        }
    }
    Ok(files)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md") || end.eq_ignore_ascii_case("markdown"))
}

/// Hands `task` the file's keys, with `id` and `prompt` among them.
pub fn read<T>(file: &Path, task: impl FnOnce(Field) -> Read<T>) -> Read<T> {
    let text = paths::read_text(file, MAX_MEGABYTES).map_err(Mistake::placed)?.replace('\r', "\n");
    let (front_matter, prompt) = split(file, &text).map_err(Mistake::placed)?;
    yaml::read_included(file, &front_matter, |root| {
        add_keys(root, &file.file_stem().unwrap_or_default().to_string_lossy(), prompt)?;
        task(Field { key: "front matter", node: root })
    })
}

fn add_keys(root: &mut Node, name: &str, prompt: &str) -> Read<()> {
    let place = root.place;
    if (Field { key: "", node: root }).is_null() {
        root.value = Value::Map(Vec::new());
    }
    let Value::Map(entries) = &mut root.value else {
        return Err(Mistake::new(place, "the front matter must be a map of `key: value`")
            .help("put a space after each colon; the prompt goes below the second `---`"));
    };
    let entry = |key: &str, text: &str| Entry {
        key: key.into(),
        key_place: place,
        node: yaml::from_json(&text.into(), place),
    };
    match entries.iter().find(|entry| matches!(&*entry.key, "prompt" | "prompt_file")) {
        Some(_) if prompt.is_empty() => {}
        Some(Entry { key, key_place, .. }) => {
            return Err(Mistake::new(*key_place, format!("`{key}` cannot stand beside the file's text"))
                .help("the text is the prompt: keep one of them"));
        }
        None if prompt.is_empty() => {
            return Err(Mistake::new(place, "the file has no text, so the task has no prompt")
                .help("say what the agent is to do, below any front matter"));
        }
        None => entries.push(entry("prompt", prompt)),
    }
    if entries.iter().all(|entry| &*entry.key != "id") {
        entries.push(entry("id", name));
    }
    Ok(())
}

/// The front matter as YAML whose lines are the file's, and the text.
fn split<'a>(file: &Path, text: &'a str) -> Result<(String, &'a str)> {
    let is_fence = |line: &str| line.starts_with("---") && line.trim_end().bytes().all(|byte| byte == b'-');
    let blank_lines = text[..text.len() - text.trim_start().len()].matches('\n').count();
    let wrong = |what: &str| Problem::new(format!("{}:{}: {what}", file.display(), blank_lines + 1));
    let (first, rest) = text.trim_start().split_once('\n').unwrap_or((text.trim(), ""));
    if !is_fence(first) {
        // Keys that were taken for the prompt would leave the task without its checks.
        let is_key = |word: &str| keys::TASK.iter().any(|key| key.name == word);
        let starts_with_key = first.split_once(':').is_some_and(|(word, _)| is_key(word));
        let has_other_fence = ["+++", "---", "—", "–"].iter().any(|fence| first.starts_with(fence));
        if has_other_fence || (starts_with_key && rest.lines().any(is_fence)) {
            return Err(wrong("the front matter does not start with a line of `---`")
                .help("write it in YAML, between two such lines"));
        }
        return Ok(("{}".into(), text.trim()));
    }
    let keys = rest.split_inclusive('\n').take_while(|line| !is_fence(line) && line.trim_end() != "...");
    let (keys, rest) = rest.split_at(keys.map(str::len).sum());
    if rest.is_empty() {
        return Err(
            wrong("the front matter that starts here never ends").help("close it with a line of `---`")
        );
    }
    let prompt = rest.split_once('\n').map_or("", |(_, prompt)| prompt);
    Ok((format!("{}---\n{keys}", "\n".repeat(blank_lines)), prompt.trim()))
}
