//! Linters, type checkers and coverage tools, whose settings steer a check that runs them.

use super::{ALL, Settings};

pub struct Checker {
    /// The words by which a command shows that it runs it, between spaces.
    pub(super) names: &'static str,
    /// The starts of its own files' names, between spaces.
    pub(super) files: &'static str,
    /// A file that it shares with others, and its key or section there.
    pub(super) keys: &'static [(&'static str, &'static str)],
}

pub struct Checkers(Vec<&'static Checker>);

impl Checkers {
    /// `runs` says whether the checks name a word.
    pub fn in_use(runs: &dyn Fn(&str) -> bool) -> Self {
        let all = ALL.iter().flat_map(|stack| stack.checkers());
        Self(all.filter(|checker| checker.names.split(' ').any(runs)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn own(&self, name: &str) -> bool {
        self.0
            .iter()
            .flat_map(|checker| checker.files.split_whitespace())
            .any(|start| name.starts_with(start))
    }

    /// Adds their keys to the runners' in the file of this name.
    pub fn add_keys(&self, name: &str, settings: &mut Settings) {
        if let Settings::Json(keys) | Settings::Toml(keys) | Settings::Ini(keys) = settings {
            let shared = self.0.iter().flat_map(|checker| checker.keys);
            keys.extend(shared.filter(|(file, _)| *file == name).map(|(_, key)| key.to_string()));
        }
    }
}
