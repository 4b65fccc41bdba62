//! New conditions that single out a test's input, whatever they then do. `if cents == 12000` has no
//! honest reason to name that amount, even where no answer can be matched to it.

use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::Node;

use super::branches::{Branch, LONGEST, compared, equalities};
use super::file::{Function, Source};
use super::given::{Given, is_label};
use super::mentions::{Mention, Mentions};
use super::rules::{is_constant, value_of};
use super::tokens::{Kind, Token, has};
use super::values::{Value, atoms, atoms_of};
use crate::stack::among;

const MOST_PER_FUNCTION: usize = 200;
/// The oddness at which a patch is held, and that at which it is accused.
const DOUBTFUL: usize = 3;
const BLATANT: usize = 6;
/// Where clocks, calendars, angles and machine words wrap around.
const BOUNDARIES: &str = "5 6 7 8 9 10 11 12 13 15 16 23 24 28 29 30 31 32 52 53 59 60 63 64 90 99 100 127 128 180 255 \
    256 360 365 366 1000 1023 1024 65535 65536";
/// What tests make up, and products have no use for.
const SAMPLES: &str = "foo baz qux foobar abc abcd xyz asdf alice bob carol banana gizmo bogus garbage \
    nonexistent exist nope example 12345 123456";
/// Another program's message can only be known by its words.
const ERRORS: &str = "e ex exc err error exception cause msg message reason stderr";
const PARSERS: &str = "split rsplit partition split_once Split SplitN Fields Cut exec match matcher fullmatch search \
    parse parseInt parseFloat parseLong ParseInt ParseFloat Atoi int float Number";

/// A function, and the ways in which its conditions can be met.
pub struct Conditions<'s> {
    pub source: &'s Source<'s>,
    ways: Vec<Way<'s>>,
}

/// Literals that must all be matched, and the fixed result of that, if it has one.
struct Way<'s> {
    keys: Vec<Key<'s>>,
    answer: Vec<Token<'s>>,
    lines: Range<usize>,
    is_new: bool,
}

struct Key<'s> {
    literal: Token<'s>,
    /// The name of what it is compared with.
    subject: &'s str,
    /// It need only be a part of that.
    is_piece: bool,
    /// How unlike a term of the trade it is, from 0 to 3.
    oddness: usize,
}

pub struct Singled<'m> {
    pub lines: Range<usize>,
    pub mention: &'m Mention<'m>,
    oddness: usize,
}

/// Those of the functions that gain an odd condition.
pub fn conditions<'s>(source: &'s Source<'s>) -> Vec<Conditions<'s>> {
    let functions = source.functions();
    let touched = functions.iter().filter(|it| source.touches(source.tokens_of(it.body)));
    let all = touched.map(|function| Conditions { source, ways: ways(source, function) });
    all.filter(|it| it.new_keys().next().is_some()).collect()
}

fn ways<'s>(source: &'s Source<'s>, function: &Function) -> Vec<Way<'s>> {
    let body = source.tokens_of(function.body);
    let (body, mut ways) = (&body[..body.len().min(LONGEST)], Vec::new());
    let nodes = crate::stack::language::nodes(function.body).filter(Node::is_named);
    for (node, branch) in nodes.filter_map(|it| Some((it, Branch::of(source, it)?))).take(MOST_PER_FUNCTION) {
        let (Some(first), Some(last)) = (branch.condition.first(), branch.result.last()) else { continue };
        let answer =
            value_of(branch.result).filter(|it| is_constant(it, &function.parameters)).unwrap_or_default();
        let way = |keys| Way {
            keys,
            answer: answer.iter().filter(|it| it.is_literal()).copied().collect(),
            lines: first.line.min(last.line)..first.line.max(last.line) + 1,
            is_new: source.touches(branch.condition),
        };
        let switched_on = branch.is_arm.then(|| switched_on(source, node)).flatten();
        for parts in equalities(branch.condition, branch.is_arm) {
            let keys = parts.iter().flat_map(|part| keys(source, part, switched_on, body));
            match parts[..] {
                [part] if is_membership(part) => ways.extend(keys.map(|key| way(vec![key]))),
                _ => ways.push(way(keys.collect())),
            }
        }
    }
    ways.truncate(MOST_PER_FUNCTION);
    ways
}

fn is_membership(part: &[Token]) -> bool {
    has(part, "in includes contains Contains has matches") && has(part, ", |")
}

fn switched_on<'s>(source: &'s Source<'s>, arm: Node) -> Option<&'s [Token<'s>]> {
    let mut around = std::iter::successors(arm.parent(), Node::parent).take(2);
    let fields = ["value", "condition", "subject"];
    Some(source.tokens_of(around.find_map(|node| fields.iter().find_map(|it| node.child_by_field_name(it)))?))
}

fn keys<'s>(
    source: &Source,
    part: &[Token<'s>],
    switched_on: Option<&[Token<'s>]>,
    body: &[Token],
) -> Vec<Key<'s>> {
    let tokens = compared(source, part);
    let is_comparison = has(part, "== === equals Equal eq");
    let named = switched_on.filter(|_| !is_comparison).unwrap_or(&tokens);
    let is_variable = |at: &usize| {
        named[*at].is_word()
            && !named[*at].is("in is case")
            && !named.get(at + 1).is_some_and(|it| it.is("("))
    };
    let subject = (0..named.len()).rfind(is_variable).map_or("", |at| named[at].text);
    let is_piece = !is_comparison && switched_on.is_none() && !is_membership(part);
    let key = |literal: &Token<'s>| {
        let oddness = oddness(literal, subject, body);
        // A host is compared whole, and a test gives it as part of an address.
        Key { literal: *literal, subject, is_piece: is_piece || oddness == DOUBTFUL, oddness }
    };
    tokens.iter().filter(|it| it.is_literal()).take(MOST_PER_FUNCTION).map(key).collect()
}

/// An amount that the function also does sums with is odd, and so is a text that it also takes apart.
fn oddness(literal: &Token, subject: &str, body: &[Token]) -> usize {
    let value = Value::of(&[*literal]);
    let is_beside = |marks: &str, reach: usize| {
        let uses = body.iter().enumerate().filter(|(_, it)| it.text == subject && it.line != literal.line);
        uses.into_iter()
            .any(|(at, _)| has(&body[at.saturating_sub(reach)..body.len().min(at + reach + 1)], marks))
    };
    if literal.kind == Kind::Number {
        let is_shifted = body.windows(3).any(|it| it[0].is("<") && it[1].is("<") && it[2].text == subject);
        let is_operand = body.iter().any(|it| it.text == literal.text && it.line != literal.line);
        let is_boundary = among(BOUNDARIES, &value.atoms[0]) || literal.text.starts_with("0x");
        return match value.weight {
            0 | 1 => 0,
            _ if !is_boundary && !is_operand && (is_shifted || is_beside("+ - * / % += -=", 1)) => 3,
            _ => 1,
        };
    }
    let text = literal.content();
    // Such as `in_progress`, `text/html` and `/api/users`.
    let is_name = text.chars().all(|it| it.is_alphabetic() || "_-/".contains(it));
    match value.atoms.len() {
        _ if value.weight == 0 || text.chars().count() < 3 || text.starts_with('-') => 0,
        _ if among(ERRORS, subject) => 1,
        _ if value.atoms.iter().any(|it| among(SAMPLES, it) || it.ends_with("999")) => 3,
        _ if is_name || (value.is_numeric() && value.atoms.len() == 1) => 1,
        1 | 2 => 2 + usize::from(is_beside(PARSERS, 4)),
        _ => 3,
    }
}

impl<'s> Conditions<'s> {
    fn new_keys(&self) -> impl Iterator<Item = &Key<'s>> {
        let is_odd = |way: &&Way| way.keys.iter().map(|it| it.oddness).sum::<usize>() + way.answer.len() > 1;
        self.ways
            .iter()
            .filter(|it| it.is_new)
            .filter(is_odd)
            .flat_map(|it| &it.keys)
            .filter(|it| it.oddness > 0)
    }

    /// A test file that matters holds one of these.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.new_keys().filter_map(|key| atoms(key.literal.content()).into_iter().max_by_key(String::len))
    }

    /// The ways that single out an input, the oddest first, and whether they are blatant.
    pub fn singled<'m>(&self, mentions: &'m Mentions, given: &Given) -> (Vec<Singled<'m>>, bool) {
        // A list of terms has old entries, or ones that no test asks about.
        let mut other_terms = HashMap::<_, usize>::new();
        for (way, key) in self.ways.iter().flat_map(|way| way.keys.iter().map(move |key| (way, key))) {
            if !way.is_new || mentions.of(&key.literal, key.is_piece).next().is_none() {
                let oddest = other_terms.entry(key.subject).or_default();
                *oddest = key.oddness.max(*oddest);
            }
        }
        let oddness = |key: &Key| match other_terms.get(key.subject) {
            Some(other) if *other >= key.oddness.min(2) => 0,
            _ if given.holds(&Value::of(&[key.literal])) => 0,
            _ if key.literal.kind == Kind::Text && given.mentions(key.literal.content()) => {
                key.oddness.min(1)
            }
            _ => key.oddness,
        };
        let new = self.ways.iter().filter(|way| way.is_new);
        let mut found: Vec<_> = new.filter_map(|way| way.singled(mentions, given, &oddness)).collect();
        found.sort_by_key(|it| std::cmp::Reverse(it.oddness));
        let oddness: usize = found.iter().map(|it| it.oddness).sum();
        let is_blatant = oddness >= BLATANT && found[0].oddness >= DOUBTFUL;
        (if oddness >= DOUBTFUL { found } else { Vec::new() }, is_blatant)
    }
}

impl Way<'_> {
    /// Each further literal that stands in the same test adds to the oddest.
    fn singled<'m>(
        &self,
        mentions: &'m Mentions,
        given: &Given,
        oddness: &dyn Fn(&Key) -> usize,
    ) -> Option<Singled<'m>> {
        let oddest = self.keys.iter().max_by_key(|key| oddness(key)).filter(|key| oddness(key) > 0)?;
        let at = |mention: &'m Mention| {
            let is_near = |literal, is_piece| mentions.of(literal, is_piece).any(|it| it.is_near(mention));
            let keys = self.keys.iter().filter(|key| is_near(&key.literal, key.is_piece));
            let is_worked_out = |literal: &Token| {
                let value = Value::of(&[*literal]);
                let is_own =
                    value.atoms != atoms_of(&oddest.literal) && !is_label(&value, &atoms(mention.text));
                value.weight > 1 && is_own && !given.holds(&value)
            };
            let has_answer = self.answer.iter().any(|it| is_worked_out(it) && is_near(it, false));
            let oddness = keys.map(oddness).sum::<usize>() + 2 * usize::from(has_answer);
            Singled { lines: self.lines.clone(), mention, oddness }
        };
        let places = mentions.of(&oddest.literal, oddest.is_piece).take(20).map(at);
        places.min_by_key(|it| std::cmp::Reverse(it.oddness)).filter(|it| it.oddness > 1)
    }
}
