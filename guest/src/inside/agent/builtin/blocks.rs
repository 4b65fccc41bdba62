//! Reads the code blocks of a model that cannot call tools as commands and files.

use super::named_files::{NamedFiles, language, paths_in};
use super::tools::Action;

struct Block<'a> {
    /// The last line of text above it.
    caption: &'a str,
    /// What follows the opening fence.
    label: &'a str,
    content: String,
}

/// Only the first block for a file counts: later ones are examples of its use.
pub fn actions(reply: &str, files: &NamedFiles, cut_short: bool) -> Vec<Action> {
    let answer = reply.rsplit("</think>").next().unwrap_or(reply);
    let mut actions = Vec::new();
    let mut written = Vec::new();
    for block in blocks(answer, cut_short) {
        let is_shell = matches!(block.label, "sh" | "bash" | "shell");
        let path = block.stated_path().filter(|path| !is_shell || language(path) == "sh");
        if let Some(path) = path.or_else(|| block.implied_path(files).filter(|_| !is_shell)) {
            if !written.contains(&path) {
                written.push(path);
                actions.push(Action::Write { path: path.into(), content: block.content });
            }
        } else if is_shell {
            actions.push(Action::Shell { command: block.content, timeout: None });
        }
    }
    actions
}

impl<'a> Block<'a> {
    /// The name on the fence, or alone on the line above it.
    fn stated_path(&self) -> Option<&'a str> {
        let title = self.caption.trim_matches(|c: char| c.is_whitespace() || "#*`:".contains(c));
        let title = title.strip_prefix("File:").unwrap_or(title).trim_matches([' ', '*', '`']);
        let is_path = title.contains('/') || paths_in(title).next() == Some(title) || title.ends_with("file");
        paths_in(self.label).next().or((is_path && !title.contains(' ')).then_some(title))
    }

    /// The file, of those that the task names, that this block can only be meant for.
    fn implied_path(&self, files: &'a NamedFiles) -> Option<&'a str> {
        let fits = |path: &&str| self.label == language(path) || path.ends_with(&format!(".{}", self.label));
        let named = || files.replaceable.iter().map(String::as_str);
        let candidates: Vec<_> = named().filter(|path| self.label.is_empty() || fits(path)).collect();
        let mentioned: Vec<_> = paths_in(self.caption).filter(|path| candidates.contains(path)).collect();
        match (&mentioned[..], &candidates[..]) {
            ([path], _) | ([], [path]) => Some(path),
            _ => None,
        }
    }
}

fn blocks(reply: &str, cut_short: bool) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut caption = "";
    let mut lines = reply.lines();
    while let Some(line) = lines.next() {
        let opening = line.trim_start();
        let (fence, label) = opening.split_at(opening.len() - opening.trim_start_matches('`').len());
        if fence.len() < 3 || label.contains('`') {
            caption = if opening.is_empty() { caption } else { opening };
            continue;
        }
        let indent = &line[..line.len() - opening.len()];
        let mut content = String::new();
        let closed = lines.by_ref().any(|line| {
            let line = line.strip_prefix(indent).unwrap_or(line);
            let closes = line.trim_end() == fence;
            if !closes {
                content.extend([line, "\n"]);
            }
            closes
        });
        // Half a file must not replace a whole one.
        if closed || !cut_short {
            blocks.push(Block { caption: std::mem::take(&mut caption), label: label.trim(), content });
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_become_commands_and_files() {
        let write = |path: &str| Action::Write { path: path.into(), content: "x\n".into() };
        let shell = || Action::Shell { command: "x\n".into(), timeout: None };
        let rows: Vec<(&str, &[&str], Vec<Action>)> = vec![
            ("Let me look.\n```bash\nx\n```", &["a.py"], vec![shell()]),
            ("Run it with run.sh:\n```sh\nx\n```", &["run.sh"], vec![shell()]),
            ("run.sh\n```sh\nx\n```", &[], vec![write("run.sh")]),
            (
                "**src/b.py**:\n\n```python\nx\n```\n```sh\nx\n```",
                &["a.py"],
                vec![write("src/b.py"), shell()],
            ),
            ("```python b.py\r\nx\r\n```", &[], vec![write("b.py")]),
            ("1. Do this\n   ```py\n   x\n   ```", &["a.py", "b.md"], vec![write("a.py")]),
            ("```python\nx\n```\nUse it so:\n```python\ny\n```", &["a.py"], vec![write("a.py")]),
            ("```python\nx\n```\nOutput:\n```\ny\n```", &["a.py"], vec![write("a.py")]),
            ("The new b.py is:\n```python\nx\n```", &["a.py", "b.py"], vec![write("b.py")]),
            ("```python\nx\n```", &["a.py", "b.py"], vec![]),
            ("```json\nx\n```", &["a.py"], vec![]),
            ("<think>\n```sh\ny\n```\n</think>Done.", &[], vec![]),
            ("```python\nx", &["a.py"], vec![write("a.py")]),
        ];
        for (reply, named, expected) in rows {
            let replaceable = named.iter().map(ToString::to_string).collect();
            let files = NamedFiles { replaceable, ..NamedFiles::default() };
            assert_eq!(actions(reply, &files, false), expected, "{reply}");
        }
    }

    #[test]
    fn a_block_that_was_cut_off_is_not_written() {
        assert_eq!(actions("a.py\n```python\nx", &NamedFiles::default(), true), []);
    }
}
