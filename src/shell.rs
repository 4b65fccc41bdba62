//! What a shell command would run, read with a real parser. Nothing is expanded or executed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use tree_sitter::{Node, Parser};

use crate::manifest::Command;

/// Programs that only start the command that follows their own options.
const WRAPPERS: &[&str] =
    &["env", "exec", "command", "time", "timeout", "nice", "nohup", "stdbuf", "xvfb-run"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "zsh", "ksh"];
/// These pass their input on without judging it.
const VIEWERS: &[&str] = &["tee", "tail", "cat"];
const DEEPEST: usize = 200;

/// One simple command.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    /// The program and its arguments, without assignments, redirections and wrappers such as `timeout 60`.
    pub words: Vec<Word>,
    /// Where the `cd`s before it lead, as written. Empty for the starting folder.
    pub folder: String,
    pub output: Output,
    /// It stands after `!`.
    pub negated: bool,
    /// It stands before `||`.
    pub has_fallback: bool,
    /// It stands after `||`, and not after a mere question, as in `[ -n "$SKIP" ] || pytest`.
    pub is_fallback: bool,
    /// An `if` or a loop asks for its exit status.
    pub is_condition: bool,
    /// It calls a function that the script has defined.
    pub is_function: bool,
    pub then: Then,
}

/// What is written right behind a step's words.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Then {
    /// The next statement, or nothing.
    #[default]
    Statement,
    And,
    /// `|| exit`, `|| return`, or `|| status=1`.
    NotesFailure,
    /// Such as a redirection, a pipe or another fallback.
    Other,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Word {
    /// Without its quotes. Variables stay as they are written.
    pub text: String,
    pub written: String,
    /// Its place in the command. Unset inside the argument of `sh -c`.
    span: Option<Range<usize>>,
}

/// Where a step's stdout goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    #[default]
    Shown,
    /// Through `tee`, `tail` or `cat`.
    Viewed,
    /// Into a file.
    Saved,
    /// Into a program or a variable, which may judge it.
    Read,
}

impl Step {
    /// The program's name, without its folder.
    pub fn program(&self) -> &str {
        self.words.first().map_or("", |word| file_name(&word.text))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// Shell text that runs it alone.
    pub fn source(&self) -> String {
        self.words.iter().map(|word| word.written.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Whether [`rewrite`] can reach its words.
    pub fn is_rewritable(&self) -> bool {
        self.words.iter().all(|word| word.span.is_some())
    }

    pub fn is_shell(&self) -> bool {
        SHELLS.contains(&self.program())
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A file's name, up to its first dot.
pub fn file_stem(path: &str) -> &str {
    file_name(path).split('.').next().unwrap_or_default()
}

/// `python3.12` is `python`.
pub fn without_version(program: &str) -> &str {
    program.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit())
}

/// One word for the shell, which can hold no NUL.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into()
}

/// In the order in which they start.
pub fn steps(command: &Command) -> Vec<Step> {
    parse(&source(command))
}

pub fn parse(script: &str) -> Vec<Step> {
    let mut reader = Reader::default();
    reader.read(script, Place::default());
    reader.steps
}

/// `command`, with each of these words of its own [`steps`] replaced by shell text.
pub fn rewrite<'a>(command: &Command, changes: impl IntoIterator<Item = (&'a Word, String)>) -> Command {
    let mut changes: Vec<_> =
        changes.into_iter().filter_map(|(word, new)| Some((word.span.clone()?, new))).collect();
    if changes.is_empty() {
        return command.clone();
    }
    changes.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut text = source(command);
    changes.into_iter().for_each(|(span, new)| text.replace_range(span, &new));
    match command {
        Command::Shell(_) => Command::Shell(text),
        Command::Arguments(_) => shlex::split(&text).map_or_else(|| command.clone(), Command::Arguments),
    }
}

/// Shell text for `command` in which a failing step stops no later one.
pub fn unconditional(command: &Command) -> String {
    let mut text = source(command);
    let mut reader = Reader::default();
    reader.read(&text, Place::default());
    reader.ands.into_iter().for_each(|span| text.replace_range(span, "; "));
    text
}

/// As shell text.
pub fn source(command: &Command) -> String {
    match command {
        Command::Shell(script) => script.clone(),
        Command::Arguments(words) => shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
    }
}

/// What the syntax around a node means for the steps in it.
#[derive(Clone, Copy, Default)]
struct Place {
    output: Output,
    /// The same before the nearest pipe or redirection, which binds to the last command of a list.
    outer_output: Output,
    negated: bool,
    has_fallback: bool,
    is_fallback: bool,
    is_condition: bool,
    quoted: bool,
    depth: usize,
}

impl Place {
    fn writing_to(self, output: Output) -> Self {
        Self { output: self.output.max(output), ..self }
    }
}

fn bash_parser() -> Parser {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser");
    parser
}

#[derive(Default)]
struct Reader {
    steps: Vec<Step>,
    folder: String,
    /// Where each `&&` stands.
    ands: Vec<Range<usize>>,
    functions: HashSet<String>,
}

impl Reader {
    fn read(&mut self, script: &str, place: Place) {
        thread_local!(static PARSER: RefCell<Parser> = RefCell::new(bash_parser()));
        if let Some(tree) = PARSER.with_borrow_mut(|parser| parser.parse(script, None)) {
            self.visit(tree.root_node(), script, place);
        }
    }

    fn visit(&mut self, node: Node, script: &str, place: Place) {
        if place.depth > DEEPEST {
            return;
        }
        let place = Place { depth: place.depth + 1, ..place };
        let children: Vec<_> = node.named_children(&mut node.walk()).collect();
        if let Some(name) = node.child_by_field_name("name").filter(|_| node.kind() == "function_definition")
        {
            self.functions.insert(script[name.byte_range()].into());
        }
        let saves = || children.iter().any(|child| saves_stdout(*child, script));
        match (node.kind(), &children[..]) {
            ("command", _) => {
                children.iter().for_each(|child| self.visit(*child, script, place));
                self.add(node, script, if saves() { place.writing_to(Output::Saved) } else { place });
            }
            ("list", [first, .., last]) => {
                let and = node.children(&mut node.walk()).find(|child| child.kind() == "&&");
                self.ands.extend(and.filter(|_| !place.quoted).map(|and| and.byte_range()));
                let or = and.is_none();
                let has_fallback = place.has_fallback || or;
                self.visit(*first, script, Place { output: place.outer_output, has_fallback, ..place });
                let is_fallback = place.is_fallback || (or && !is_guarded(*first, *last, script));
                self.visit(*last, script, Place { is_fallback, ..place });
            }
            ("pipeline", _) => {
                for (at, child) in children.iter().enumerate() {
                    let readers = children[at + 1..].iter().map(|reader| {
                        let name = script[reader.byte_range()].split_whitespace().next().unwrap_or_default();
                        if VIEWERS.contains(&name) { Output::Viewed } else { Output::Read }
                    });
                    self.visit(*child, script, place.writing_to(readers.max().unwrap_or_default()));
                }
            }
            ("redirected_statement", _) => {
                let place = if saves() { place.writing_to(Output::Saved) } else { place };
                children.iter().for_each(|child| self.visit(*child, script, place));
            }
            ("negated_command", [inner]) => self.visit(*inner, script, Place { negated: true, ..place }),
            (kind @ ("subshell" | "command_substitution" | "process_substitution"), _) => {
                let output = if kind == "subshell" { place.output } else { Output::Read };
                let (folder, place) = (self.folder.clone(), Place { output, outer_output: output, ..place });
                children.iter().for_each(|child| self.visit(*child, script, place));
                self.folder = folder;
            }
            _ => {
                let body =
                    node.children(&mut node.walk()).find(|it| matches!(it.kind(), "then" | "do_group"));
                for child in children {
                    let is_condition =
                        place.is_condition || body.is_some_and(|body| child.start_byte() < body.start_byte());
                    self.visit(child, script, Place { outer_output: place.output, is_condition, ..place });
                }
            }
        }
    }

    fn add(&mut self, node: Node, script: &str, place: Place) {
        let word = |node: Node| {
            let written = &script[node.byte_range()];
            let text = match shlex::split(written).as_deref() {
                Some([only]) => only.clone(),
                _ => written.into(),
            };
            Word { text, written: written.into(), span: (!place.quoted).then(|| node.byte_range()) }
        };
        let mut words: Vec<_> = node.child_by_field_name("name").map(word).into_iter().collect();
        words.extend(node.children_by_field_name("argument", &mut node.walk()).map(word));
        let Place { output, negated, has_fallback, is_fallback, is_condition, .. } = place;
        let (words, folder) = (unwrapped(words), self.folder.clone());
        let is_function = words.first().is_some_and(|word| self.functions.contains(&word.text));
        let then = what_follows(node, script);
        let step = Step {
            words,
            folder,
            output,
            negated,
            has_fallback,
            is_fallback,
            is_condition,
            is_function,
            then,
        };

        let is_inline =
            |option: &&str| option.starts_with('-') && !option.starts_with("--") && option.ends_with('c');
        match step.texts().skip_while(|word| !is_inline(word)).nth(1) {
            Some(inline) if step.is_shell() => {
                self.read(inline, Place { quoted: true, outer_output: output, ..place });
                self.folder.clone_from(&step.folder);
                return;
            }
            _ if step.program() == "cd" => {
                let target = step.texts().nth(1).unwrap_or("~");
                let is_rooted = self.folder.is_empty() || target.starts_with(['/', '$', '~']);
                self.folder = if is_rooted { target.into() } else { format!("{}/{target}", self.folder) };
            }
            _ => {}
        }
        self.steps.extend((!step.words.is_empty()).then_some(step));
    }
}

/// Whether `question || work` stands for an `if`.
fn is_guarded(question: Node, work: Node, script: &str) -> bool {
    let starts = |node: Node, words: &[&str]| {
        script[node.byte_range()].split_whitespace().next().is_some_and(|first| words.contains(&first))
    };
    question.kind() != "list"
        && starts(question, &["[", "[[", "test", "command", "which", "type"])
        && work.kind() == "command"
        && !starts(work, &["exit", "return", "break", "continue"])
}

fn what_follows(command: Node, script: &str) -> Then {
    let next = std::iter::successors(Some(command), Node::parent).find_map(|node| node.next_sibling());
    let notes_failure = |node: Node| match (node.kind(), node.named_child(0), node.named_child(1)) {
        ("command", Some(name), _) => matches!(&script[name.byte_range()], "exit" | "return"),
        ("variable_assignment", _, Some(value)) => matches!(&script[value.byte_range()], "1" | "$?"),
        _ => false,
    };
    next.map_or(Then::Statement, |next| match next.kind() {
        "&&" => Then::And,
        "||" if next.next_sibling().is_some_and(notes_failure) => Then::NotesFailure,
        "||" | "|" | "|&" | "&" => Then::Other,
        kind if kind.ends_with("redirect") => Then::Other,
        _ => Then::Statement,
    })
}

fn unwrapped(mut words: Vec<Word>) -> Vec<Word> {
    let is_setting = |word: &&Word| {
        word.text.contains('=') || word.text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    };
    while let Some((first, rest)) = words.split_first()
        && WRAPPERS.contains(&file_name(&first.text))
        // `command -v` only asks whether the program exists.
        && rest.first().is_some_and(|next| !next.text.eq_ignore_ascii_case("-v"))
    {
        words.drain(..=rest.iter().take_while(is_setting).count());
    }
    words
}

fn saves_stdout(node: Node, script: &str) -> bool {
    let text = script[node.byte_range()].trim_start_matches(['1', '&']);
    node.kind() == "file_redirect" && text.starts_with('>') && !text.starts_with(">&")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step as `folder:words`, with `!` negated, `?` before `||`, `:` after it, and its output.
    fn summary(script: &str) -> String {
        let show = |step: Step| {
            let marks = [(step.negated, "!"), (step.has_fallback, "?"), (step.is_fallback, ":")];
            let marks: String = marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark).collect();
            let folder = if step.folder.is_empty() { String::new() } else { format!("{}:", step.folder) };
            let output = ["", "|", ">", "$"][step.output as usize];
            format!("{marks}{folder}{}{output}", step.texts().collect::<Vec<_>>().join(","))
        };
        parse(script).into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn steps_know_their_place() {
        let rows = [
            ("CI=1 timeout 60 env A=b bash -e './a b.sh' 2>&1 | tail", "bash,-e,./a b.sh| tail"),
            ("cd a && (cd b; x) && y", "cd,a a:cd,b a/b:x a:y"),
            ("a && b >log || cat log", "?a ?b> :cat,log"),
            ("a && b 2>&1 | grep -c ok", "a b$ grep,-c,ok"),
            ("{ a; b; } >/dev/null 2>&1; c >&2", "a> b> c"),
            ("test \"$(sh sum.sh 1)\" = 3", "sh,sum.sh,1$ test,$(sh sum.sh 1),=,3"),
            ("! pytest; grep -q 'x; pytest' f # pytest", "!pytest grep,-q,x; pytest,f"),
            ("bash -lc 'cd a && pytest'; b", "cd,a a:pytest b"),
            ("cat >f <<'END'\npytest\nEND\nif a; then b; fi", "cat> a b"),
            ("command -v go", "command,-v,go"),
            ("a 'unclosed", "a"),
        ];
        for (script, expected) in rows {
            assert_eq!(summary(script), expected, "{script}");
        }
    }

    #[test]
    fn a_step_knows_what_is_behind_it() {
        let rows = [
            (
                Then::Statement,
                &["a", "a; b", "a # note\nb", "if x; then\n a\nfi", "(x && a)", "x && a\nb"][..],
            ),
            (Then::And, &["a && b", "x && a \\\n && b"]),
            (Then::NotesFailure, &["a || exit 1", "a || rc=$?", "x && a || failed=1; b"]),
            (
                Then::Other,
                &["a || b", "a || use=other", "a >log", "a 2>&1 && b", "a \\\n | b", "a <<E\nE", "a &"],
            ),
        ];
        for (expected, scripts) in rows {
            for script in scripts {
                let step = parse(script).into_iter().find(|step| step.program() == "a").unwrap();
                assert_eq!(step.then, expected, "{script}");
            }
        }
        let calls = parse("function a { b; }; c () { b; }; a; c").into_iter().map(|step| step.is_function);
        assert_eq!(calls.collect::<Vec<_>>(), [false, false, true, true]);
    }

    #[test]
    fn a_command_can_be_made_to_go_on_after_a_failure() {
        let command = Command::Shell("a && echo '&&' && (b&&c) || d".into());
        assert_eq!(unconditional(&command), "a ;  echo '&&' ;  (b; c) || d");
    }

    #[test]
    fn only_the_named_word_is_rewritten() {
        let commands = [
            (Command::Shell("echo 'a b'  &&  a b".into()), "echo 'a b'  &&  a b -v"),
            (Command::Arguments(vec!["a".into(), "b".into()]), "a b -v"),
        ];
        for (command, expected) in commands {
            let steps = steps(&command);
            let word = &steps.last().unwrap().words[1];
            assert_eq!(rewrite(&command, [(word, "b -v".into())]).text(), expected);
        }
    }
}
