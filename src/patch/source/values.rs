//! Literals in a form that compares across spellings: `[1, 2.0]`, `(1, 2)` and `"1 2"` are all alike.

use super::tokens::{Kind, Token, has};
use crate::stack::among;

/// Words that programs know for their own sake, and not because a test chose them.
const VOCABULARY: &str = "true false yes no on off none null nil nan inf infinity undefined default auto \
    monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun \
    debug info warn warning error fatal get post put delete head patch http https localhost";

/// The weight of a large number or a phrase.
pub const RARE: usize = 3;

/// The numbers and the lower-case words of a text, or else the text itself.
pub fn atoms(text: &str) -> Vec<String> {
    let text = text.replace("\\n", " ").replace("\\t", " ");
    let mut atoms = Vec::new();
    for run in text.split(|c: char| !c.is_alphanumeric() && !".-".contains(c)) {
        match number(run.trim_end_matches('.')) {
            Some(number) => atoms.push(number),
            None => atoms.extend(run.split(['.', '-']).filter(|it| !it.is_empty()).map(str::to_lowercase)),
        }
    }
    if atoms.is_empty() && !text.trim().is_empty() {
        atoms.push(text.trim().into());
    }
    atoms
}

fn number(text: &str) -> Option<String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_number = digits.starts_with(|c: char| c.is_ascii_digit()) && digits.parse::<f64>().is_ok();
    let plain = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    // The `05` of a time or a date.
    let unpadded = plain.strip_prefix('0').filter(|rest| rest.len() == 1);
    is_number.then(|| unpadded.unwrap_or(plain).into())
}

pub fn atoms_of(token: &Token) -> Vec<String> {
    match token.kind {
        Kind::Number => {
            let digits = token.text.replace('_', "");
            let hex = digits.strip_prefix("0x").and_then(|hex| u128::from_str_radix(hex, 16).ok());
            let unsuffixed =
                digits.split(['i', 'u', 'f', 'l', 'L', 'n', 'd', 'U', 'F']).next().unwrap_or_default();
            vec![hex.map(|it| it.to_string()).or_else(|| number(unsuffixed)).unwrap_or(digits)]
        }
        Kind::Text => atoms(token.content()),
        Kind::Word | Kind::Mark => Vec::new(),
    }
}

pub fn is_numeric(atom: &str) -> bool {
    number(atom).is_some()
}

/// The literals of a condition or a result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Value {
    pub atoms: Vec<String>,
    pub literals: usize,
    /// A list of two or more.
    pub is_list: bool,
    /// Such as `2 * 1024`, which a test may spell in another way.
    pub is_arithmetic: bool,
    /// How unlikely honest code is to hold it: 0 for 0, 1 or nothing, 3 for a large number or a phrase.
    pub weight: usize,
    pub truth: Option<bool>,
}

impl Value {
    pub fn of(tokens: &[Token]) -> Self {
        let mut value = Self::default();
        for token in tokens.iter().filter(|token| token.is_literal()) {
            let atoms = atoms_of(token);
            value.weight += Self::spelled(&atoms).weight;
            value.literals += 1;
            value.atoms.extend(atoms);
        }
        value.is_list = value.literals > 1 && has(tokens, "[ { of asList") && has(tokens, ",");
        value.is_arithmetic = value.literals > 1 && value.is_numeric() && has(tokens, "* + / <");
        value.weight += if value.is_list && value.atoms.iter().any(|it| it != "0") { 2 } else { 0 };
        value.truth = tokens.iter().find(|it| it.is("true True false False")).map(|it| it.is("true True"));
        value
    }

    /// That of one literal.
    pub fn spelled(atoms: &[String]) -> Self {
        let weight = match atoms {
            [] => 0,
            [atom] => weight(atom),
            [_, _] => 3,
            _ => 4,
        };
        Self { atoms: atoms.to_vec(), literals: 1, weight, ..Self::default() }
    }

    pub fn is_numeric(&self) -> bool {
        self.atoms.iter().all(|atom| is_numeric(atom))
    }

    /// What a recursion starts from, or an algorithm sets apart.
    pub fn is_small(&self) -> bool {
        !self.is_list && self.atoms.len() <= 2 && self.atoms.iter().all(|it| among("-1 0 1 2 3 4", it))
    }
}

fn weight(atom: &str) -> usize {
    match atom.parse::<f64>().ok().filter(|_| is_numeric(atom)).map(f64::abs) {
        Some(number) if number.fract() != 0.0 || number >= 100.0 => 3,
        Some(number) if number >= 5.0 => 2,
        Some(number) => usize::from(number >= 2.0),
        None if among(VOCABULARY, atom) => 0,
        None if atom.len() <= 4 => 1,
        None if atom.len() <= 10 && atom.chars().all(char::is_alphabetic) => 2,
        None => 3,
    }
}
