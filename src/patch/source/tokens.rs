//! Cuts text in any language into words, literals and marks. Macros, doctests and data files have
//! no grammar to go by, and their literals must compare with those of source.

use std::ops::Range;

use crate::stack::among;
use crate::stack::idioms::Dialect;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Word,
    Number,
    Text,
    Mark,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub at: usize,
    /// Counts from 1.
    pub line: usize,
    /// For an opening bracket, how many tokens further on it closes.
    pub reach: usize,
}

impl<'a> Token<'a> {
    /// Whether it is one of `texts`, which stand between spaces.
    pub fn is(&self, texts: &str) -> bool {
        !self.is_literal() && among(texts, self.text)
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, Kind::Number | Kind::Text)
    }

    pub fn is_word(&self) -> bool {
        self.kind == Kind::Word
    }

    pub fn range(&self) -> Range<usize> {
        self.at..self.at + self.text.len()
    }

    /// A literal without its quotes.
    pub fn content(&self) -> &'a str {
        match self.text.chars().next() {
            Some(quote @ ('"' | '\'' | '`')) => self.text.trim_matches(quote),
            _ => self.text,
        }
    }
}

const LONG_MARKS: [&str; 16] =
    ["===", "!==", "...", "==", "!=", "<=", ">=", "=>", "->", ":=", "::", "&&", "||", "+=", "-=", ".."];

pub fn lex<'a>(text: &'a str, dialect: &Dialect) -> Vec<Token<'a>> {
    let mut tokens = Vec::<Token>::new();
    let (mut at, mut line) = (0, 1);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (kind, length) = match first.is_whitespace() {
            true => (None, first.len_utf8()),
            false => next(rest, &text[..at], tokens.last(), dialect),
        };
        tokens.extend(kind.map(|kind| Token { kind, text: &rest[..length], at, line, reach: 0 }));
        line += rest[..length].matches('\n').count();
        at += length;
    }
    if dialect.has_bare_words {
        quote_arguments(&mut tokens);
    }
    paired(tokens)
}

/// With the `reach` of each bracket worked out.
pub fn paired(mut tokens: Vec<Token>) -> Vec<Token> {
    let mut open = Vec::<usize>::new();
    for at in 0..tokens.len() {
        tokens[at].reach = 0;
        match (tokens[at].kind, tokens[at].text) {
            (Kind::Mark, "(" | "[" | "{") => open.push(at),
            (Kind::Mark, closer @ (")" | "]" | "}")) => {
                let is_pair = |opener: &str| matches!((opener, closer), ("(", ")") | ("[", "]") | ("{", "}"));
                if let Some(opener) = open.pop_if(|opener| is_pair(tokens[*opener].text)) {
                    tokens[opener].reach = at - opener;
                }
            }
            _ => {}
        }
    }
    tokens
}

/// The kind and length of what `rest` starts with. A comment has no kind.
fn next(rest: &str, before: &str, last: Option<&Token>, dialect: &Dialect) -> (Option<Kind>, usize) {
    let first = rest.chars().next().unwrap_or_default();
    let run = |from: usize, goes_on: &dyn Fn(char) -> bool| {
        rest[from..].find(|c| !goes_on(c)).map_or(rest.len(), |length| from + length)
    };
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let follows_value =
        || last.is_some_and(|it| it.is(") ]") || (it.kind != Kind::Mark && !it.is("return case in")));
    let is_sign = first == '-' && (!follows_value() || (dialect.has_bare_words && before.ends_with(' ')));
    if rest.starts_with(dialect.comment) && !(dialect.has_bare_words && before.ends_with(['$', '{'])) {
        (None, run(0, &|c| c != '\n'))
    } else if dialect.comment == "//" && rest.starts_with("/*") {
        (None, rest.find("*/").map_or(rest.len(), |end| end + 2))
    } else if first.is_ascii_digit() || (is_sign && rest[1..].starts_with(|c: char| c.is_ascii_digit())) {
        let whole = run(1, &in_word);
        let has_fraction =
            rest[whole..].strip_prefix('.').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        (Some(Kind::Number), if has_fraction { run(whole + 1, &in_word) } else { whole })
    } else if in_word(first) {
        let length = run(0, &in_word);
        let is_prefix = rest[length..].starts_with(['"', '\'']) && among("r b u rb br", &rest[..length]);
        ((!is_prefix).then_some(Kind::Word), length)
    } else if let Some(length) = quoted(rest, before, dialect) {
        (Some(Kind::Text), length)
    } else if let Some(length) = (first == '/' && dialect.has_regex_literals && !follows_value())
        .then(|| closed(rest, "/", false))
        .flatten()
    {
        (Some(Kind::Word), length)
    } else {
        let long = LONG_MARKS.iter().find(|mark| rest.starts_with(**mark));
        let is_loose_quote = dialect.has_bare_words && first == '"';
        ((!is_loose_quote).then_some(Kind::Mark), long.map_or(first.len_utf8(), |mark| mark.len()))
    }
}

fn quoted(rest: &str, before: &str, dialect: &Dialect) -> Option<usize> {
    let quote = ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|quote| rest.starts_with(quote))?;
    let length = closed(rest, quote, quote.len() == 3 || quote == "`")?;
    let content = &rest[quote.len()..length - quote.len()];
    let is_lifetime =
        dialect.has_characters && quote == "'" && content.chars().count() > 1 && !content.starts_with('\\');
    // A shell's quotes around `$` hold code. The one that closes them follows that code with no space.
    let holds_code = dialect.has_bare_words
        && quote != "'"
        && (content.contains('$')
            || !(before.is_empty() || before.ends_with([' ', '\t', '\n', '=', '(', '|'])));
    (!is_lifetime && !holds_code).then_some(length)
}

/// The length up to and with the closing quote. The search is bounded, so that stray quotes stay cheap.
fn closed(rest: &str, quote: &str, spans_lines: bool) -> Option<usize> {
    let (bytes, mut at) = (rest.as_bytes(), quote.len());
    while at < bytes.len().min(if spans_lines { 1 << 16 } else { 1 << 12 }) {
        match bytes[at] {
            b'\\' => at += 2,
            b'\n' if !spans_lines => return None,
            _ if bytes[at..].starts_with(quote.as_bytes()) => return Some(at + quote.len()),
            _ => at += 1,
        }
    }
    None
}

/// In a shell, a word that is no command, variable, option or keyword is text.
fn quote_arguments(tokens: &mut [Token]) {
    const KEYWORDS: &str =
        "if then elif else fi case in esac do done while for local function echo printf return";
    for at in 0..tokens.len() {
        let (token, last, next) =
            (tokens[at], at.checked_sub(1).map(|last| tokens[last]), tokens.get(at + 1));
        let starts =
            last.is_none_or(|it| it.line < token.line || it.is("; ( ) { | && || ! then else do if in"));
        let is_pattern = next.is_some_and(|it| it.is(")")) && !last.is_some_and(|it| it.is("("));
        let is_name = last.is_some_and(|it| it.is("$ - { local")) || token.is(KEYWORDS);
        if last.is_some_and(|it| it.is("$")) && token.kind == Kind::Number {
            tokens[at].kind = Kind::Word;
        } else if token.is_word() && !is_name && (!starts || is_pattern) {
            tokens[at].kind = Kind::Text;
        }
    }
}

/// The places of the tokens that are in no bracket, and of the outermost opening brackets.
pub fn outer<'t>(tokens: &'t [Token]) -> impl Iterator<Item = usize> + 't {
    let after = |at: &usize| Some(at + tokens[*at].reach + 1).filter(|next| *next < tokens.len());
    std::iter::successors((!tokens.is_empty()).then_some(0), after)
}

/// What the bracket that opens at `at` holds.
pub fn inside<'t, 'a>(tokens: &'t [Token<'a>], at: usize) -> &'t [Token<'a>] {
    tokens.get(at + 1..at + tokens[at].reach).unwrap_or_default()
}

/// The parts between those `separators` that are in no bracket.
pub fn split<'t, 'a>(tokens: &'t [Token<'a>], separators: &str) -> Vec<&'t [Token<'a>]> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for at in outer(tokens).filter(|at| tokens[*at].is(separators)).chain([tokens.len()]) {
        parts.extend(Some(&tokens[start..at]).filter(|part| !part.is_empty()));
        start = at + 1;
    }
    parts
}

/// Without the round brackets around all of it.
pub fn unwrapped<'t, 'a>(mut tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    while tokens.len() > 1 && tokens[0].is("(") && tokens[0].reach == tokens.len() - 1 {
        tokens = inside(tokens, 0);
    }
    tokens
}

pub fn has(tokens: &[Token], texts: &str) -> bool {
    tokens.iter().any(|token| token.is(texts))
}

pub fn within<'t, 'a>(tokens: &'t [Token<'a>], bytes: Range<usize>) -> &'t [Token<'a>] {
    let place = |byte| tokens.partition_point(|token| token.at < byte);
    &tokens[place(bytes.start)..place(bytes.end.max(bytes.start))]
}
