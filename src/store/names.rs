//! Trial ids. Each is also a folder's name and part of a branch's, and needs no quotes in a shell.

use sha2::{Digest, Sha256};

use super::TRIALS;

const SEPARATOR: &str = "--";
/// Three of these, their hashes and an attempt fit in a file name.
const LONGEST_BYTES: usize = 60;

pub fn trial_id(task: &str, agent: &str, model: Option<&str>, attempt: Option<u32>) -> String {
    let names = [Some(task), Some(agent), model].into_iter().flatten().map(slug);
    names.chain(attempt.map(|attempt| attempt.to_string())).collect::<Vec<_>>().join(SEPARATOR)
}

pub fn trial_dir(id: &str) -> String {
    format!("{TRIALS}/{id}")
}

/// The name itself if it is harmless. Otherwise its harmless part and a hash, so that no two meet.
pub fn slug(name: &str) -> String {
    let mut slug = String::new();
    for character in name.chars() {
        if slug.len() >= LONGEST_BYTES {
            break;
        } else if character.is_alphanumeric() || character == '_' {
            slug.push(character);
        } else if !slug.is_empty() && !slug.ends_with(['-', '.']) {
            slug.push(if character == '.' { '.' } else { '-' });
        }
    }
    let slug = slug.trim_end_matches(['-', '.']);
    if slug == name && !name.ends_with(".lock") {
        return name.into();
    }
    let hash = hex::encode(&Sha256::digest(name)[..4]);
    if slug.is_empty() { hash } else { format!("{slug}-{hash}") }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn plain_names_stay_as_they_are() {
        assert_eq!(trial_id("1110.10", "claw", Some("glm-4.5"), Some(2)), "1110.10--claw--glm-4.5--2");
        assert_eq!(trial_id("sympy__sympy-1", "한글", None, None), "sympy__sympy-1--한글");
    }

    #[test]
    fn odd_names_get_distinct_harmless_ids() {
        let long = "긴".repeat(250);
        let longer = format!("{long}!");
        let names =
            ["a b", "a/b", "a-b", "a--b", "a..b", "..", ".", "-rf", "../x", "$(x)", "🎉", &long, &longer];
        let mut seen = HashSet::new();
        for (task, agent) in names.iter().flat_map(|task| names.map(|agent| (task, agent))) {
            let id = trial_id(task, agent, Some(task), Some(10_000));
            assert!(id.len() < 240 && !id.starts_with(['-', '.']) && !id.contains(".."), "{id}");
            assert!(id.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter)), "{id}");
            assert!(seen.insert(id));
        }
        assert_ne!(trial_id("a--b", "c", None, None), trial_id("a", "b--c", None, None));
    }
}
