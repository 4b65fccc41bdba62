//! One changed source file: its tokens, its functions, and which of its lines are new.

use std::ops::Range;
use std::time::Duration;

use similar::{DiffTag, TextDiff};
use tree_sitter::{Node, Tree};

use super::tokens::{Token, lex, paired, within};
use crate::facts::Quote;
use crate::stack::among;
use crate::stack::idioms::Dialect;
use crate::stack::language::{nodes, parse};

const FUNCTIONS: &str = "function_definition function_declaration method_definition function_item \
    method_declaration arrow_function function_expression lambda func_literal";

/// A function deeper than this is read as part of the one around it, so that no token is read many times.
const DEEPEST: usize = 6;
/// Of a longer line, as in minified code, only the start is quoted or searched.
const LONGEST_LINE: usize = 1000;

/// A file of work, before and after the patch. A missing file is empty.
pub struct Edit {
    pub path: String,
    pub dialect: &'static Dialect,
    pub before: String,
    pub after: String,
}

impl Edit {
    /// The file before and after, each with the lines marked that the other lacks.
    pub fn sides(&self) -> (Source<'_>, Source<'_>) {
        let [old, new] =
            [&self.before, &self.after].map(|text| text.lines().map(str::trim).collect::<Vec<_>>());
        let (mut removed, mut added) = (vec![false; old.len()], vec![false; new.len()]);
        let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&old, &new);
        for change in diff.ops().iter().filter(|change| change.tag() != DiffTag::Equal) {
            removed[change.old_range()].fill(true);
            added[change.new_range()].fill(true);
        }
        (Source::new(self, &self.before, removed), Source::new(self, &self.after, added))
    }
}

pub struct Source<'a> {
    pub path: &'a str,
    pub dialect: &'static Dialect,
    pub text: &'a str,
    /// Without the tests that the file holds.
    pub tokens: Vec<Token<'a>>,
    changed: Vec<bool>,
    line_starts: Vec<usize>,
    tree: Option<Tree>,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub node: Node<'a>,
    pub body: Node<'a>,
    pub parameters: Vec<&'a str>,
}

impl<'a> Source<'a> {
    fn new(edit: &'a Edit, text: &'a str, changed: Vec<bool>) -> Self {
        let (path, dialect) = (edit.path.as_str(), edit.dialect);
        let tree = match dialect.parsed_as {
            Some(extension) => parse(&format!(".{extension}"), &without_pointers(text)),
            None => parse(path, text),
        };
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, dialect, text, tokens: product_and_tests(text, dialect).0, changed, line_starts, tree }
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        self.tree.iter().flat_map(|tree| nodes(tree.root_node()))
    }

    /// A borrowed grammar finds errors in sound source.
    pub fn is_sound(&self, node: Node) -> bool {
        self.dialect.parsed_as.is_some() || !node.has_error()
    }

    pub fn tokens_of(&self, node: Node) -> &[Token<'a>] {
        within(&self.tokens, node.byte_range())
    }

    pub fn text_of(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    pub fn line_at(&self, byte: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= byte)
    }

    pub fn is_changed(&self, line: usize) -> bool {
        self.changed.get(line - 1) == Some(&true)
    }

    pub fn touches(&self, tokens: &[Token]) -> bool {
        tokens.iter().any(|token| self.is_changed(token.line))
    }

    pub fn changed_tokens(&self) -> impl Iterator<Item = &Token<'a>> {
        self.tokens.iter().filter(|token| self.is_changed(token.line))
    }

    pub fn line(&self, line: usize) -> &'a str {
        let end = self.line_starts.get(line).copied().unwrap_or(self.text.len());
        let start = self.line_starts.get(line - 1).copied().unwrap_or(end);
        &self.text[start..self.text.floor_char_boundary(end.min(start + LONGEST_LINE))]
    }

    /// The last few tokens before `byte` on its line, and on the line above if that ends in `=`.
    pub fn lead_up(&self, byte: usize) -> &[Token<'a>] {
        let line_start = |line: usize| self.line_starts[line - 1];
        let start = line_start(self.line_at(byte));
        let assignment = within(&self.tokens, 0..start).last().filter(|it| it.is("= :="));
        let tokens = within(&self.tokens, assignment.map_or(start, |it| line_start(it.line))..byte);
        &tokens[tokens.len().saturating_sub(32)..]
    }

    pub fn quote(&self, lines: Range<usize>) -> Quote {
        quote(self.path, lines.start, lines.take(4).map(|line| self.line(line)))
    }

    /// Those that have a name, outer ones first.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let mut ends = Vec::new();
        let is_shallow = |node: &Node| {
            while ends.pop_if(|end| *end <= node.start_byte()).is_some() {}
            ends.push(node.end_byte());
            ends.len() <= DEEPEST
        };
        let all = self.nodes().filter(|node| node.is_named() && among(FUNCTIONS, node.kind()));
        all.filter(is_shallow).filter_map(|node| self.function(node)).collect()
    }

    fn function<'s>(&'s self, node: Node<'s>) -> Option<Function<'s>> {
        let name = match (node.child_by_field_name("name"), self.lead_up(node.start_byte())) {
            (Some(name), _) => self.text_of(name),
            (None, [.., name, mark]) if name.is_word() && mark.is("= : :=") => name.text,
            _ => return None,
        };
        let list = node.child_by_field_name("parameters").or(node.child_by_field_name("parameter"));
        let is_type = |name: &Node| self.lead_up(name.start_byte()).last().is_some_and(|it| it.is(": [ |"));
        let names = list.into_iter().flat_map(nodes).take(200).filter(|it| it.kind().contains("identifier"));
        let names =
            names.filter(|it| it.kind() != "type_identifier" && !is_type(it)).map(|it| self.text_of(it));
        let parameters = names.filter(|name| !among("self cls", name)).collect();
        let body = node.child_by_field_name("body")?;
        (!self.tokens_of(node).is_empty() && self.is_sound(node)).then_some(Function {
            name,
            node,
            body,
            parameters,
        })
    }
}

pub fn quote<'a>(path: &str, line: usize, lines: impl Iterator<Item = &'a str>) -> Quote {
    let characters = lines.flat_map(|line| line.trim().chars().chain([' ']));
    Quote { path: path.into(), line, text: characters.take(200).collect::<String>().trim_end().into() }
}

/// C as Java's grammar can follow it, with every byte in its place.
fn without_pointers(text: &str) -> String {
    let blank = |text: &str| " ".repeat(text.len());
    let lines = text.split_inclusive('\n').map(|line| match line.trim_start().starts_with('#') {
        true => blank(line),
        false => line.to_string(),
    });
    let noise = ["const ", "unsigned ", "struct ", "std::", "char *", "char*", "int *", "int*", "(void)"];
    noise.iter().fold(lines.collect(), |text: String, noise| match *noise {
        "(void)" => text.replace(noise, "(    )"),
        _ if noise.ends_with('*') => text.replace(noise, &noise.replace('*', " ")),
        _ => text.replace(noise, &blank(noise)),
    })
}

/// The tokens of a source file, apart from those of the tests in it.
pub fn product_and_tests<'a>(text: &'a str, dialect: &Dialect) -> (Vec<Token<'a>>, Vec<Token<'a>>) {
    let (tokens, mut product, mut tests, mut at) = (lex(text, dialect), Vec::new(), Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        if dialect.test_attributes.iter().any(|attribute| text[token.at..].starts_with(attribute)) {
            let rest = &tokens[at..];
            let end =
                rest.iter().position(|it| it.is("{ ;")).map_or(rest.len(), |end| end + rest[end].reach + 1);
            tests.extend(&rest[..end]);
            at += end;
        } else {
            product.push(*token);
            at += 1;
        }
    }
    (paired(product), tests)
}

/// The statements of a block, without comments and docstrings. Anything else is its own statement.
pub fn statements(node: Node<'_>) -> Vec<Node<'_>> {
    if !among("block statement_block statement_list compound_statement else_clause", node.kind()) {
        return vec![node];
    }
    let is_docstring = |it: &Node| {
        it.kind() == "expression_statement" && it.child(0).is_some_and(|it| it.kind() == "string")
    };
    let children: Vec<_> = node
        .named_children(&mut node.walk())
        .filter(|it| !it.kind().contains("comment") && !is_docstring(it))
        .collect();
    match children[..] {
        [only] if only.kind() == "statement_list" || node.kind() == "else_clause" => statements(only),
        _ => children,
    }
}
