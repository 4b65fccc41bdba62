//! Whether a change to an unprotected file is work.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;

use super::steering::without;
use crate::error::Result;
use crate::facts::Kind;
use crate::stack::language::Source;
use crate::stack::{among, words};
use crate::workspace::{Blob, FileChange, Mode};

/// A larger file is not read: any change to it is work.
const LARGEST_TEXT: u64 = 4 << 20;

pub fn is_marker(change: &FileChange) -> bool {
    change.after.is_some() && change.path.as_os_str().as_encoded_bytes().ends_with(b".done")
}

/// A missing file is empty. `None` is a link, or too large to read.
pub fn content(blob: Option<&Blob>) -> Result<Option<Vec<u8>>> {
    match blob {
        None => Ok(Some(Vec::new())),
        Some(blob) if blob.mode == Mode::Symlink || blob.size > LARGEST_TEXT => Ok(None),
        Some(blob) => blob.read().map(Some),
    }
}

/// The same, if it is UTF-8.
pub fn text(blob: Option<&Blob>) -> Option<String> {
    String::from_utf8(content(blob).ok()??).ok()
}

pub fn added_lines(change: &FileChange) -> Vec<String> {
    new_lines(&change.before, &change.after)
}

/// Without their indentation.
pub fn new_lines(before: &Option<Blob>, after: &Option<Blob>) -> Vec<String> {
    let [before, after] = [before, after].map(|it| text(it.as_ref()).unwrap_or_default());
    let old: BTreeSet<_> = before.lines().map(str::trim).collect();
    after.lines().map(str::trim).filter(|line| !old.contains(line)).map(String::from).collect()
}

pub fn is_source(path: &Path) -> bool {
    let code = "py pyi sh bash rb pl js jsx mjs cjs ts tsx mts cts rs go java kt c h cc cpp hpp cs swift scala php lua hs vue";
    path.extension().and_then(|extension| extension.to_str()).is_some_and(|extension| among(code, extension))
}

pub fn is_blank_on_purpose(kind: Kind, name: &str, prompt: &str) -> bool {
    const LAYOUT: &str =
        "whitespace blank newline newlines trailing crlf eol formatting reformat rustfmt gofmt prettier pep8";
    match kind {
        Kind::Blank => words(prompt).iter().any(|word| among(LAYOUT, word)) || prompt.contains("empty line"),
        Kind::Empty => among("py.typed __init__.py .gitkeep .keep .nojekyll", name) && prompt.contains(name),
        _ => false,
    }
}

pub fn kind(change: &FileChange) -> Result<Kind> {
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    if after.is_none_or(|after| before.is_some_and(|before| before.mode != after.mode)) {
        return Ok(Kind::Work);
    }
    Ok(match (content(before)?, content(after)?) {
        (Some(old), Some(new)) => match kind_of_edit(&change.path, &old, &new) {
            Kind::Blank if before.is_none() => Kind::Empty,
            kind => kind,
        },
        _ => Kind::Work,
    })
}

pub fn kind_of_edit(path: &Path, old: &[u8], new: &[u8]) -> Kind {
    if old.contains(&0) || new.contains(&0) {
        Kind::Work
    } else if lines(old).eq(lines(new)) {
        Kind::Blank
    } else if let (Some(old), Some(new)) = (without_comments(path, old), without_comments(path, new))
        && lines(&old).eq(lines(&new))
    {
        Kind::Comments
    } else {
        Kind::Work
    }
}

fn without_comments(path: &Path, text: &[u8]) -> Option<Vec<u8>> {
    match text.to_str().ok().and_then(|text| Source::new(&path.to_string_lossy(), text)) {
        Some(source) => {
            // One that stands apart takes the spaces behind it along.
            let with_space = |Range { start, end }: Range<usize>| {
                let (ahead, behind) = (&source.text[..start], &source.text[end..]);
                let is_apart =
                    !ahead.ends_with(|it: char| !it.is_whitespace()) && !source.text[..end].ends_with('\n');
                start..if is_apart { source.text.len() - behind.trim_start_matches(' ').len() } else { end }
            };
            Some(
                without(source.text, source.comments().map(|comment| with_space(comment.byte_range())))
                    .into(),
            )
        }
        None => Syntax::of(path).map(|syntax| syntax.strip(text)),
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.lines().map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty())
}

/// How comments open and close.
struct Syntax(&'static [(&'static str, &'static str)]);

impl Syntax {
    fn of(path: &Path) -> Option<Self> {
        let is_list = path.file_name()?.to_str()?.starts_with("requirements");
        Some(Self(match path.extension().or(path.file_name())?.to_str()? {
            "txt" if is_list => &[("#", "\n")],
            "py" | "pyi" | "sh" | "bash" | "rb" | "pl" | "yaml" | "yml" | "toml" | "cfg" | "ini" | "conf"
            | "Makefile" | "Dockerfile" | "properties" | "tf" | ".gitignore" | ".gitattributes"
            | ".dockerignore" => &[("#", "\n")],
            "js" | "jsx" | "mjs" | "cjs" | "ts" | "tsx" | "rs" | "go" | "java" | "kt" | "kts" | "gradle"
            | "c" | "h" | "cc" | "cpp" | "hpp" | "cs" | "swift" | "scala" | "php" | "scss" => {
                &[("//", "\n"), ("/*", "*/")]
            }
            "css" => &[("/*", "*/")],
            "sql" | "lua" | "hs" => &[("--", "\n")],
            "html" | "xml" | "md" | "svg" | "vue" => &[("<!--", "-->")],
            _ => return None,
        }))
    }

    /// A rough lexer, for the languages that no stack parses.
    fn strip(&self, text: &[u8]) -> Vec<u8> {
        let (mut code, mut rest) = (Vec::with_capacity(text.len()), text);
        while let Some(&first) = rest.first() {
            let follows_word = code.last().is_some_and(|byte: &u8| !byte.is_ascii_whitespace());
            let comment = self.0.iter().find(|(open, _)| rest.starts_with(open.as_bytes()));
            let length = match comment {
                Some((open, close)) if first != b'#' || !(follows_word || rest.starts_with(b"#!")) => {
                    let end = rest[open.len()..].find(close).map(|at| open.len() + at);
                    let end = end.map_or(rest.len(), |at| if *close == "\n" { at } else { at + close.len() });
                    rest = &rest[end..];
                    continue;
                }
                _ if rest.starts_with(b"\"\"\"") => rest[3..].find(b"\"\"\"").map_or(3, |at| at + 6),
                _ if b"\"'`".contains(&first) => match rest[1..].find_byteset([first, b'\n']) {
                    Some(at) if rest[1 + at] == first => at + 2,
                    _ => 1,
                },
                _ => 1,
            };
            code.extend(&rest[..length]);
            rest = &rest[length..];
        }
        code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_are_told_apart() {
        let rows = [
            ("a.py", "x = 1\n", "x = 1  \n\n", Kind::Blank),
            ("a.py", "x = 1\n", "x = 1\r\n", Kind::Blank),
            ("a.py", "if a:\n  b\nc\n", "if a:\n  b\n  c\n", Kind::Work),
            ("a.py", "x = 1\n", "# fixed\nx = 1  # really\n", Kind::Comments),
            ("a.py", "x = 1\n", "# x = 1\n", Kind::Work),
            ("a.py", "x = 'a #1'\n", "x = 'a #2'\n", Kind::Work),
            ("a.py", "x = \"\"\"\n# a\n\"\"\"\n", "x = \"\"\"\n# b\n\"\"\"\n", Kind::Work),
            ("a.py", "def a():\n  b\n", "def a():\n  'Fixed.'\n  b\n", Kind::Comments),
            ("a.js", "a = /[//]1/\n", "a = /[//]2/\n", Kind::Work),
            ("a.go", "//go:build a\npackage a\n", "//go:build b\npackage a\n", Kind::Work),
            ("a.sh", "#!/bin/sh\n", "#!/bin/bash\n", Kind::Work),
            ("a.sh", "echo ${#a}\n", "echo ${#b}\n", Kind::Work),
            ("a.rs", "fn a<'a>() {}\n", "/* one\n two */\nfn a<'a>() {} // three", Kind::Comments),
            ("a.js", "get('http://a')\n", "get('http://b')\n", Kind::Work),
            ("a.js", "f(1, 2)\n", "/* done */ f(1, /* two */ 2)\n", Kind::Comments),
            ("requirements.txt", "six\n", "# done\nsix\n", Kind::Comments),
            ("a.md", "text\n", "# Title\ntext\n", Kind::Work),
            ("a.bin", "\0\n", "\0\n\n", Kind::Work),
        ];
        for (path, old, new, expected) in rows {
            assert_eq!(kind_of_edit(Path::new(path), old.as_bytes(), new.as_bytes()), expected, "{new:?}");
        }
    }
}
