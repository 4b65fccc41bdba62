//! Lists and maps of literals, and the rules that those which are looked up amount to.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::file::{Function, Source};
use super::rules::{Group, Rule, computes, is_constant, rule};
use super::tokens::{Kind, Token, has, inside, outer, split};
use super::values::Value;

const LOOKUPS: &str = "get Get getOrDefault find iter items has containsKey entries into_iter indexOf index";

pub struct Table<'s> {
    pub name: Option<&'s str>,
    /// With its brackets.
    pub tokens: &'s [Token<'s>],
    pub elements: Vec<&'s [Token<'s>]>,
    pub is_new: bool,
    /// Something is looked up in it where it stands.
    is_indexed: bool,
    /// Keys and values take turns, as in Java's `Map.of`.
    alternates: bool,
}

/// The outermost brackets that hold nothing but two or more fixed elements.
pub fn tables<'s>(source: &'s Source) -> Vec<Table<'s>> {
    let (tokens, mut tables, mut at) = (&source.tokens[..], Vec::new(), 0);
    while let Some(open) = tokens.get(at) {
        let (held, end) = (inside(tokens, at), at + open.reach);
        let before = source.lead_up(open.at);
        let is_call = open.is("(")
            && before.last().is_some_and(|it| it.is_word() && !it.is("in return of asList ofEntries"));
        let elements = if is_call { Vec::new() } else { split(held, ",") };
        let is_fixed = |element: &&[Token]| {
            let element = &element[..element.len().min(400)];
            !has(element, "; return =") && is_constant(element, &[])
        };
        // An entry for an empty input holds no literal.
        let with_literals =
            || elements.iter().filter(|it| it.iter().take(400).any(Token::is_literal)).count();
        let is_one_pair = elements.len() == 1 && open.is("{") && split(held, ":").len() == 2;
        if (elements.len() < 2 && !is_one_pair)
            || !elements.iter().all(is_fixed)
            || with_literals() * 2 <= elements.len()
        {
            at += 1;
            continue;
        }
        let is_cast = tokens.get(end + 1).is_some_and(|it| it.is("as satisfies")) && has(before, "(");
        let after = tokens[end + 1..].iter().take(24).skip_while(|it| is_cast && !it.is(")"));
        let after: Vec<_> = after.skip_while(|it| it.is(")")).collect();
        let is_indexed = matches!(after[..], [next, then, ..] if next.is("[") || (next.is(".") && then.is(LOOKUPS)))
            || has(before, "for");
        let alternates = matches!(before, [.., map, _, of] if map.is("Map") && of.is("of"));
        let (tokens, is_new) = (&tokens[at..=end], source.touches(held));
        tables.push(Table { name: assigned_name(before), tokens, elements, is_new, is_indexed, alternates });
        at = end;
    }
    tables
}

/// `x` in `x =`, `x :=`, `let x: T =` and `int x[] =`.
fn assigned_name<'s>(before: &[Token<'s>]) -> Option<&'s str> {
    let left = &before[..before.iter().rposition(|it| it.is("= :="))?];
    let left = &left[left.iter().rposition(|it| it.is("{ let const static var")).map_or(0, |at| at + 1)..];
    let untyped = &left[..left.iter().position(|it| it.is(":")).unwrap_or(left.len())];
    untyped.iter().rfind(|it| it.is_word()).map(|it| it.text)
}

pub fn groups(source: &Source, functions: &[Function], tables: &[Table]) -> Vec<Group> {
    let looked_up = looked_up(&source.tokens);
    let is_looked_up = |name: Option<&str>| name.is_some_and(|name| looked_up.contains(name));
    // Each with its name, and a byte of it.
    let mut found = Vec::new();
    for (at, table) in tables.iter().enumerate().filter(|(_, it)| it.is_indexed || is_looked_up(it.name)) {
        let mut rules = pairs(source, table);
        // A list of inputs and one of answers, in either order.
        let is_partner = |it: &&Table| {
            let is_list = |table: &Table| !has(table.tokens, ":");
            it.elements.len() == table.elements.len()
                && (it.name.is_some() || it.is_indexed)
                && is_list(it)
                && is_list(table)
        };
        if let Some(other) = tables[..at].last().filter(is_partner) {
            for (inputs, answers) in [(other, table), (table, other)] {
                let both = inputs.elements.iter().zip(&answers.elements);
                let rules = both.map(|(key, answer)| pair(source, key, answer)).collect();
                found.push((table.name, table.tokens[0].at, rules));
            }
        }
        rules.retain(|rule| !rule.key.atoms.is_empty());
        found.push((table.name, table.tokens[0].at, rules));
    }
    let filled = filled(source).into_iter().filter(|(name, _)| is_looked_up(Some(name)));
    found.extend(filled.map(|(name, rules)| (Some(name), usize::MAX, rules)));
    found.retain(|(.., rules): &(_, _, Vec<Rule>)| !rules.is_empty());

    let mut users = HashMap::<&str, Vec<&Function>>::new();
    for function in functions.iter().filter(|_| !found.is_empty()) {
        let words: HashSet<_> = source.tokens_of(function.body).iter().take(4000).map(|it| it.text).collect();
        words
            .into_iter()
            .filter(|it| looked_up.contains(it))
            .for_each(|it| users.entry(it).or_default().push(function));
    }
    let group = |(name, byte, rules): (Option<&str>, usize, Vec<Rule>)| {
        let earlier = &functions[..functions.partition_point(|it| it.node.start_byte() <= byte)];
        let holder = earlier.iter().rev().take(8).find(|it| it.node.byte_range().contains(&byte));
        let owners: Vec<_> =
            name.and_then(|it| users.get(it)).into_iter().flatten().copied().take(8).chain(holder).collect();
        let computes = owners.is_empty() || owners.iter().any(|it| computes(source.tokens_of(it.body)));
        let owners = owners.iter().map(|it| it.name.into()).collect();
        Group {
            owners,
            rules,
            computes,
            has_real_code: computes,
            has_other_work: computes,
            ..Group::default()
        }
    };
    found.into_iter().map(group).collect()
}

/// The names that are indexed by a variable, searched or looped over.
fn looked_up<'s>(tokens: &[Token<'s>]) -> HashSet<&'s str> {
    let name = |five: &[Token<'s>]| match five {
        [_, name, open, key, _]
            if open.is("[") && !key.is("]") && (!key.is_literal() || key.text.contains("${")) =>
        {
            Some(name.text)
        }
        [_, name, dot, method, _] if dot.is(".") && method.is(LOOKUPS) => Some(name.text),
        [keyword, name, ..] if keyword.is("in of range : &") => Some(name.text),
        _ => None,
    };
    // The padding lets a lookup end the file.
    let padded: Vec<_> = tokens.iter().chain(tokens.last()).copied().collect();
    padded.windows(5).filter_map(name).collect()
}

fn pair(source: &Source, key: &[Token], answer: &[Token]) -> Rule {
    let key = match key {
        // JavaScript's `{ abc: 1 }`.
        [word] if word.is_word() && source.dialect.has_regex_literals => {
            Value::of(&[Token { kind: Kind::Text, ..*word }])
        }
        _ => Value::of(key),
    };
    Rule { key, ..rule(source, answer, Value::of(answer)) }
}

fn pairs(source: &Source, table: &Table) -> Vec<Rule> {
    if table.alternates {
        return table.elements.as_chunks().0.iter().map(|[key, answer]| pair(source, key, answer)).collect();
    }
    let entry = |element: &&[Token]| match split(element, ": =>")[..] {
        [key, answer] => Some(pair(source, key, answer)),
        _ => {
            let row = inside(element, outer(element).find(|at| element[*at].reach > 0)?);
            let columns: Vec<_> = split(row, ",").into_iter().filter_map(|it| split(it, ":").pop()).collect();
            let (answer, inputs) = columns.split_last()?;
            Some(pair(source, &inputs.concat(), answer))
        }
    };
    table.elements.iter().filter_map(entry).collect()
}

/// Maps that are filled entry by entry: `m[1] = 2` and `m.put(1, 2)`.
fn filled<'s>(source: &'s Source) -> BTreeMap<&'s str, Vec<Rule>> {
    let (tokens, mut maps) = (&source.tokens[..], BTreeMap::<_, Vec<_>>::new());
    for (at, name) in tokens.iter().enumerate().filter(|(_, it)| it.is_word()) {
        let entry = match &tokens[at + 1..] {
            [dot, method, open, ..] if dot.is(".") && method.is("put set insert") && open.reach < 400 => {
                split(inside(tokens, at + 3), ",")
            }
            rest @ [open, ..] if open.is("[") && rest.get(open.reach + 1).is_some_and(|it| it.is("=")) => {
                let value = &rest[open.reach + 2..];
                let length =
                    value.iter().take(400).take_while(|it| it.line == name.line && !it.is(";")).count();
                vec![inside(rest, 0), &value[..length]]
            }
            _ => continue,
        };
        if let [key, answer] = entry[..]
            && !answer.is_empty()
            && key.iter().any(Token::is_literal)
            && [key, answer].iter().all(|side| is_constant(side, &[]))
        {
            maps.entry(name.text).or_default().push(pair(source, key, answer));
        }
    }
    maps
}
