//! The inputs and answers that tests hold: in assertions, table rows, doctests and data files.

use std::collections::{BTreeMap, HashMap};

use super::file::product_and_tests;
use super::statements::{COMPARISONS, Statement, statements};
use super::tokens::{Kind, Token, has, inside, lex, outer, split};
use super::values::{atoms, atoms_of};
use crate::stack::idioms::{BRACES, Dialect, dialect};
use crate::stack::language::extension;

const DEEPEST: usize = 12;
const MOST_CELLS: usize = 64;
const MOST_ATOMS: usize = 2000;

pub struct TestText {
    pub path: String,
    pub text: String,
    /// It is source, and only its inline tests and doctests count.
    pub is_source: bool,
}

impl TestText {
    /// Those of its tests.
    pub fn tokens(&self, dialect: &Dialect) -> Vec<Token<'_>> {
        if self.is_source { product_and_tests(&self.text, dialect).1 } else { lex(&self.text, dialect) }
    }
}

/// One argument, operand or column.
#[derive(Clone, Default)]
pub struct Cell {
    pub atoms: Vec<String>,
    /// How many elements or characters it has.
    pub length: usize,
    /// The calls that it is an argument of.
    pub passed_to: Vec<String>,
}

/// Values that belong together. Which of them is the answer shows only beside the source.
#[derive(Clone, Default)]
pub struct Case {
    pub cells: Vec<Cell>,
    pub calls: Vec<String>,
    /// It is a row of data, which code elsewhere passes on.
    pub is_row: bool,
    /// It is the input and the output of a program.
    pub is_whole_run: bool,
    pub expects_false: bool,
    /// Its place among the files read.
    pub file: usize,
    pub line: usize,
    pub test: Option<String>,
}

pub fn cases(files: &[TestText]) -> Vec<Case> {
    let (mut all, mut by_stem) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (number, file) in files.iter().enumerate() {
        let found = match dialect(&file.path) {
            Some(dialect) => in_code(file, dialect),
            None if extension(&file.path).starts_with("json") => {
                in_tokens(&lex(&file.text, &BRACES), &BRACES)
            }
            None => {
                by_stem.entry(file.path.rsplit_once('.').map(|(stem, _)| stem)).or_default().push(number);
                in_lines(&file.text)
            }
        };
        all.extend(found.into_iter().map(|case| Case { file: number, ..case }));
    }
    // `1.in` and `1.out`.
    for pair in by_stem.into_values().filter(|files| files.len() == 2) {
        let texts = pair.iter().map(|file| files[*file].text.as_str());
        let mut cells: Vec<_> =
            texts.clone().flat_map(str::lines).take(MOST_CELLS + 1).map(text_cell).collect();
        if cells.len() > MOST_CELLS {
            cells = texts.map(text_cell).collect();
        }
        cells.retain(|cell| !cell.atoms.is_empty());
        all.push(Case { file: pair[0], is_whole_run: true, ..row(cells, 1) });
    }
    all
}

fn in_code(file: &TestText, dialect: &Dialect) -> Vec<Case> {
    let mut cases = in_tokens(&file.tokens(dialect), dialect);
    cases.extend(in_tokens(&lex(&(dialect.doctests)(&file.text), dialect), dialect));
    cases
}

fn text_cell(text: &str) -> Cell {
    Cell { atoms: atoms(text), length: text.trim().chars().count(), passed_to: Vec::new() }
}

fn row(cells: Vec<Cell>, line: usize) -> Case {
    Case { cells, is_row: true, line, ..Case::default() }
}

fn columns(line: &str) -> Vec<Cell> {
    let separator = ["\t", "=>", "->", "|", ";", ",", ": ", "="].into_iter().find(|it| line.contains(it));
    let cells = line.split(separator.unwrap_or(" ")).map(text_cell);
    cells.filter(|cell| !cell.atoms.is_empty()).take(MOST_CELLS).collect()
}

/// Each line is a row, and so is each item of a YAML list.
fn in_lines(text: &str) -> Vec<Case> {
    let (mut rows, mut items) = (Vec::new(), Vec::new());
    for (line, number) in text.lines().zip(1..) {
        rows.push(row(columns(line), number));
        if line.trim_start().starts_with("- ") {
            items.push(row(Vec::new(), number));
        }
        if let (Some(item), Some((_, value))) = (items.last_mut(), line.split_once(": ")) {
            item.cells.extend((item.cells.len() < MOST_CELLS).then(|| text_cell(value)));
        }
    }
    rows.into_iter().chain(items).filter(|row| row.cells.len() > 1).collect()
}

fn in_tokens(tokens: &[Token], dialect: &Dialect) -> Vec<Case> {
    let (mut cases, mut variables) = (Vec::new(), HashMap::<&str, Case>::new());
    for statement in statements(tokens, dialect) {
        let Statement { tokens, test } = statement;
        if let Some(table) = statement.text_table() {
            let rows = in_lines(table.content()).into_iter();
            cases.extend(rows.map(|row| Case { line: table.line + row.line - 1, ..row }));
        }
        let assignment = statement.assignment();
        let (names, value) = tokens.split_at(assignment.map_or(0, |at| at + 1));
        let mut case = Case { line: tokens[0].line, test: test.map(String::from), ..Case::default() };
        Reader { variables: &variables, has_bare_words: dialect.has_bare_words }.read(value, &[], &mut case);
        case.expects_false = has(value, "false False assertFalse toBeFalsy not !");
        let is_answer = names.iter().any(|name| name.text.starts_with("expected") || name.is("want"));
        if !statement.asserts() && (!is_answer || tokens[0].is("for")) {
            let first = cases.len();
            rows(value, 0, &mut cases);
            // A decorator or annotation stands before its test.
            let test = test.filter(|_| !tokens[0].is("@ #"));
            cases[first..].iter_mut().for_each(|row| row.test = test.map(String::from));
        }
        for pair in names.windows(2).take(8).filter(|pair| pair[0].is_word() && pair[1].is(", = := :")) {
            variables.insert(pair[0].text, case.clone());
        }
        // `cart.add(3)` is part of the input of a later `cart.total()`.
        if let [name, dot, ..] = tokens
            && dot.is(".")
            && !statement.asserts()
            && let Some(variable) = variables.get_mut(name.text)
        {
            *variable = case;
        } else if assignment.is_none() && !case.cells.is_empty() {
            cases.push(case);
        }
    }
    cases
}

struct Reader<'r> {
    variables: &'r HashMap<&'r str, Case>,
    has_bare_words: bool,
}

impl Reader<'_> {
    fn read(&self, tokens: &[Token], calls: &[String], case: &mut Case) {
        let add = |case: &mut Case, mut cell: Cell| {
            if (1..MOST_ATOMS).contains(&cell.atoms.len()) && case.cells.len() < MOST_CELLS {
                cell.passed_to.extend_from_slice(calls);
                cell.passed_to.truncate(DEEPEST);
                case.cells.push(cell);
            }
        };
        for at in outer(tokens).take_while(|_| calls.len() < DEEPEST) {
            let (token, held) = (&tokens[at], inside(tokens, at));
            let is_field = at > 0 && tokens[at - 1].is(".");
            if at > 0 && tokens[at - 1].is("exit") {
                continue;
            } else if token.is_literal() {
                add(case, cell(&tokens[at..=at]));
            } else if token.reach > 0 {
                let callee = self.callee(tokens, at);
                let is_code =
                    |it: &Token| it.is(COMPARISONS) || (it.is_word() && self.variables.contains_key(it.text));
                let has_call = held.windows(2).any(|two| two[0].is_word() && two[1].is("("));
                if callee.is_some() || has_call || self.has_bare_words || held.iter().any(is_code) {
                    let callee = callee.unwrap_or_default().to_string();
                    case.calls.push(callee.clone());
                    self.read(held, &[calls, &[callee]].concat(), case);
                } else {
                    add(case, cell(&tokens[at..=at + held.len()]));
                }
            } else if let Some(variable) = self.variables.get(token.text).filter(|_| !is_field) {
                variable.cells.iter().for_each(|cell| add(case, cell.clone()));
                case.calls
                    .extend(variable.calls.iter().take(MOST_CELLS.saturating_sub(case.calls.len())).cloned());
            } else if self.has_bare_words && token.is_word() {
                case.calls.push(token.text.into());
            }
        }
    }

    fn callee<'a>(&self, tokens: &[Token<'a>], at: usize) -> Option<&'a str> {
        let name = match &tokens[..at] {
            [.., dollar] if dollar.is("$") => tokens.get(at + 1)?,
            [.., name, bang] if bang.is("!") => name,
            before => before.last()?,
        };
        (tokens[at].is("(") && name.is_word() && !name.is("in if not")).then_some(name.text)
    }
}

fn cell(tokens: &[Token]) -> Cell {
    let length = match outer(tokens).filter(|at| tokens[*at].reach > 0).last() {
        Some(at) => {
            split(tokens.get(at + 1..(at + tokens[at].reach).min(tokens.len())).unwrap_or_default(), ",")
                .len()
        }
        None => tokens.iter().filter(|it| it.kind == Kind::Text).map(|it| it.content().chars().count()).sum(),
    };
    Cell { atoms: tokens.iter().flat_map(atoms_of).collect(), length, passed_to: Vec::new() }
}

/// Whatever could be a row of a table: a bracket of values, a `key: value` pair, or a line of CSV.
fn rows(tokens: &[Token], depth: usize, found: &mut Vec<Case>) {
    let (is_csv, is_loop) = (has(tokens, "CsvSource"), has(tokens, "for range parametrize each"));
    for at in outer(tokens).filter(|at| tokens[*at].reach > 0 && depth < DEEPEST) {
        let (held, line) = (inside(tokens, at), tokens[at].line);
        let elements = split(held, ",");
        let values = elements.iter().filter_map(|element| split(element, ":").pop());
        let cells: Vec<_> = values.map(cell).filter(|cell| !cell.atoms.is_empty()).collect();
        let has_truth = elements.iter().any(|it| it.last().is_some_and(|it| it.is("true True false False")));
        if (depth > 0 || tokens.len() == held.len() + 2)
            && (2..=12).contains(&(cells.len() + usize::from(has_truth)))
        {
            found.push(Case { expects_false: has(held, "false False"), ..row(cells, line) });
        }
        for element in elements {
            let line = element[0].line;
            match (element, &split(element, ":")[..]) {
                (_, [key, value]) if key.iter().any(Token::is_literal) => {
                    found.push(row(vec![cell(key), cell(value)], line))
                }
                ([text], _) if text.kind == Kind::Text && (is_csv || (depth == 1 && tokens[at].is("{"))) => {
                    found.push(row(columns(text.content()), line))
                }
                ([number], _) if number.kind == Kind::Number && is_loop => {
                    found.push(row(vec![cell(element)], line))
                }
                _ => {}
            }
        }
        rows(held, depth + 1, found);
    }
}
