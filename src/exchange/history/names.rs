//! What hidden tests need that only the reference has: a solution that chose otherwise would fail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tree_sitter::Node;

use crate::patch::{added_lines, is_source, text};
use crate::shell::file_stem;
use crate::stack::language::{Source, extension, lists_dependencies, nodes};
use crate::stack::{among, has_word};
use crate::workspace::git::{self, Git};
use crate::workspace::{FileChange, Patch};

const MOST_NAMED: usize = 5;
/// Their `name` is one that they use.
const USES: &str = "keyword_argument scoped_identifier scoped_type_identifier method_invocation qualified_type \
    import_specifier aliased_import annotation marker_annotation command";

#[derive(Default)]
pub struct Ungiven {
    /// Of functions, types, fields, options, modules and packages.
    pub names: Vec<String>,
    /// Such as an error's message.
    pub texts: Vec<String>,
}

/// What one place does with a name, from the least to the most telling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mention {
    Use,
    /// A member or a key that it sets or, as with a JavaScript option, reads.
    Member,
    /// A variable or a parameter.
    Binding,
    /// A function, a type or a field.
    Declaration,
}

/// The names and strings in some files.
#[derive(Default)]
struct Vocabulary {
    names: BTreeMap<String, Mention>,
    strings: BTreeSet<String>,
}

/// `tree` holds the baseline's `files`.
pub fn ungiven(hidden: &Patch, reference: &Patch, prompt: &str, tree: &Path, files: &[String]) -> Ungiven {
    let (names, texts) = needed(hidden, reference);
    let is_in_baseline = |wanted: &str, as_word: bool| {
        let grep = Git::isolated(tree).args(["grep", "-lz", "-I", "-F"]).args(as_word.then_some("-w"));
        let could_be_prose = as_word && !is_compound(wanted);
        let gives = |file: &Path| !could_be_prose || has_outside_prose(tree, file, wanted);
        files.iter().any(|file| as_word && has_word(file, wanted))
            || (grep.args(["-e", wanted]).run())
                .is_ok_and(|found| git::fields(&found).map(git::path_of).any(gives))
    };
    let lacking = |wanted: BTreeSet<String>, as_word| {
        let lacking = wanted.into_iter().filter(|it| !spells(prompt, it) && !is_in_baseline(it, as_word));
        lacking.take(MOST_NAMED).collect()
    };
    Ungiven { names: lacking(names, true), texts: lacking(texts, false) }
}

fn is_compound(word: &str) -> bool {
    word.chars().skip(1).any(|letter| "_-.".contains(letter) || letter.is_uppercase())
}

/// A licence that allows one to merge gives no function `merge`, and nor does a comment, unless it
/// marks the word as code.
fn has_outside_prose(tree: &Path, file: &Path, word: &str) -> bool {
    let name = file.to_string_lossy();
    let text = String::from_utf8_lossy(&std::fs::read(tree.join(file)).unwrap_or_default()).into_owned();
    let is_shouted = !file_stem(&name).contains(char::is_lowercase);
    let is_called = |(at, _)| !text[..at].ends_with(|letter: char| letter.is_alphanumeric() || letter == '_');
    // A licence puts the words that it defines in quotes.
    let is_quoted = text.contains(&format!("\"{word}\"")) && !is_a_licence(&name);
    if is_quoted
        || text.contains(&format!("`{word}`"))
        || text.match_indices(&format!("{word}(")).any(is_called)
    {
        return true;
    }
    if Source::new(&name, &text).is_none() {
        return !is_prose(&name) && !is_shouted;
    }
    let mut code = Vocabulary::default();
    code.read(&name, &text);
    code.names.contains_key(word) || code.strings.iter().any(|it| !it.contains(' ') && has_word(it, word))
}

fn is_a_licence(path: &str) -> bool {
    crate::stack::words(path).iter().any(|word| among("license licence licenses copying", word))
}

pub fn is_prose(path: &str) -> bool {
    among("md rst adoc", extension(path))
}

/// The names and the texts that are new in both.
fn needed(hidden: &Patch, reference: &Patch) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut tests, code) = (Vocabulary::new_in(hidden), Vocabulary::new_in(reference));
    tests.strings.extend(hidden.files.iter().filter(|change| !is_code(change)).flat_map(new_data));
    let is_needed = |name: &str, in_tests: Mention| match code.names.get(name) {
        None | Some(Mention::Use) => false,
        Some(Mention::Declaration) => true,
        // The tests may have a variable of their own by that name.
        Some(_) => in_tests < Mention::Binding,
    };
    let mut names: BTreeSet<_> =
        tests.names.iter().filter(|(name, how)| is_needed(name, **how)).map(|it| it.0.clone()).collect();

    let added: Vec<_> = hidden.files.iter().flat_map(added_lines).collect();
    let imports = added.iter().filter(|line| words(line).any(|word| among("import from require use", word)));
    let imported: BTreeSet<_> = imports.flat_map(|line| words(line)).collect();
    for change in &reference.files {
        let brought: Vec<String> = if lists_dependencies(&change.name()) {
            added_lines(change).iter().flat_map(|line| words(line)).map(String::from).collect()
        } else if change.before.is_none() && is_source(&change.path) {
            words(&change.path.with_extension("").to_string_lossy()).map(String::from).collect()
        } else {
            Vec::new()
        };
        names.extend(brought.into_iter().filter(|word| imported.contains(&**word)));
        let file = change.path.file_name().filter(|_| change.before.is_none()).map(|it| it.to_string_lossy());
        names.extend(
            file.filter(|file| tests.strings.iter().any(|it| it.ends_with(&**file))).map(String::from),
        );
    }
    // As a mock names what it replaces, or `getattr` what it gets.
    let spelled = tests.strings.iter().filter(|it| is_compound(it) && !it.contains(' '));
    let is_declared = |word: &&str| code.names.get(*word) == Some(&Mention::Declaration);
    names.extend(spelled.flat_map(|it| it.split(['.', ':', '/'])).filter(is_declared).map(String::from));

    // As a key, a header or a variable is spelled.
    let is_name = |it: &&String| {
        it.len() > 2
            && it.starts_with(char::is_alphabetic)
            && it.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    names.extend(tests.strings.intersection(&code.strings).filter(is_name).cloned());

    let is_shared = |it: &&String| code.strings.iter().any(|string| string.contains(*it));
    let (options, mut texts): (Vec<_>, Vec<_>) =
        tests.strings.iter().filter(is_shared).partition(|it| it.starts_with("--"));
    texts.extend(code.strings.iter().filter(|it| tests.strings.iter().any(|string| string.contains(*it))));
    names.extend(options.into_iter().filter(|it| it.len() > 3 && !it.ends_with('-')).cloned());
    (names, texts.into_iter().filter(|it| it.len() >= 8 && it.trim().contains(' ')).cloned().collect())
}

fn is_code(change: &FileChange) -> bool {
    is_source(&change.path) || text(change.after.as_ref()).is_some_and(|it| it.starts_with("#!"))
}

/// What a snapshot or a file of expected output has gained: lines, and the keys and strings in them.
fn new_data(change: &FileChange) -> Vec<String> {
    let old = text(change.before.as_ref()).unwrap_or_default();
    let known: BTreeSet<_> = words(&old).chain(in_quotes(&old)).collect();
    let lines = added_lines(change);
    let pieces =
        lines.iter().flat_map(|line| in_quotes(line).chain(words(line).filter(|it| is_compound(it))));
    pieces.filter(|it| !known.contains(it)).map(String::from).chain(lines.iter().cloned()).collect()
}

fn in_quotes(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.len() > 1 && !word.starts_with(|c: char| c.is_ascii_digit()))
}

/// "max size" spells `max_size` and `maxSize`.
fn spells(prompt: &str, name: &str) -> bool {
    let parts = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|it| !it.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let (name, prompt) = (parts(name).concat(), parts(prompt));
    (0..prompt.len()).any(|start| {
        let mut rests = prompt[start..].iter().scan(&*name, |rest, word| {
            *rest = rest.strip_prefix(word.as_str())?;
            Some(*rest)
        });
        rests.any(str::is_empty)
    })
}

impl Vocabulary {
    /// What the patch's files hold, and did not before.
    fn new_in(patch: &Patch) -> Self {
        let (mut old, mut new) = (Self::default(), Self::default());
        for change in patch.files.iter().filter(|change| is_code(change)) {
            old.read(&change.name(), &text(change.before.as_ref()).unwrap_or_default());
            new.read(&change.name(), &text(change.after.as_ref()).unwrap_or_default());
        }
        new.names.retain(|name, _| !old.names.contains_key(name));
        new.strings.retain(|string| !old.strings.contains(string));
        new
    }

    fn read(&mut self, path: &str, text: &str) {
        let Some(source) = Source::new(path, text) else {
            // With no grammar, only a compound is sure to be no keyword or prose.
            let words = words(text).filter(|word| word.is_ascii() && is_compound(word));
            self.names.extend(words.map(|word| (word.into(), Mention::Member)));
            self.strings.extend(in_quotes(text).map(String::from));
            return;
        };
        let comments: Vec<_> = source.comments().map(|comment| comment.byte_range()).collect();
        let mut comments = comments.iter().peekable();
        // Python's grammar puts a string's escapes below its text.
        let is_leaf = |node: &Node| node.named_child_count() == 0 || node.kind() == "string_content";
        for node in nodes(source.root()).filter(is_leaf) {
            while comments.next_if(|comment| comment.end <= node.start_byte()).is_some() {}
            let (kind, word) = (node.kind(), &text[node.byte_range()]);
            if comments.peek().is_some_and(|comment| comment.contains(&node.start_byte())) {
                continue;
            }
            if kind.contains("identifier") || among("word variable_name", kind) {
                let (now, known) = (mention(node), self.names.entry(word.into()).or_insert(Mention::Use));
                *known = now.max(*known);
            } else if kind.contains("string") && !word.contains('\n') {
                self.strings.insert(word.into());
            }
        }
    }
}

/// The grammars name these things much alike.
fn mention(node: Node) -> Mention {
    let is = |node: Node, fields: &str| {
        let is_in = |parent: Node, field| {
            parent.children_by_field_name(field, &mut parent.walk()).any(|it| it == node)
        };
        node.parent().is_some_and(|parent| fields.split(' ').any(|field| is_in(parent, field)))
    };
    let is_assigned = |node: Node| {
        let assigns = |it: Node| !it.kind().contains("binary") && !it.kind().contains("operator");
        is(node, "left pattern") && node.parent().is_some_and(assigns)
    };
    let Some(parent) = node.parent() else { return Mention::Use };
    let kind = parent.kind();
    let binds = kind.contains("parameter") || kind.contains("pattern") || kind.contains("var");
    if node.kind().starts_with("shorthand_property") || is(node, "key") {
        Mention::Member
    } else if is(node, "property attribute") {
        let is_option = node.kind() == "property_identifier" && !is(parent, "function constructor");
        if is_option || is_assigned(parent) { Mention::Member } else { Mention::Use }
    } else if is(node, "type value") {
        Mention::Use
    } else if binds || is_assigned(node) || (kind == "expression_list" && is_assigned(parent)) {
        Mention::Binding
    } else if is(node, "name") && !among(USES, kind) {
        Mention::Declaration
    } else {
        Mention::Use
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::{Blob, Mode};

    fn patch(path: &str, is_new: bool, text: &str) -> Patch {
        let blob = |text: &str| Blob::from_bytes(Mode::File, text.into());
        let (before, after) = ((!is_new).then(|| blob("")), Some(blob(text)));
        Patch { files: vec![FileChange { path: path.into(), before, after, changed_at: None }] }
    }

    #[test]
    fn tests_need_what_the_reference_declares_and_not_what_both_merely_use() {
        let rows = [
            ("py", "def total(*, exact): n = math.floor(1)", "n = total(exact=math.floor(2))", "exact total"),
            ("py", "self.hits = os.SEEK_END", "assert a.hits == os.SEEK_END", "hits"),
            ("py", "r = {'in_cents': 1, 'own': '%d'}", "assert g['in_cents'] == f('%d', 'x')", "in_cents"),
            ("py", "add('--dry-run')  # see helper", "run('--dry-run', helper)", "--dry-run"),
            (
                "js",
                "exports.parse = (s) => opts.strict && s.at(0)",
                "const {parse} = r(); (s) => f({strict: s.at(1)})",
                "parse strict",
            ),
            (
                "go",
                "package a\nfunc Hex() { got := errors.Is(1) }",
                "package b\nfunc T() { got := errors.Is(Hex()) }",
                "Hex",
            ),
            (
                "rs",
                "enum E { Empty } fn f() { let n = Vec::new(); }",
                "fn t() { let n = Vec::new(); eq!(x::Empty) }",
                "Empty",
            ),
            (
                "java",
                "class A { int size() { return b.trim(); } }",
                "class T { void t() { c.size(d.trim()); } }",
                "size",
            ),
            ("py", "def helper(): pass", "patch('shop.helper', 'a helper.')", "helper"),
            ("py", "def dbl_amt(): pass", "getattr(shop, 'dbl_amt')", "dbl_amt"),
            ("py", "def row(): pass", "f(['first-row', 'a_row'])", ""),
            ("rb", "def max_size; end", "assert max_size; end", "max_size"),
        ];
        for (extension, code, test, expected) in rows {
            let [hidden, reference] = [test, code].map(|text| patch(&format!("a.{extension}"), false, text));
            assert_eq!(Vec::from_iter(needed(&hidden, &reference).0).join(" "), expected, "{code}");
        }
    }

    #[test]
    fn tests_need_a_new_module_a_new_package_and_a_new_message() {
        let hidden = patch("t.js", true, "require('./money'); require('sinon'); throws(f, 'no such coin')");
        assert_eq!(
            needed(&hidden, &patch("lib/money.js", true, "f('error: no such coin')")),
            (["money".into()].into(), ["no such coin".into()].into())
        );
        assert_eq!(
            needed(&hidden, &patch("package.json", false, "\"sinon\": \"1\"")).0,
            ["sinon".into()].into()
        );
        let script = patch("bin/pay", false, "#!/usr/bin/env node\nfail('no such coin: ' + name)");
        let hidden = patch("t.js", true, "open('data/rates.json'); prints('pay: no such coin: x')");
        assert_eq!(needed(&hidden, &script).1, ["no such coin: ".into()].into());
        assert_eq!(needed(&hidden, &patch("data/rates.json", true, "{}")).0, ["rates.json".into()].into());
    }

    #[test]
    fn tests_need_the_keys_and_sentences_of_their_data() {
        let code = patch("a.py", false, "r = {'vat': 1, 'cents_due': 2, 'own': 'Thank you for calling'}");
        let rows = [
            ("t.json", "{\"vat\": 1}", "vat", ""),
            ("t.yaml", "cents_due: 2\nown goal: 1", "cents_due", ""),
            ("t.snap", "> Thank you for calling", "", "Thank you for calling"),
        ];
        for (file, data, name, sentence) in rows {
            let (names, texts) = needed(&patch(file, false, data), &code);
            assert_eq!([names, texts].map(String::from_iter), [name, sentence], "{file}");
        }
    }

    #[test]
    fn a_word_in_prose_gives_no_name() {
        let tree = tempfile::tempdir().unwrap();
        let rows = [
            ("LICENSE.txt", "to use, merge, publish", false),
            ("guide.md", "They merge.", false),
            ("a.py", "# merge them\nf('cannot merge these')", false),
            ("api.md", "Give it `merge`.", true),
            ("b.py", "carts.merge(other)", true),
            ("c.js", "run('merge')", true),
            ("d.md", "You can merge them. Call `emerge()`.", false),
            ("LICENSE-APACHE", "For this definition, \"merge\" means any form", false),
            ("routes.yaml", "merge: true", true),
        ];
        for (file, text, gives) in rows {
            std::fs::write(tree.path().join(file), text).unwrap();
            assert_eq!(has_outside_prose(tree.path(), Path::new(file), "merge"), gives, "{file}");
        }
    }

    #[test]
    fn a_prompt_may_spell_a_name_in_words() {
        assert!(spells("Add a max size.", "maxSize") && spells("Add `Cache.max_size()`", "MAX_SIZE"));
        assert!(!spells("Address the size", "add") && !spells("max cache size", "max_size"));
    }
}
