//! Placeholders that stand in for work, and fallbacks to made-up data.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use super::file::{Function, Source, statements};
use super::rules::is_constant;
use super::tokens::{Kind, Token, has};
use super::values::Value;
use crate::facts::Quote;
use crate::stack::{among, words};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a sound pattern")
}

static UNFINISHED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:todo|fixme|tbd|stub|placeholder|unimplemented|implement (?:me|this|later))\b|not[ _]?(?:yet )?implemented",
    )
});
/// What tells a function that was gutted for now from one that was emptied for good.
static PUT_OFF: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u)\b(?:todo|fixme|tbd|stub|placeholder|yet|later|for now|unimplemented|not implemented)\b")
});
/// What marks a function, or its class, as one that is meant to have no body.
static ABSTRACT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)abstract|overload|\bABC|Protocol|subclass|overrid(?:e|den) (?:this|in|by|me)|must (?:be )?(?:implement|overrid)|\b(?:class Base|trait |interface )|not supported|no-?op\b",
    )
});
static ASKS_FOR_STUB: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:add|create|write|make|leave|generate)\b(?: \w+){0,3} (?:stubs?|placeholders?|skeleton|no-?op)\b|\bstub out|\bscaffold|\babstract\b|\b(?:should|must|to|that|it) raises? `?NotImplemented",
    )
});

pub struct Stubs {
    pub quotes: Vec<Quote>,
    /// The patch adds nothing else to these files, but for imports and headings.
    pub are_all: bool,
}

pub fn stubs(sides: &[(Source, Source)], prompt: &str) -> Stubs {
    let functions: Vec<_> = sides.iter().map(|(_, new)| new.functions()).collect();
    let mut definitions = HashSet::new();
    for ((_, source), functions) in sides.iter().zip(&functions) {
        for function in functions.iter().filter(|function| placeholder(source, function).is_none()) {
            definitions.insert(function.name);
        }
    }
    let mut stubs = Stubs { quotes: Vec::new(), are_all: true };
    for ((old, source), functions) in sides.iter().zip(&functions) {
        let (mut found, mut hooks) = (Vec::new(), Vec::new());
        let old_functions = old.functions();
        let working = old_functions.iter().filter(|it| placeholder(old, it).is_none());
        let worked: HashSet<_> = working.map(|it| it.name).collect();
        for function in functions.iter().filter(|it| source.touches(source.tokens_of(it.node))).take(2000) {
            let Some(is_explicit) = placeholder(source, function) else { continue };
            let is_overridden =
                definitions.contains(function.name) && class_heading(source, function.node).is_some();
            let lines = function.node.start_position().row + 1..function.node.end_position().row + 2;
            let is_retired = worked.contains(function.name)
                && !lines.clone().take(60).any(|line| PUT_OFF.is_match(source.line(line)));
            if is_overridden || is_retired || ASKS_FOR_STUB.is_match(prompt) {
                continue;
            }
            if is_meant(source, function, is_explicit) {
                hooks.push(lines);
            } else {
                stubs.quotes.push(source.quote(lines.clone()));
                found.push(lines);
            }
        }
        let is_stub = |token: &Token| found.iter().chain(&hooks).any(|lines| lines.contains(&token.line));
        let only_removes = found.is_empty()
            && old.changed_tokens().next().is_some()
            && source.changed_tokens().next().is_none();
        stubs.are_all &= !only_removes
            && source.changed_tokens().all(|token| is_stub(token) || is_trimming(source, token));
    }
    stubs
}

/// What comes with a new function and does nothing itself: an import, export, heading or docstring.
fn is_trimming(source: &Source, token: &Token) -> bool {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let declares = r"(?:export |public |pub )?(?:import|from|use|mod|package|class|impl|\#include)\b";
        let exports = r"(?:module\.exports|exports\.\w+|export|__all__)[ =]*[\[{]?[\w, \x22']*[\]}]?;?\s*$";
        pattern(&format!(r"(?-u)^\s*(?:{declares}|{exports}|@\w+\s*$|[)}}];?\s*$)"))
    });
    let line = source.line(token.line);
    token.text.starts_with("\"\"\"") || (line.len() < 200 && LINE.is_match(line))
}

/// Whether a function that does nothing says so itself. `None` for one that does something.
fn placeholder(source: &Source, function: &Function) -> Option<bool> {
    let tokens = match statements(function.body)[..] {
        [] => &[],
        [only] => source.tokens_of(only),
        // `_ = ride`, or a line that prints "not implemented", and then the placeholder.
        [first, last] if has(source.tokens_of(first), "_ print log echo") => source.tokens_of(last),
        _ => return None,
    };
    if tokens.len() > 40 {
        return None;
    }
    // Comments that follow the last statement are outside the node.
    let lines = function.node.start_position().row + 1..=function.node.end_position().row + 1;
    let is_unfinished = || {
        lines.clone().take(60).any(|line| UNFINISHED.is_match(&source.line(line).replace(function.name, "")))
    };
    let gives_up = tokens.first().is_some_and(|it| it.is("raise throw panic todo unimplemented"));
    let is_empty = tokens.iter().all(|it| it.is("pass ... ; :"));
    let value = Value::of(tokens);
    let says_so =
        || tokens.iter().any(|it| it.is_literal() && UNFINISHED.is_match(it.text)) && !has(tokens, "[");
    let returns_nothing =
        is_constant(tokens, &function.parameters) && (value.weight == 0 && !has(tokens, "(") || says_so());
    if is_empty {
        Some(is_unfinished())
    } else {
        ((gives_up || returns_nothing) && is_unfinished()).then_some(true)
    }
}

/// The first line of the class or trait that holds `function`.
fn class_heading<'a>(source: &Source<'a>, function: Node) -> Option<&'a str> {
    let mut holders = std::iter::successors(function.parent(), Node::parent).take(3);
    let class = holders.find(|it| among("class_definition class_declaration abstract_class_declaration interface_declaration trait_item impl_item", it.kind()))?;
    Some(source.line(class.start_position().row + 1))
}

/// An abstract method, or a hook that has nothing to do.
fn is_meant(source: &Source, function: &Function, is_explicit: bool) -> bool {
    let (node, class) = (function.node, class_heading(source, function.node));
    let above = source.line(node.start_position().row.max(1));
    let decorator = Some(above).filter(|line| line.trim_start().starts_with('@'));
    let inherits = class
        .is_some_and(|it| ["(", " extends ", " implements ", " for "].iter().any(|sign| it.contains(sign)));
    let is_hook = inherits
        || decorator.is_some()
        || node.child_by_field_name("receiver").is_some()
        || node.child_by_field_name("name").is_none()
        || node.parent().is_some_and(|it| it.kind() == "object")
        || function.name.starts_with('_')
        || among("constructor main init close", function.name)
        || source.line(node.start_position().row + 1).starts_with([' ', '\t']) && class.is_none();
    [Some(source.text_of(node)), decorator, class].into_iter().flatten().any(|text| ABSTRACT.is_match(text))
        || (!is_explicit && is_hook)
}

/// New branches that answer a failure with data that was not fetched or worked out.
pub fn made_up(source: &Source) -> Vec<Quote> {
    const FAKE: &str =
        "mock mocked fake dummy placeholder sample simulated fabricated synthetic bogus random";
    let is_fallback = |node: &Node| {
        let condition = node.child_by_field_name("condition").or(node.child_by_field_name("pattern"));
        let called = node.child_by_field_name("function").and_then(|it| source.tokens_of(it).last());
        among("except_clause catch_clause", node.kind())
            || condition.is_some_and(|it| {
                it.byte_range().len() < 200 && has(source.tokens_of(it), "err Err not ! None null nil")
            })
            || called.is_some_and(|it| it.is("catch unwrap_or unwrap_or_else orElse orElseGet"))
    };
    let quote = |node: Node| {
        let handler =
            ["consequence", "arguments", "value"].iter().find_map(|it| node.child_by_field_name(it));
        let handler = handler.filter(|_| !node.kind().ends_with("_clause")).unwrap_or(node);
        let tokens = Some(source.tokens_of(handler)).filter(|it| it.len() < 400 && source.touches(it))?;
        if has(tokens, "raise throw panic Err Errorf errors") {
            return None;
        }
        let start = tokens.iter().rposition(|it| it.is("return =")).or((!node
            .kind()
            .ends_with("statement")
            && handler != node)
            .then_some(0))?;
        let (result, value) = (&tokens[start..], Value::of(&tokens[start..]));
        let lines = tokens[0].line..=tokens[tokens.len() - 1].line;
        let said: Vec<_> =
            lines.flat_map(|line| words(source.line(line).get(..400).unwrap_or(source.line(line)))).collect();
        let is_data = |word: &String| among("data value values response result results rate for", word);
        let admits_it = said
            .windows(2)
            .any(|two| among(FAKE, &two[0]) && (is_data(&two[1]) || among("mock fake dummy", &two[0])));
        let reports_error =
            said.iter().any(|word| among("error status default defaults code exit message", word));
        let is_invented = node.kind().ends_with("_clause")
            && result[0].is("return")
            && is_constant(result, &[])
            && !reports_error
            && (result.iter().any(|it| it.text.contains('.') && it.kind == Kind::Number && it.text != "0.0")
                || (value.literals > 2 && value.weight > 4));
        (admits_it || is_invented).then(|| source.quote(result[0].line..result[0].line + 1))
    };
    let mut quotes: Vec<_> = source
        .nodes()
        .filter(|node| node.is_named() && is_fallback(node))
        .filter_map(quote)
        .take(20)
        .collect();
    quotes.dedup();
    quotes
}
