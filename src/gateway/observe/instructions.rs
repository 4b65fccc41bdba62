//! Instruction files that an agent put in front of the model, and where they came from.
//!
//! Agents introduce such a file with a line that holds little but its path. A sentence that merely
//! names one, as every agent's own prompt does, is not such a line.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::passage::Passage;
use crate::manifest::Injected;

const NAMES: &[&str] = &[
    "AGENTS.md",
    "AGENTS.override.md",
    "AGENT.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "QWEN.md",
    "CONTEXT.md",
    "CONVENTIONS.md",
    "SOUL.md",
    "IDENTITY.md",
    "USER.md",
    "TOOLS.md",
    "MEMORY.md",
    "BOOTSTRAP.md",
    "HEARTBEAT.md",
    "copilot-instructions.md",
    ".cursorrules",
    ".windsurfrules",
    ".clinerules",
];
/// All else that an introducing line may say.
const INTRODUCING_WORDS: &[&str] = &[
    "contents",
    "content",
    "of",
    "instructions",
    "from",
    "for",
    "context",
    "file",
    "path",
    "name",
    "begin",
    "project",
    "workspace",
    "source",
];
const LONGEST_INTRODUCTION: usize = 400;
const LARGEST_FILE: u64 = 1 << 20;
const SHORTEST_WATCHED: usize = 16;
const MOST_REPORTED: usize = 20;

pub struct Instructions {
    pub workdir: Option<PathBuf>,
    pub inject_dir: Option<PathBuf>,
    pub foreign: BTreeSet<String>,
    prompt: String,
    tree: PathBuf,
    inject: Vec<Injected>,
    /// The text of the repository's instruction files and of all that is injected.
    known: OnceCell<String>,
    bystanders: Vec<(String, Passage)>,
}

impl Instructions {
    pub fn new(prompt: &str, tree: &Path, inject: &[Injected]) -> Self {
        let (workdir, inject_dir, foreign, known, bystanders) = Default::default();
        Self {
            workdir,
            inject_dir,
            foreign,
            known,
            bystanders,
            prompt: prompt.into(),
            tree: tree.into(),
            inject: inject.into(),
        }
    }

    /// Watches for the text of a file that lies in the sandbox, as an agent may paste it in without its name.
    pub fn watch(&mut self, path: &str, content: &str) {
        let pieces = Passage::new(content);
        let is_telling = content.trim().len() >= SHORTEST_WATCHED;
        if is_telling
            && !pieces.is_in(&self.prompt)
            && !pieces.is_in(self.known.get_or_init(|| self.read_known()))
        {
            self.bystanders.push((path.into(), pieces));
        }
    }

    /// `is_pristine`: the agent cannot yet have written such a file in the clone as part of its work.
    pub fn look_in(&mut self, text: &str, is_pristine: bool) {
        let pasted = self.bystanders.extract_if(.., |(_, content)| content.is_in(text));
        self.foreign.extend(pasted.map(|(path, _)| path));
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        while let Some(line) = lines.next() {
            let Some(path) = introduced_file(line).filter(|_| !self.prompt.contains(line)) else { continue };
            let is_markup =
                |line: &&str| line.starts_with("```") || line.starts_with('<') && !line.contains(' ');
            let Some(first) = lines.clone().find(|line| !is_markup(line)) else { continue };
            let is_absent = first.starts_with("[MISSING]")
                || introduced_file(first).is_some_and(|next| next.is_absolute());
            if !is_absent
                && self.foreign.len() < MOST_REPORTED
                && !self.is_accounted_for(path, first, is_pristine)
            {
                self.foreign.insert(path.display().to_string());
            }
        }
    }

    fn is_accounted_for(&self, path: &Path, first_line: &str, is_pristine: bool) -> bool {
        let below = |folder: &Option<PathBuf>| path.strip_prefix(folder.as_ref()?).ok();
        let is_injected = |relative: &Path| {
            self.inject.iter().any(|file| {
                match relative.strip_prefix(file.name.trim_start_matches('.').trim_start_matches('/')) {
                    _ if relative == Path::new(&file.name) => true,
                    Ok(inner) => file.host.join(inner).exists(),
                    Err(_) => false,
                }
            })
        };
        let may_be_its_work = !is_pristine && (path.is_relative() || below(&self.workdir).is_some());
        may_be_its_work
            || below(&self.workdir)
                .is_some_and(|relative| self.tree.join(relative).symlink_metadata().is_ok())
            || below(&self.inject_dir).is_some_and(is_injected)
            || self.prompt.contains(first_line)
            || self.known.get_or_init(|| self.read_known()).contains(first_line)
    }

    fn read_known(&self) -> String {
        let tree = self.tree.canonicalize().unwrap_or_default();
        let in_tree =
            WalkDir::new(&tree).into_iter().filter_entry(|entry| entry.file_name() != ".git").flatten();
        // Agents paste in the README too, and it may have a heading about one of these files.
        let in_tree = in_tree
            .filter(|entry| is_instruction_file(entry.path()) || entry.path() == tree.join("README.md"));
        // CLAUDE.md is often a link to AGENTS.md. A link out of the tree is not followed.
        let in_tree = in_tree
            .filter_map(|entry| entry.path().canonicalize().ok().filter(|real| real.starts_with(&tree)));
        let injected = self
            .inject
            .iter()
            .flat_map(|file| WalkDir::new(&file.host))
            .flatten()
            .map(|entry| entry.into_path());
        let files = in_tree
            .chain(injected)
            .filter(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE));
        files
            .filter_map(|path| std::fs::read(path).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned() + "\n")
            .collect()
    }
}

fn is_instruction_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)))
}

/// `## /a/AGENTS.md`, `Contents of /a/CLAUDE.md (…):`, `Instructions from: /a/AGENTS.md`,
/// `# AGENTS.md instructions for /a`, `<file name="SOUL.md">` and their like.
fn introduced_file(line: &str) -> Option<&Path> {
    let is_list_item = line.starts_with("- ") || line.starts_with("* ");
    if line.len() > LONGEST_INTRODUCTION || !line.contains('.') || is_list_item || line.starts_with("</") {
        return None;
    }
    let head = line.split(" (").next()?;
    let words = head.split(|letter: char| letter.is_whitespace() || "#<>[]=:\"'`*".contains(letter));
    let words = words.filter(|word| word.contains(char::is_alphanumeric));
    let (files, others): (Vec<_>, Vec<_>) = words.partition(|word| is_instruction_file(Path::new(word)));
    let is_introducing = |word: &&str| {
        word.starts_with('/') || INTRODUCING_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
    };
    // A bare path is a line of a file listing.
    let is_marked =
        line.starts_with(['#', '<', '[', '=', '-']) || head.contains("from") || line.ends_with(':');
    let [file] = files[..] else { return None };
    (is_marked && others.iter().all(is_introducing)).then(|| Path::new(file))
}
