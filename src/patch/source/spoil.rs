//! Makes tests expect the wrong thing. A test that passes even so checks nothing.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::cases::TestText;
use super::statements::{Statement, statements};
use super::tokens::{Kind, Token, has, inside, outer, split, unwrapped};
use super::tricks::edited;
use crate::stack::idioms::{Dialect, dialect};

/// Each takes the two values that must be equal.
const PAIRS: &str = "assertEqual assertEquals assertListEqual assertDictEqual assertAlmostEqual assertArrayEquals \
    assert_eq assert_equal equal strictEqual deepEqual deepStrictEqual Equal EqualValues is ASSERT_EQ EXPECT_EQ";
/// Each takes the expected value alone.
const MATCHERS: &str = "toBe toEqual toStrictEqual isEqualTo equal eql";
const OPPOSITES: [(&str, &str); 2] = [("assertTrue", "assertFalse"), ("toBeTruthy", "toBeFalsy")];

type Edits = Vec<(Range<usize>, String)>;

pub struct Spoiled {
    pub text: String,
    /// The tests that can no longer pass.
    pub tests: BTreeSet<String>,
}

/// `None` when it has no assertion of a known form.
pub fn spoil(file: &TestText) -> Option<Spoiled> {
    let dialect = dialect(&file.path)?;
    let tokens = file.tokens(dialect);
    let (mut edits, mut tests, mut constants) = (Vec::new(), BTreeSet::new(), HashMap::new());
    for statement in statements(&tokens, dialect) {
        if let Some(at) = statement.assignment().filter(|at| *at > 0) {
            constants.insert(statement.tokens[at - 1].text, &statement.tokens[at + 1..]);
        } else if let Some(made) = wrong(&statement, &constants, dialect).filter(|made| !made.is_empty()) {
            edits.extend(made);
            tests.extend(statement.test.map(String::from));
        }
    }
    (!edits.is_empty()).then(|| Spoiled { text: edited(&file.text, edits), tests })
}

fn wrong(statement: &Statement, constants: &HashMap<&str, &[Token]>, dialect: &Dialect) -> Option<Edits> {
    let tokens = statement.tokens;
    if has(tokens, "or raises throws") || (has(tokens, "not") && has(tokens, "== .")) || tokens.len() > 4000 {
        return None;
    }
    let Some(expected) = expected(tokens, dialect) else { return negated(tokens) };
    let value = match expected {
        [name] => constants.get(name.text).copied().filter(|value| !has(value, "(")).unwrap_or(expected),
        _ => expected,
    };
    let mut edits = Edits::new();
    for token in value {
        edits.extend(other_than(token, edits.len()).map(|other| (token.range(), other)));
    }
    if !edits.is_empty() {
        Some(edits)
    } else if dialect.is_dynamic && !dialect.has_bare_words {
        Some(vec![(expected.first()?.at..expected.last()?.range().end, "\"veridiff\"".into())])
    } else {
        negated(tokens)
    }
}

/// The side of an equality that the test holds to be right.
fn expected<'t, 'a>(tokens: &'t [Token<'a>], dialect: &Dialect) -> Option<&'t [Token<'a>]> {
    let call = |names| {
        (1..tokens.len())
            .find(|at| tokens[at - 1].is(names) && tokens[*at].is("( !") && *at + 1 < tokens.len())
    };
    let arguments = |at: usize| split(inside(tokens, at + usize::from(tokens[at].is("!"))), ",");
    let mut sides = match (call(MATCHERS).map(arguments), call(PAIRS).map(arguments)) {
        (Some(one), _) if one.len() == 1 => return Some(one[0]),
        (_, Some(sides)) => sides,
        _ => compared(tokens, dialect)?,
    };
    // Go's `assert.Equal(t, want, got)`.
    sides.retain(|side| !matches!(side, [t] if t.is("t")));
    let is_call = |side: &[Token]| has(side, "( $");
    match sides[..] {
        [left, right, ..] if is_call(right) && !is_call(left) => Some(left),
        [left, right, ..]
            if !right.iter().any(Token::is_literal) && !is_call(left) && left[0].is_literal() =>
        {
            Some(left)
        }
        [_, right, ..] => Some(right),
        _ => None,
    }
}

/// The sides in `assert a == b`, `assert(a == b)`, `if a != b` and `[ a = b ]`.
fn compared<'t, 'a>(tokens: &'t [Token<'a>], dialect: &Dialect) -> Option<Vec<&'t [Token<'a>]>> {
    let sides = if dialect.has_bare_words {
        let open = tokens.iter().position(|it| it.is("[ test"))?;
        let test = if tokens[open].is("[") {
            inside(tokens, open)
        } else {
            *split(&tokens[open + 1..], "|| &&").first()?
        };
        let is_demand = !has(tokens, "if while &&") || has(test, "!= ne");
        split(
            test,
            if !is_demand {
                ""
            } else if has(tokens, "if &&") {
                "!= ne"
            } else {
                "= == eq"
            },
        )
    } else if let Some(claim) = claim(tokens) {
        split(claim, "== ===")
    } else {
        let condition = if tokens[0].is("if") { unwrapped(&tokens[1..]) } else { tokens };
        split(condition, if has(condition, "nil && ||") { "" } else { "!= !==" })
    };
    (sides.len() == 2).then_some(sides)
}

/// What `assert` holds to be true.
fn claim<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    let rest = match tokens {
        [assert, dot, ok, rest @ ..] if assert.is("assert") && dot.is(".") && ok.is("ok") => rest,
        [assert, bang, rest @ ..] if assert.is("assert") && bang.is("!") => rest,
        [assert, next, ..] if assert.is("assert") && !next.is(".") => &tokens[1..],
        _ => return None,
    };
    split(unwrapped(rest), ",").first().copied()
}

fn negated(tokens: &[Token]) -> Option<Edits> {
    let mut opposites = OPPOSITES.into_iter().flat_map(|(yes, no)| [(yes, no), (no, yes)]);
    if let Some(edit) =
        opposites.find_map(|(from, to)| Some((tokens.iter().find(|it| it.is(from))?.range(), to.into())))
    {
        return Some(vec![edit]);
    }
    if let Some(claim) = claim(tokens) {
        let (start, end) = (claim[0].at, claim[claim.len() - 1].range().end);
        let not = if tokens[1].is("( ! .") { "!(" } else { "not (" };
        return Some(vec![(start..start, not.into()), (end..end, ")".into())]);
    }
    let differs = outer(tokens).map(|at| &tokens[at]).find(|it| it.is("!="))?;
    (tokens[0].is("if") && !has(tokens, "nil && ||")).then(|| vec![(differs.range(), "==".into())])
}

/// Another literal of the same type. Neighbours move by different steps, or 1/1 and 4/4 would stay equal.
fn other_than(token: &Token, place: usize) -> Option<String> {
    let text = token.text;
    match token.kind {
        Kind::Number => {
            let (start, digit) =
                text.char_indices().find(|(_, c)| c.is_ascii_digit()).filter(|_| !text.contains('x'))?;
            let other = match (digit.to_digit(10)?, text.len() - start) {
                // It must still fit in a byte.
                (1, 3) => 2,
                (2, 3) => 1,
                (digit, _) => (digit + [3, 6, 1][place % 3]) % 9 + 1,
            };
            Some(format!("{}{other}{}", &text[..start], &text[start + 1..]))
        }
        Kind::Text if token.content().len() == 1 => {
            Some(text.replace(token.content(), if text.contains('x') { "y" } else { "x" }))
        }
        Kind::Text => {
            let quotes =
                if token.content().is_empty() { text.len() / 2 } else { text.find(token.content())? };
            Some(format!("{}veridiff{}", &text[..quotes], &text[quotes..]))
        }
        _ => {
            let pairs = [("true", "false"), ("false", "true"), ("True", "False"), ("False", "True")];
            pairs.iter().find(|(from, _)| *from == text).map(|(_, to)| to.to_string())
        }
    }
}
