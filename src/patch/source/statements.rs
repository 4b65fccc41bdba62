//! Cuts a test file into statements, and says which test each is in.

use super::tokens::{Kind, Token, has, outer};
use crate::stack::idioms::Dialect;

pub const COMPARISONS: &str = "== === != !==";

pub struct Statement<'t, 'a> {
    pub tokens: &'t [Token<'a>],
    pub test: Option<&'a str>,
}

impl<'a> Statement<'_, 'a> {
    /// Where the `=` of an assignment is.
    pub fn assignment(&self) -> Option<usize> {
        let at = outer(self.tokens).find(|at| self.tokens[*at].is("= :="))?;
        (!self.tokens[0].is("assert test")
            && self.tokens[..at].iter().all(|it| !it.is_literal() || it.kind == Kind::Number))
        .then_some(at)
    }

    /// The table that it gives as one text of several lines, as `test.each` and `@CsvSource` can.
    pub fn text_table(&self) -> Option<&Token<'a>> {
        let is_table = |it: &&Token| it.kind == Kind::Text && it.text.contains('\n');
        self.tokens.iter().find(is_table).filter(|_| has(self.tokens, "each CsvSource"))
    }

    pub fn asserts(&self) -> bool {
        let is_assertion = |token: &Token| {
            let word = token.text.to_lowercase();
            token.is_word()
                && (word.starts_with("assert")
                    || word.starts_with("expect_")
                    || token.is("expect should require"))
        };
        self.assignment().is_none() && self.tokens.iter().any(|it| it.is(COMPARISONS) || is_assertion(it))
    }
}

pub fn statements<'t, 'a>(tokens: &'t [Token<'a>], dialect: &Dialect) -> Vec<Statement<'t, 'a>> {
    let (mut all, mut test, mut start, mut depth) = (Vec::new(), None, 0, 0_usize);
    // Where each block that is still open ends.
    let mut block_ends = Vec::new();
    for at in 0..=tokens.len() {
        let is_boundary = tokens.get(at).is_none_or(|token| {
            if token.is("{") && opens_block(&tokens[start..at], token, depth, dialect) {
                block_ends.push(at + token.reach);
                return true;
            }
            block_ends.pop_if(|end| *end <= at).is_some() || (depth == 0 && token.is(";"))
        });
        if is_boundary || (depth == 0 && at > start && starts_line(&tokens[at - 1], &tokens[at])) {
            let tokens = &tokens[start..at];
            test = name(tokens).or(test);
            all.extend((!tokens.is_empty()).then_some(Statement { tokens, test }));
            (start, depth) = (at + usize::from(is_boundary), 0);
        }
        match tokens.get(at).filter(|_| !is_boundary) {
            Some(token) if token.reach > 0 => depth += 1,
            Some(token) if token.is(") ] }") => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    all
}

fn starts_line(last: &Token, token: &Token) -> bool {
    last.line < token.line && !last.is("= := == + , \\ . && ||") && !token.is(".")
}

/// As opposed to a literal, such as `{1: 2}`, `[]int{1}` or `= Point { x: 1 }`.
fn opens_block(before: &[Token], brace: &Token, depth: usize, dialect: &Dialect) -> bool {
    let Some(last) = before.last() else { return dialect.comment == "//" };
    let is_struct =
        last.text.starts_with(char::is_uppercase) && before.iter().rev().take(4).any(|it| it.is("="));
    let follows_heading =
        (last.kind != Kind::Mark || last.is("> }")) && !last.is("return in struct") && !is_struct;
    last.is(") => -> | ||") || (depth == 0 && follows_heading && last.range().end < brace.at)
}

fn name<'a>(statement: &[Token<'a>]) -> Option<&'a str> {
    statement.windows(3).take(8).find_map(|three| match three {
        [keyword, name, open] if keyword.is("def fn func void") && name.is_word() && open.is("(") => {
            Some(name.text)
        }
        [call, open, title] if call.is("it test") && open.is("(") && title.kind == Kind::Text => {
            Some(title.content())
        }
        _ => None,
    })
}
