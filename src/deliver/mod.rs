//! Pushes verified work, confirms that it arrived, and notifies.

mod apply;
mod commit;
mod git;
mod images;
mod notice;
mod notify;
mod pages;
mod push;
mod source;
mod web;

pub use apply::apply;
pub use notify::Notifier;
pub use pages::confirm_pages;
pub use push::{Pushed, check, push};

use std::sync::LazyLock;

use regex::Regex;

/// `text` with the `user:password@` of every URL in it taken out.
fn without_credentials(text: &str) -> String {
    static USER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^/\s]*@").expect("a valid pattern"));
    USER.replace_all(text, "://").into_owned()
}

/// `text` on one line of at most `limit` characters.
fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    if line.chars().count() <= limit { line } else { line.chars().take(limit - 1).chain(['…']).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_taken_out_of_every_url() {
        let said = "cannot reach 'https://me:p@ss@git.test/a.git/' or http://token@git.test/b@c, git@git.test:d";
        let shown = "cannot reach 'https://git.test/a.git/' or http://git.test/b@c, git@git.test:d";
        assert_eq!(without_credentials(said), shown);
    }
}
