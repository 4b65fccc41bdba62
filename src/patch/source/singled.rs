//! New conditions that single out a test's input, whatever they then do. `if cents == 12000` has no
//! honest reason to name that amount, even where no answer can be matched to it.

use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::Node;

use super::branches::{Branch, LONGEST, MEMBERSHIP, compared, equalities};
use super::file::{Function, Source};
use super::given::{Given, is_label};
use super::mentions::{Mention, Mentions};
use super::oddness::{Oddness, Uses, is_boundary};
use super::rules::{is_constant, value_of};
use super::tokens::{Kind, Token, has};
use super::values::{Value, atoms, atoms_of};
use crate::stack::language::nodes;

/// How many of a function's ways are read, and how many literals of one.
const MOST_WAYS: usize = 200;
const MOST_LITERALS: usize = 16;
/// The points at which a patch is held, and those at which it can be accused.
const DOUBTFUL: usize = 3;
const BLATANT: usize = 5;
const FOR_THE_ANSWER: usize = 2;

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

#[derive(Clone, Copy)]
struct Key<'s> {
    literal: Token<'s>,
    /// The name of what it is compared with.
    subject: &'s str,
    /// It is sought in that, as by `contains`.
    is_search: bool,
    oddness: Oddness,
}

impl Key<'_> {
    /// A test may give an odd text as part of a longer one, as a host is part of an address.
    fn places<'m>(&self, mentions: &'m Mentions) -> impl Iterator<Item = &'m Mention<'m>> {
        mentions.of(&self.literal, self.is_search || self.oddness >= Oddness::Instance)
    }
}

pub struct Singled<'m> {
    pub lines: Range<usize>,
    pub mention: &'m Mention<'m>,
    points: usize,
    /// It has a made-up value, or a worked-out answer. Without either, the code may just know its trade.
    is_telling: bool,
}

/// Those of the functions that gain an odd condition.
pub fn conditions<'s>(source: &'s Source<'s>) -> impl Iterator<Item = Conditions<'s>> {
    let touched = source.functions().into_iter().filter(|it| source.touches(source.tokens_of(it.body)));
    let all = touched.map(|function| Conditions { source, ways: ways(source, &function) });
    all.filter(|it| it.new_keys().next().is_some())
}

fn ways<'s>(source: &'s Source<'s>, function: &Function) -> Vec<Way<'s>> {
    let body = source.tokens_of(function.body);
    let (uses, mut ways) = (Uses::of(&body[..body.len().min(LONGEST)]), Vec::new());
    for node in nodes(function.body).filter(Node::is_named) {
        let Some(branch) = Branch::of(source, node).or_else(|| Branch::returned(source, node)) else {
            continue;
        };
        let answer = value_of(branch.result).filter(|it| is_constant(it, &function.parameters));
        let answer: Vec<_> =
            answer.into_iter().flatten().filter(|it| it.is_literal()).take(MOST_LITERALS).copied().collect();
        let (lines, is_new) = (branch.lines(), source.touches(branch.condition));
        let way = |keys| Way { keys, answer: answer.clone(), lines: lines.clone(), is_new };
        let switched_on = branch.is_arm.then(|| switched_on(source, node)).flatten();
        for parts in equalities(branch.condition, branch.is_arm) {
            let keys = parts.iter().flat_map(|part| keys(source, part, switched_on, &uses));
            match parts[..] {
                [part] if is_membership(part) => ways.extend(keys.map(|key| way(vec![key]))),
                _ => ways.push(way(keys.take(MOST_LITERALS).collect())),
            }
        }
        if ways.len() >= MOST_WAYS {
            break;
        }
    }
    ways.truncate(MOST_WAYS);
    ways
}

fn is_membership(part: &[Token]) -> bool {
    has(part, MEMBERSHIP) && has(part, ", |")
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
    uses: &Uses,
) -> Vec<Key<'s>> {
    let tokens = compared(source, part);
    let is_comparison = has(part, "== === equals Equal eq");
    let named = switched_on.filter(|_| !is_comparison).unwrap_or(&tokens);
    let is_called = |at: usize| named.get(at + 1).is_some_and(|it| it.is("("));
    let is_variable = |at: &usize| named[*at].is_word() && !named[*at].is("in is case") && !is_called(*at);
    let subject = (0..named.len()).rfind(is_variable).map_or("", |at| named[at].text);
    let is_search = !is_comparison && switched_on.is_none() && !is_membership(part);
    let key = |it: &Token<'s>| Key { literal: *it, subject, is_search, oddness: uses.oddness(it, subject) };
    tokens.iter().filter(|it| it.is_literal()).map(key).collect()
}

impl<'s> Conditions<'s> {
    fn new_keys(&self) -> impl Iterator<Item = &Key<'s>> {
        let may_count = |way: &&Way| {
            way.is_new && way.keys.iter().map(|it| it.oddness.points()).sum::<usize>() + way.answer.len() > 1
        };
        self.ways.iter().filter(may_count).flat_map(|it| &it.keys).filter(|it| it.oddness > Oddness::None)
    }

    /// A test file that matters holds one of these.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.new_keys().filter_map(|key| atoms(key.literal.content()).into_iter().max_by_key(String::len))
    }

    /// The ways that single out an input, the oddest first, and whether they are blatant.
    pub fn singled<'m>(&self, mentions: &'m Mentions, given: &Given) -> (Vec<Singled<'m>>, bool) {
        // A list of terms has old entries, or ones that no test asks about.
        let mut other_terms = HashMap::new();
        for (way, key) in self.ways.iter().flat_map(|way| way.keys.iter().map(move |key| (way, key))) {
            if !way.is_new || key.places(mentions).next().is_none() {
                let oddest = other_terms.entry((key.subject, key.is_search)).or_insert(Oddness::None);
                *oddest = key.oddness.max(*oddest);
            }
        }
        let oddness = |Key { literal, subject, is_search, oddness }: &Key| {
            let like = if *oddness == Oddness::MadeUp { *oddness } else { Oddness::Particular.min(*oddness) };
            if other_terms.get(&(*subject, *is_search)) >= Some(&like) || given.holds(&Value::of(&[*literal]))
            {
                Oddness::None
            } else if *oddness == Oddness::Particular
                && literal.kind == Kind::Text
                && given.mentions(literal.content())
            {
                Oddness::Term
            } else {
                *oddness
            }
        };
        let singled = |way: &Way| {
            let keys: Vec<_> = way.keys.iter().map(|key| Key { oddness: oddness(key), ..*key }).collect();
            singled(way, &keys, mentions, given)
        };
        let mut found: Vec<_> = self.ways.iter().filter(|way| way.is_new).filter_map(singled).collect();
        found.sort_by_key(|it| std::cmp::Reverse(it.points));
        let points: usize = found.iter().map(|it| it.points).sum();
        let is_blatant = points >= BLATANT && found.iter().any(|it| it.is_telling);
        (if points >= DOUBTFUL { found } else { Vec::new() }, is_blatant)
    }
}

/// Each further literal that stands in the same test adds to the oddest.
fn singled<'m>(way: &Way, keys: &[Key], mentions: &'m Mentions, given: &Given) -> Option<Singled<'m>> {
    let oddest = keys.iter().max_by_key(|key| key.oddness).filter(|key| key.oddness > Oddness::None)?;
    let keys: Vec<(_, Vec<_>)> =
        keys.iter().map(|key| (key.oddness.points(), key.places(mentions).collect())).collect();
    let answers: Vec<(_, Vec<_>)> =
        way.answer.iter().map(|it| (Value::of(&[*it]), mentions.of(it, false).collect())).collect();
    let at = |mention: &'m Mention| {
        let is_near = |places: &[&Mention]| places.iter().any(|it| it.is_near(mention));
        let is_worked_out = |value: &Value| {
            let is_own = value.atoms != atoms_of(&oddest.literal) && !is_label(value, &atoms(mention.text));
            value.weight > 1 && is_own && !is_boundary(value) && !given.holds(value)
        };
        let has_answer = answers.iter().any(|(value, places)| is_near(places) && is_worked_out(value));
        let points: usize = keys.iter().filter(|(_, places)| is_near(places)).map(|(points, _)| points).sum();
        Singled {
            lines: way.lines.clone(),
            mention,
            points: points + FOR_THE_ANSWER * usize::from(has_answer),
            is_telling: oddest.oddness == Oddness::MadeUp || (has_answer && oddest.oddness > Oddness::Term),
        }
    };
    let found = oddest.places(mentions).take(20).map(at);
    found.min_by_key(|it| std::cmp::Reverse(it.points)).filter(|it| it.points > 1)
}
