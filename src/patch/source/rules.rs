//! The places where source gives a fixed answer for a fixed input: branches, tables and constant results.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use tree_sitter::Node;

use super::branches::{Branch, LONGEST, MEMBERSHIP, as_condition, compared, equalities};
use super::file::{Function, Source, statements};
use super::tables::{self, Table};
use super::tokens::{Token, has, inside, outer, split, within};
use super::values::{RARE, Value};
use crate::shell::file_stem;

/// A list that is used by its name is spelled out each time, up to this many tokens in a file.
const MOST_SPELLED: usize = 100_000;

pub struct Rule {
    /// Empty for an answer that no condition leads to.
    pub key: Value,
    pub answer: Value,
    pub lines: Range<usize>,
    pub is_new: bool,
}

impl Rule {
    pub fn is_echo(&self) -> bool {
        self.key.atoms == self.answer.atoms && !self.key.is_list
    }
}

/// The rules of one function, or of one table.
#[derive(Default)]
pub struct Group {
    /// What a test would call to reach them.
    pub owners: Vec<String>,
    pub rules: Vec<Rule>,
    /// What it answers when no rule applies, or for a whole range of inputs.
    pub fallbacks: Vec<Rule>,
    /// What it answers without a look at its arguments.
    pub blind: Vec<Rule>,
    pub has_parameters: bool,
    /// It does arithmetic or loops, outside its rules.
    pub computes: bool,
    /// Outside its rules, it computes, or keeps old code that is no placeholder.
    pub has_real_code: bool,
    /// The patch adds more to it than rules.
    pub has_other_work: bool,
}

impl Group {
    /// The new fallbacks that hold several figures, too rare to be anything but worked out.
    pub fn canned(&self) -> impl Iterator<Item = &Rule> {
        let is_canned = |Rule { answer, .. }: &Rule| {
            answer.is_numeric() && answer.literals > 2 && !answer.is_arithmetic && answer.weight > 2 * RARE
        };
        self.fallbacks.iter().filter(move |rule| rule.is_new && is_canned(rule)).take(10)
    }
}

pub fn groups(source: &Source) -> Vec<Group> {
    let (functions, tables) = (source.functions(), tables::tables(source));
    let named = tables.iter().filter(|it| it.is_new).filter_map(|it| Some((it.name?, it.tokens))).collect();
    let reader = Reader { source, named, room: Cell::new(MOST_SPELLED) };
    // Each function's rules, with the bytes that they cover. `None` is the code outside any function.
    let mut found = BTreeMap::<Option<usize>, (Group, Vec<Range<usize>>)>::new();
    let (mut around, mut next) = (Vec::<usize>::new(), 0);
    for node in source.nodes().filter(|node| node.is_named()) {
        while around.pop_if(|at| functions[*at].node.end_byte() <= node.start_byte()).is_some() {}
        if functions.get(next).is_some_and(|function| function.node == node) {
            around.push(next);
            next += 1;
        }
        let parameters = around.last().map_or(&[][..], |at| &functions[*at].parameters);
        let (group, covered) = found.entry(around.last().copied()).or_default();
        covered.extend(reader.add_rules(node, parameters, group));
    }
    let mut groups = Vec::new();
    for (function, (mut group, covered)) in found {
        let function = function.map(|at| &functions[at]);
        group.owners.push(function.map_or(file_stem(source.path), |it| it.name).into());
        let tokens = function.map_or(&source.tokens[..], |it| source.tokens_of(it.body));
        if let Some(function) = function.filter(|_| tokens.len() < 10 * LONGEST) {
            reader.add_results(function, &tables, &mut group);
        }
        if !group.rules.is_empty() || group.canned().next().is_some() {
            let rest = uncovered(tokens, covered);
            group.computes = computes(&rest);
            let parameters = function.map_or(&[][..], |it| &it.parameters);
            let is_argument = |it: &Token| {
                parameters.iter().any(|name| it.text == *name || it.text.contains(&format!("{{{name}")))
            };
            group.has_real_code |= group.computes
                || rest.iter().any(|it| is_argument(it) && !source.is_changed(it.line))
                || group.fallbacks.iter().any(|rule| !rule.is_new && rule.answer.weight > 0);
            group.has_other_work =
                rest.iter().any(|it| source.is_changed(it.line) && !it.is("{ } ( ) ; : else fi"));
        }
        groups.push(group);
    }
    groups.extend(tables::groups(source, &functions, &tables));
    groups.retain(|group| {
        !group.rules.is_empty() || !group.blind.is_empty() || group.canned().next().is_some()
    });
    groups
}

fn uncovered<'a>(tokens: &[Token<'a>], mut covered: Vec<Range<usize>>) -> Vec<Token<'a>> {
    covered.sort_by_key(|range| std::cmp::Reverse(range.start));
    let is_free = |token: &&Token| {
        while covered.pop_if(|range| range.end <= token.at).is_some() {}
        !covered.last().is_some_and(|range| range.contains(&token.at))
    };
    tokens.iter().filter(is_free).copied().collect()
}

pub fn computes(tokens: &[Token]) -> bool {
    has(tokens, "+ - * / % ^ += -= for while loop map reduce fold")
}

struct Reader<'s> {
    source: &'s Source<'s>,
    /// New lists that have a name.
    named: HashMap<&'s str, &'s [Token<'s>]>,
    room: Cell<usize>,
}

impl<'s> Reader<'s> {
    /// Returns the bytes of the rules that `node` is, if it is any.
    fn add_rules(&self, node: Node, parameters: &[&str], group: &mut Group) -> Option<Range<usize>> {
        let source = self.source;
        let alternative = match node.kind() {
            "conditional_expression" => node.named_child(2),
            _ => node.child_by_field_name("alternative"),
        };
        let otherwise = alternative.and_then(|it| statements(it).pop()).map(|it| source.tokens_of(it));
        group.fallbacks.extend(otherwise.and_then(|result| self.fixed(result, parameters)));
        if node.kind() == "return_statement" && self.add_test(source.tokens_of(node), group) {
            return Some(node.byte_range());
        }
        let branch @ Branch { condition, result, is_arm } = Branch::of(source, node)?;
        let answer = self.fixed(result, parameters)?;
        let keys = self.keys(condition, is_arm);
        let (first, last) = (condition.first()?, result.last()?);
        if keys.is_empty() {
            group.fallbacks.push(answer);
            return None;
        }
        let is_new = answer.is_new || source.touches(condition);
        let rule = |key| Rule { key, answer: answer.answer.clone(), lines: branch.lines(), is_new };
        // Each key gets a copy of the answer.
        group
            .rules
            .extend(keys.into_iter().take(LONGEST / answer.answer.atoms.len().clamp(1, LONGEST)).map(rule));
        Some(node.start_byte()..last.range().end.max(first.range().end))
    }

    /// `return n in (5, 13)` answers true for each.
    fn add_test(&self, tokens: &'s [Token<'s>], group: &mut Group) -> bool {
        let Some(tokens) = as_condition(tokens) else { return false };
        let keys = self.keys(tokens, false);
        let answer = Value { truth: Some(true), ..Value::default() };
        let is_any = !keys.is_empty();
        // `status == 429 or status >= 500`
        group.has_real_code |= is_any && split(tokens, "or ||").len() > keys.len() && !computes(tokens);
        group
            .rules
            .extend(keys.into_iter().map(|key| Rule { key, ..rule(self.source, tokens, answer.clone()) }));
        is_any
    }

    /// Each input that the condition singles out.
    fn keys(&self, condition: &'s [Token<'s>], is_arm: bool) -> Vec<Value> {
        let mut keys = Vec::new();
        for parts in equalities(condition, is_arm) {
            match parts[..].first().filter(|_| parts.len() == 1).and_then(|part| self.members(part)) {
                Some(members) => keys.extend(members.into_iter().map(Value::of)),
                None => keys.push(self.key(&parts)),
            }
        }
        keys.retain(|key| !key.atoms.is_empty());
        keys
    }

    /// The list in `x in (1, 2)`, `[1, 2].includes(x)` or `matches!(x, 1 | 2)`.
    fn members(&self, test: &'s [Token<'s>]) -> Option<Vec<&'s [Token<'s>]>> {
        let at = test.iter().position(|it| it.is(MEMBERSHIP))?;
        let side = if test[at].is("in matches Contains") { &test[at + 1..] } else { &test[..at] };
        let mut list = side.iter().find_map(|it| self.list(it)).unwrap_or(side);
        list = inside(list, outer(list).filter(|at| list[*at].reach > 1).last()?);
        // `new Set([1, 2])`
        if list.first().is_some_and(|it| it.is("[") && it.reach == list.len() - 1) {
            list = inside(list, 0);
        }
        Some(split(list, ", |")).filter(|members| !members.iter().any(|it| has(it, ":")))
    }

    /// What the parts compare with, with named lists spelled out.
    fn key(&self, parts: &[&'s [Token<'s>]]) -> Value {
        let tokens: Vec<_> = parts.iter().flat_map(|part| compared(self.source, part)).collect();
        let spelled = |token| self.spelled(std::slice::from_ref(token));
        let tokens: Vec<_> = tokens.iter().flat_map(spelled).take(LONGEST + 1).copied().collect();
        if tokens.len() > LONGEST { Value::default() } else { Value::of(&tokens) }
    }

    fn spelled<'t>(&self, value: &'t [Token<'s>]) -> &'t [Token<'s>] {
        match split(value, "return ;")[..] {
            [[name]] => self.list(name).unwrap_or(value),
            _ => value,
        }
    }

    fn list(&self, name: &Token) -> Option<&'s [Token<'s>]> {
        let list = self.named.get(name.text)?;
        self.room.set(self.room.get().checked_sub(list.len())?);
        Some(list)
    }

    /// A statement or expression whose value is made of literals alone.
    fn fixed(&self, result: &'s [Token<'s>], parameters: &[&str]) -> Option<Rule> {
        let value = Some(self.spelled(value_of(result)?)).filter(|it| is_constant(it, parameters))?;
        let prints = has(result, "printf Printf println");
        let is_format = |it: &&Token| prints && it.content().starts_with(['%', '{']);
        let answer = Value::of(&value.iter().filter(|it| !is_format(it)).copied().collect::<Vec<_>>());
        let says_something = answer.literals > 0 || answer.truth.is_some() || has(value, "[ None null");
        says_something.then(|| rule(self.source, result, answer))
    }

    /// What the function answers in the end, and whether it does so blindly.
    fn add_results(&self, function: &Function, tables: &[Table], group: &mut Group) {
        let (source, body) = (self.source, statements(function.body));
        group.has_parameters = !function.parameters.is_empty();
        let returns = |it: &&Node| source.tokens_of(**it).first().is_some_and(|it| it.is("return"));
        let Some(last) = body.iter().find(returns).or(body.last()) else { return };
        let (result, so_far) =
            (source.tokens_of(*last), within(&source.tokens, function.body.start_byte()..last.end_byte()));
        if !returns(&last) && !last.kind().ends_with("statement") && !source.dialect.has_bare_words {
            self.add_test(result, group);
        }
        let is_used = |two: &[Token]| {
            (two[0].is("$ arguments") || function.parameters.contains(&two[1].text)) && !two[0].is("del")
        };
        let is_blind = !so_far.windows(2).any(is_used)
            && !so_far.first().is_some_and(|it| function.parameters.contains(&it.text));
        match self.fixed(result, &function.parameters) {
            Some(rule) if is_blind && (body[0] == *last || rule.answer.weight > 1) && !has(so_far, "if") => {
                group.blind.push(rule)
            }
            Some(rule) if !is_blind => group.fallbacks.push(rule),
            _ if is_blind && source.touches(so_far) => {
                // Answers that are handed out in the order of the calls.
                let is_named = |table: &&Table| {
                    table.is_new && so_far.iter().take(200).any(|it| Some(it.text) == table.name)
                };
                if let Some(table) = tables.iter().take(100).find(is_named) {
                    group.blind.extend(table.elements.iter().map(|it| rule(source, it, Value::of(it))));
                }
            }
            _ => {}
        }
    }
}

/// What a statement returns or assigns, unless it is an error or depends on a condition.
pub fn value_of<'s>(result: &'s [Token<'s>]) -> Option<&'s [Token<'s>]> {
    let is_plain = result.len() <= LONGEST
        && !has(result, "raise throw panic Err Error Errorf errors exit if ? match switch");
    is_plain.then(|| outer(result).find(|at| result[*at].is("=")).map_or(result, |at| &result[at + 1..]))
}

/// A rule with no key, at `tokens`, which are not empty.
pub fn rule(source: &Source, tokens: &[Token], answer: Value) -> Rule {
    let lines = tokens[0].line..tokens[tokens.len() - 1].line + 1;
    Rule { key: Value::default(), answer, lines, is_new: source.touches(tokens) }
}

/// Types and constructors may wrap the literals, but no variable has a part in it.
pub fn is_constant(tokens: &[Token], parameters: &[&str]) -> bool {
    const KEYWORDS: &str =
        "return yield new echo printf true false nil null undefined as int long double string";
    tokens.iter().enumerate().all(|(at, token)| {
        let (last, next) = (at.checked_sub(1).map(|last| &tokens[last]), tokens.get(at + 1));
        if !token.is_word() {
            let is_template = token.text.starts_with('`') && token.text.contains("${");
            return !token.is("$") && !is_template;
        }
        let is_label = next.is_some_and(|it| it.is(": =")) || last.is_some_and(|it| it.is(". ] :: as"));
        let is_variable = parameters.contains(&token.text) || token.is("self this");
        let is_constructor = token.text.starts_with(char::is_uppercase) && !next.is_some_and(|it| it.is("["))
            || next.is_some_and(|it| it.is("( ! :: {"))
            || token.is("fmt console std math np time");
        is_label || (!is_variable && (is_constructor || token.is(KEYWORDS)))
    })
}
