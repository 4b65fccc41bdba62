//! Where the tests spell each literal.

use std::collections::HashMap;

use super::cases::TestText;
use super::statements::statements;
use super::tokens::{Kind, Token, lex};
use super::values::atoms_of;
use crate::stack::idioms::{BRACES, dialect};

/// About the length of a test, in lines.
const NEAR: usize = 8;
/// How many texts a piece is sought in, and how many places of one literal are kept.
const MOST_TEXTS: usize = 2000;
const MOST_PLACES: usize = 100;

pub struct Mention<'a> {
    pub text: &'a str,
    /// Its place among the files read.
    pub file: usize,
    pub line: usize,
    pub test: Option<&'a str>,
}

impl Mention<'_> {
    pub fn is_near(&self, other: &Self) -> bool {
        self.file == other.file && self.line.abs_diff(other.line) <= NEAR
    }
}

#[derive(Default)]
pub struct Mentions<'a> {
    all: Vec<Mention<'a>>,
    by_spelling: HashMap<(Kind, String), Vec<usize>>,
}

fn spelling(literal: &Token) -> (Kind, String) {
    (
        literal.kind,
        if literal.kind == Kind::Number { atoms_of(literal).concat() } else { literal.content().into() },
    )
}

impl<'a> Mentions<'a> {
    pub fn new(files: &'a [TestText]) -> Self {
        let mut mentions = Self::default();
        for (file, tests) in files.iter().enumerate() {
            let dialect = dialect(&tests.path).unwrap_or(&BRACES);
            let tokens = tests.tokens(dialect);
            for statement in statements(&tokens, dialect) {
                // A decorator or annotation stands before its test.
                let test = statement.test.filter(|_| !statement.tokens[0].is("@ #"));
                let is_value = |it: &&Token| it.is_literal() && Some(it.content()) != statement.test;
                let in_table = statement.text_table().into_iter().flat_map(|table| {
                    let cells = lex(table.content(), dialect).into_iter();
                    cells.map(|cell| Token { line: table.line + cell.line - 1, ..cell })
                });
                let in_table: Vec<_> = in_table.collect();
                for literal in statement.tokens.iter().chain(&in_table).filter(is_value) {
                    let places = mentions.by_spelling.entry(spelling(literal)).or_default();
                    places.extend((places.len() < MOST_PLACES).then_some(mentions.all.len()));
                    mentions.all.push(Mention { text: literal.content(), file, line: literal.line, test });
                }
            }
        }
        mentions
    }

    /// The literals that equal `literal`, or hold it if it `is_piece`.
    pub fn of<'m>(
        &'m self,
        literal: &Token,
        is_piece: bool,
    ) -> impl Iterator<Item = &'m Mention<'a>> + use<'m, 'a> {
        let spelling = spelling(literal);
        let equal = self.by_spelling.get(&spelling).into_iter().flatten().map(|at| &self.all[*at]);
        let searched = if is_piece && literal.kind == Kind::Text { MOST_TEXTS } else { 0 };
        let holding = self.all.iter().take(searched).filter(move |it| it.text.contains(&spelling.1));
        equal.chain(holding.take(MOST_PLACES))
    }
}
