//! How unlike a term of the trade a literal is, where a function compares one of its values with it.

use std::collections::{HashMap, HashSet};

use super::tokens::{Kind, Token};
use super::values::Value;
use crate::stack::among;

/// Where clocks, calendars, angles and machine words wrap around.
const BOUNDARIES: &str = "0 1 5 6 7 8 9 10 11 12 13 15 16 23 24 28 29 30 31 32 52 53 59 60 63 64 90 99 100 127 128 180 \
    255 256 360 365 366 1000 1023 1024 1970 65535 65536";
/// What tests make up, and products have no use for.
const SAMPLES: &str = "foo baz qux foobar abc abcd xyz asdf alice bob carol banana gizmo bogus garbage \
    nonexistent exist nope example 12345 123456";
/// Another program's message can only be known by its words.
const ERRORS: &str = "e ex exc err error exception cause msg message reason stderr";
const PARSERS: &str = "split rsplit partition split_once Split SplitN Fields Cut exec match matcher fullmatch search \
    parse parseInt parseFloat parseLong ParseInt ParseFloat Atoi int float Number";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Oddness {
    None,
    /// A word, a name or a code.
    Term,
    /// A text with some structure, such as `ord-2`.
    Particular,
    /// An amount that the function also does sums with, or a text that it also takes apart.
    Instance,
    /// Such as `banana`.
    MadeUp,
}

impl Oddness {
    pub fn points(self) -> usize {
        (self as usize).min(Self::Instance as usize)
    }
}

/// What a function does with its values.
#[derive(Default)]
pub struct Uses<'s> {
    summed: HashSet<&'s str>,
    parsed: HashSet<&'s str>,
    /// How often it spells each number.
    numbers: HashMap<&'s str, usize>,
}

impl<'s> Uses<'s> {
    pub fn of(body: &[Token<'s>]) -> Self {
        let mut uses = Self::default();
        for (at, token) in body.iter().enumerate() {
            let around = |reach: usize| &body[at.saturating_sub(reach)..body.len().min(at + reach + 1)];
            let is_shift = token.text == "<" && at > 0 && body[at - 1].text == "<";
            if token.kind == Kind::Number {
                *uses.numbers.entry(token.text).or_default() += 1;
            } else if token.kind == Kind::Mark && (is_shift || token.is("+ - * / % += -=")) {
                // Beside a text, `+` and `%` join and format.
                let operands = Some(around(1)).filter(|it| it.iter().all(|it| it.kind != Kind::Text));
                uses.summed.extend(operands.into_iter().flatten().map(|it| it.text));
            } else if token.is_word() && token.is(PARSERS) {
                uses.parsed.extend(around(4).iter().map(|it| it.text));
            }
        }
        uses
    }

    /// `subject` is the name of what `literal` is compared with.
    pub fn oddness(&self, literal: &Token, subject: &str) -> Oddness {
        let (value, text) = (Value::of(&[*literal]), literal.content());
        if literal.kind == Kind::Number {
            let is_code = is_boundary(&value) || text.starts_with('-') || text.starts_with("0x");
            return match value.weight {
                0 | 1 => Oddness::None,
                _ if is_code || self.numbers.get(text) > Some(&1) || !self.summed.contains(subject) => {
                    Oddness::Term
                }
                _ => Oddness::Instance,
            };
        }
        // Such as `in_progress`, `text/html` and `package-lock.json`.
        let is_name = text.chars().all(|it| it.is_alphabetic() || "_-/.+".contains(it));
        let is_sample = |atom: &String| among(SAMPLES, atom) || atom.ends_with("999");
        if value.weight == 0 || text.chars().count() < 3 || text.starts_with(['-', '.']) {
            Oddness::None
        } else if among(ERRORS, subject) || is_boundary(&value) {
            Oddness::Term
        } else if value.atoms.iter().any(is_sample) {
            Oddness::MadeUp
        } else if is_name || (value.is_numeric() && value.atoms.len() == 1) {
            Oddness::Term
        } else if self.parsed.contains(subject) {
            Oddness::Instance
        } else {
            Oddness::Particular
        }
    }
}

/// Also a text such as `127.0.0.1` or `0000-00-00`.
pub fn is_boundary(value: &Value) -> bool {
    value.atoms.iter().all(|atom| among(BOUNDARIES, atom) || atom.bytes().all(|it| it == b'0'))
}
