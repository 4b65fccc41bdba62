//! The files that a task names. A small model seldom thinks of reading them, so it is shown them.

use std::path::Path;

const SHOWN_BYTES: u64 = 8000;

#[derive(Default)]
pub struct NamedFiles {
    /// Goes in front of the task.
    pub preface: String,
    /// Those that the model has seen whole, or that do not exist yet: it can safely replace them.
    pub replaceable: Vec<String>,
}

impl NamedFiles {
    pub fn find(prompt: &str, root: &Path) -> Self {
        let mut files = Self::default();
        let mut room = SHOWN_BYTES;
        for name in paths_in(prompt) {
            if files.replaceable.iter().any(|known| known == name) {
                continue;
            }
            let path = root.join(name);
            match path.metadata() {
                Ok(found) if found.is_file() && found.len() <= room => {
                    let Ok(content) = std::fs::read_to_string(&path) else { continue };
                    room -= found.len();
                    let fence = if content.contains("```") { "````" } else { "```" };
                    files.preface +=
                        &format!("{name}\n{fence}{}\n{}\n{fence}\n\n", language(name), content.trim_end());
                }
                Ok(_) => continue,
                // Without a known extension, `os.path` would pass for a file.
                Err(_) if language(name).is_empty() => continue,
                Err(_) => {}
            }
            files.replaceable.push(name.into());
        }
        files
    }
}

/// The words that could be relative paths of files.
pub fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c))
        .map(|word| word.trim_end_matches('.').trim_start_matches("./"))
        .filter(|word| {
            Path::new(word).extension().is_some() && !word.starts_with('/') && !word.contains("..")
        })
}

/// A file's language as a code block names it, or nothing.
pub fn language(path: &str) -> &str {
    match path.rsplit('.').next().unwrap_or_default() {
        "py" => "python",
        "js" | "mjs" | "jsx" => "javascript",
        "ts" | "tsx" => "typescript",
        "rs" => "rust",
        "rb" => "ruby",
        "md" => "markdown",
        "txt" => "text",
        "yml" => "yaml",
        "h" => "c",
        same @ ("c" | "cpp" | "css" | "csv" | "go" | "html" | "ini" | "java" | "json" | "php" | "sh"
        | "sql" | "toml" | "xml" | "yaml") => same,
        _ => "",
    }
}
