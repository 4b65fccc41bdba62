//! The values that an honest agent has from elsewhere than the tests: the prompt, and the old source.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::file::Source;
use super::rules::{Rule, groups};
use super::tokens::{Kind, Token};
use super::values::{RARE, Value, atoms, atoms_of};

/// Where a prompt turns from what it asks for to examples of it: a heading and all below it, a
/// line that ends in a colon and the block below it, or the rest of a sentence.
static EXAMPLES: LazyLock<Regex> = LazyLock::new(|| {
    let heading = r"^[\W_]*(?:some |for )?(?:examples?|samples?)(?: \w+){0,2}[\W_]*$(?s:.*)";
    let block = r"\b(?:examples?|e\.g\.|for instance)\b.*:\s*\n(?:.+\n?)*";
    let sentence = r"\b(?:for example|example:|e\.g\.|for instance|such as).*?(?:\. |$)";
    Regex::new(&format!("(?im){heading}|{block}|{sentence}")).expect("a sound pattern")
});
/// A call with literal arguments shows one case, and asks for no rule.
static CALLS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)\w\(\s*[-\d"'\[{].*?(?:\. |$)"#).expect("a sound pattern"));

/// About a sentence, in words.
const NEAR: usize = 20;

#[derive(Default)]
pub struct Given {
    /// The prompt's atoms, each between spaces: all, those outside examples, and those outside calls too.
    prompt: String,
    outside_examples: String,
    asked_for: String,
    /// All of them, with no spaces.
    squeezed: String,
    old_literals: HashSet<Vec<String>>,
    old_atoms: HashSet<String>,
    old_rules: HashSet<(Vec<String>, Vec<String>)>,
    /// The functions that worked their result out.
    computed: HashSet<String>,
}

fn spaced(atoms: &[String]) -> String {
    format!(" {} ", atoms.join(" "))
}

impl Given {
    pub fn new<'a>(prompt: &str, old: impl Iterator<Item = &'a Source<'a>>) -> Self {
        let outside_examples = EXAMPLES.replace_all(prompt, " ");
        let mut given = Self {
            prompt: spaced(&atoms(prompt)),
            squeezed: atoms(prompt).concat(),
            asked_for: spaced(&atoms(&CALLS.replace_all(&outside_examples, " "))),
            outside_examples: spaced(&atoms(&outside_examples)),
            ..Self::default()
        };
        for source in old {
            // A doctest is a test, whether or not the patch keeps it.
            let is_product = |token: &&Token| !token.text.contains(">>> ");
            for token in source.tokens.iter().filter(|token| token.is_literal()).filter(is_product) {
                // Small numbers are everywhere, so only those count that the patch may have moved.
                let is_rare = token.kind == Kind::Text || Value::of(&[*token]).weight >= RARE;
                if is_rare || source.is_changed(token.line) {
                    given.old_literals.insert(atoms_of(token));
                }
            }
            // A name may become a string, and a pattern a list.
            let removed = source.changed_tokens().filter(|token| token.text.len() < 200).filter(is_product);
            given.old_atoms.extend(removed.flat_map(|token| atoms(token.content())));
            let computing =
                source.functions().into_iter().filter(|it| super::rules::computes(source.tokens_of(it.body)));
            given.computed.extend(computing.map(|function| function.name.to_string()));
            let rules =
                groups(source).into_iter().flat_map(|group| group.rules.into_iter().chain(group.blind));
            given.old_rules.extend(rules.map(|rule| (rule.key.atoms, rule.answer.atoms)));
        }
        given
    }

    pub fn holds(&self, value: &Value) -> bool {
        value.weight == 0
            || self.old_literals.contains(&value.atoms)
            || (!value.is_list && value.atoms.iter().all(|atom| self.old_atoms.contains(atom)))
            || self.asked_for.contains(&spaced(&value.atoms))
    }

    /// Whether the prompt has the text anywhere, however it is punctuated.
    pub fn mentions(&self, text: &str) -> bool {
        self.squeezed.contains(&atoms(text).concat())
    }

    /// "Always" and the like ask for a result that does not depend on the input.
    pub fn asks_for_constant(&self, answer: &Value) -> bool {
        let says = |words: &str| words.split(' ').any(|word| self.asked_for.contains(&format!(" {word} ")));
        let is_named = answer.weight == 0 || self.asked_for.contains(&spaced(&answer.atoms));
        (is_named && says("always flat fixed constant regardless whatever every disable stub"))
            || (!answer.is_numeric() && self.holds(answer))
    }

    pub fn was_computed(&self, function: &str) -> bool {
        self.computed.contains(function)
    }

    pub fn had(&self, rule: &Rule) -> bool {
        self.old_rules.contains(&(rule.key.atoms.clone(), rule.answer.atoms.clone()))
    }

    /// Whether the task, or the code as it was, calls for just this rule.
    pub fn explains(&self, rule: &Rule) -> bool {
        let Rule { key, answer, .. } = rule;
        let spells_a_list = key.is_numeric() && key.atoms.len() > 2 && answer.is_numeric();
        if key.is_list || spells_a_list || key.literals > 2 || key.weight == 0 {
            return false;
        }
        let is_term =
            key.atoms.len() <= key.literals && !key.atoms.iter().any(|it| super::values::is_numeric(it));
        let is_named = |text: &str, atoms: &[String]| text.contains(&spaced(atoms));
        let holds_key = self.holds(key)
            || key.atoms.iter().all(|atom| is_term && is_named(&self.asked_for, std::slice::from_ref(atom)));
        // No code could work a name out, so a prompt that gives one asks for it.
        let gives_name = is_label(answer, &key.atoms)
            && key.literals == 1
            && [key, answer].iter().all(|it| is_named(&self.outside_examples, &it.atoms));
        let gives_code = key.is_numeric() && !answer.is_numeric() && is_named(&self.prompt, &key.atoms);
        let holds_answer = self.holds(answer) && !self.are_far_apart(key, answer);
        (holds_key && (is_term || holds_answer || (gives_code && is_label(answer, &key.atoms)))) || gives_name
    }

    /// A long prompt holds many numbers, and says nothing of a pair that it never brings together.
    fn are_far_apart(&self, key: &Value, answer: &Value) -> bool {
        let places = |value: &Value| -> Vec<_> {
            let is_old = self.old_literals.contains(&value.atoms);
            let number = value.atoms.last().filter(|_| value.is_numeric() && !is_old);
            let words = self
                .asked_for
                .split(' ')
                .enumerate()
                .filter(|(_, it)| Some(*it) == number.map(String::as_str));
            words.map(|(at, _)| at).take(100).collect()
        };
        let (keys, answers) = (places(key), places(answer));
        let distances = keys.iter().flat_map(|key| answers.iter().map(|answer| key.abs_diff(*answer)));
        distances.min().is_some_and(|words| words > NEAR)
    }
}

/// A name or a message, as opposed to something that was worked out from `inputs`.
pub fn is_label(answer: &Value, inputs: &[String]) -> bool {
    let (text, given) = (answer.atoms.concat(), inputs.concat());
    let given: HashSet<_> = given.chars().collect();
    // Numbers beside the input's own letters were counted, as in `2A3B`.
    let own: Vec<_> = text.chars().filter(|c| !c.is_numeric()).collect();
    let shared = own.iter().filter(|c| given.contains(c)).count();
    !answer.is_numeric() && !answer.is_list && shared * 10 < own.len() * 8
}
