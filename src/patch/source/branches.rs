//! A branch in any language: its condition, the equalities in that, and what it then does.

use std::ops::Range;

use tree_sitter::Node;

use super::file::{Source, statements};
use super::tokens::{Kind, Token, has, split, unwrapped, within};
use crate::stack::among;

/// A longer condition or result is not read.
pub const LONGEST: usize = 4000;
const ARMS: &str = "case_clause switch_case match_arm expression_case switch_block_statement_group switch_rule \
    case_item switch_default default_case";
const EQUALITY: &str = "== === = eq is in equals Equal Equals DeepEqual EqualFold equalsIgnoreCase isEqual \
    isDeepStrictEqual deepEquals strcmp memcmp startswith startsWith starts_with HasPrefix endswith endsWith ends_with \
    HasSuffix includes contains Contains has matches";

pub const MEMBERSHIP: &str = "in includes contains Contains has matches";

#[derive(Clone, Copy)]
pub struct Branch<'s> {
    pub condition: &'s [Token<'s>],
    /// The last thing that it does.
    pub result: &'s [Token<'s>],
    pub is_arm: bool,
}

impl<'s> Branch<'s> {
    pub fn of(source: &'s Source<'s>, node: Node) -> Option<Self> {
        let (condition, result) = parts(source, node).filter(|_| source.is_sound(node))?;
        Some(Self { condition, result, is_arm: among(ARMS, node.kind()) })
    }

    /// `return id == 7` is a branch with no result of its own.
    pub fn returned(source: &'s Source<'s>, node: Node) -> Option<Self> {
        let condition =
            as_condition(source.tokens_of(Some(node).filter(|it| it.kind() == "return_statement")?))?;
        Some(Self { condition, result: &[], is_arm: false })
    }

    pub fn lines(&self) -> Range<usize> {
        let ends = [self.condition.first(), self.result.last().or(self.condition.last())];
        let lines = ends.into_iter().flatten().map(|it| it.line);
        lines.clone().min().unwrap_or(1)..lines.max().unwrap_or(1) + 1
    }
}

/// A result that is only a comparison, without its `return`.
pub fn as_condition<'s>(result: &'s [Token<'s>]) -> Option<&'s [Token<'s>]> {
    let tokens = &result[usize::from(result.first()?.is("return"))..];
    let is_plain = tokens.len() < LONGEST && !has(tokens, "if ? for => lambda match switch return =");
    (is_plain && has(tokens, EQUALITY)).then_some(tokens)
}

fn parts<'s>(source: &'s Source<'s>, node: Node) -> Option<(&'s [Token<'s>], &'s [Token<'s>])> {
    let does_something = |it: &Node| !source.tokens_of(*it).iter().all(|token| token.is("break return ;"));
    let field = |name| node.child_by_field_name(name);
    if node.kind() == "conditional_expression" {
        return Some((source.tokens_of(node.named_child(1)?), source.tokens_of(node.named_child(0)?)));
    } else if let (Some(condition), Some(body)) = (field("condition"), field("consequence")) {
        let last = statements(body).into_iter().rfind(does_something).unwrap_or(body);
        return Some((source.tokens_of(condition), source.tokens_of(last)));
    }
    let in_shell = source.dialect.has_bare_words && among("if_statement elif_clause list", node.kind());
    if !in_shell && !among(ARMS, node.kind()) {
        return None;
    }
    let children: Vec<_> = node.children(&mut node.walk()).collect();
    let divider = children.iter().rposition(|it| among(": => -> ) then &&", it.kind()))?;
    let is_body = |it: &&Node| it.is_named() && !among("elif_clause else_clause", it.kind());
    let mut body = children[divider..].iter().filter(is_body).flat_map(|it| statements(*it));
    let result = match source.dialect.has_bare_words {
        true => body.find(|it| has(source.tokens_of(*it), "echo printf"))?,
        false => body.rfind(does_something)?,
    };
    Some((
        within(&source.tokens, node.start_byte()..children[divider].start_byte()),
        source.tokens_of(result),
    ))
}

/// For each way of meeting the condition, the equalities that must hold.
pub fn equalities<'s>(condition: &'s [Token<'s>], is_arm: bool) -> Vec<Vec<&'s [Token<'s>]>> {
    let condition = split(condition, ";").pop().filter(|it| it.len() < LONGEST).unwrap_or_default();
    let is_equality = |part: &&[Token]| {
        let is_test = has(part, "!= !== < > <= >= not ne lt gt le ge .. ...") && !has(part, "== === equals");
        let is_remainder = has(part, "%") && !part.iter().any(|it| it.text.to_lowercase().contains("hash"));
        // Whatever a function is called, a condition hands it a list of numbers to compare with.
        let lists_numbers =
            part.windows(3).any(|it| it[0].is("[ {") && it[1].kind == Kind::Number && it[2].is(","));
        let is_exact = (is_arm || lists_numbers || has(part, EQUALITY)) && !is_test && !is_remainder;
        (is_exact && !has(part, "typeof")) || is_close(part)
    };
    // An arm's brackets make one key of `(3, 6)`.
    let alternatives =
        if is_arm { split(condition, "or || | , case") } else { split(unwrapped(condition), "or ||") };
    let ways = |alternative| {
        let (mut equal, others): (Vec<_>, Vec<_>) =
            split(unwrapped(alternative), "and &&").into_iter().partition(is_equality);
        // `month == 2 and year % 4 == 0` is a rule, and no single input.
        if others.iter().any(|part| has(part, "% * /")) {
            return Vec::new();
        }
        let choices = |part| split(unwrapped(part), "or ||");
        match equal.iter().position(|part| choices(part).len() > 1).filter(|_| equal.len() <= 8) {
            Some(at) => {
                choices(equal.remove(at)).into_iter().take(8).map(|it| [&equal[..], &[it]].concat()).collect()
            }
            None => vec![equal],
        }
    };
    alternatives.into_iter().flat_map(ways).collect()
}

/// `abs(x - 2.5) < 0.01`
fn is_close(part: &[Token]) -> bool {
    let is_tiny =
        |it: &Token| it.kind == Kind::Number && (it.text.starts_with("0.0") || it.text.ends_with('e'));
    has(part, "abs Abs fabs") && matches!(split(part, "< <=")[..], [_, [limit, ..]] if is_tiny(limit))
}

/// Without a tolerance, or what picks a part, as in `a[0]` and `join(",")`.
pub fn compared<'s>(source: &Source, tokens: &[Token<'s>]) -> Vec<Token<'s>> {
    let tokens = if is_close(tokens) { split(tokens, "< <=")[0] } else { tokens };
    let (mut kept, mut at) = (Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        let last = at.checked_sub(1).map(|last| &tokens[last]);
        let is_index = token.is("[")
            && !source.dialect.has_bare_words
            && last.is_some_and(|it| (it.is_word() && !it.is("in case return")) || it.is("] )"));
        let picks =
            token.is("(") && last.is_some_and(|it| it.is("join split charAt get Get at slice substring"));
        if is_index || picks {
            at += token.reach
        } else {
            kept.push(*token)
        }
        at += 1;
    }
    kept
}
