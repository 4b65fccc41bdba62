//! Pushes verified work, confirms that it arrived, and notifies.

mod apply;
mod commit;
mod images;
mod large_files;
mod notice;
mod notify;
mod pages;
mod push;
mod source;
mod then;
mod web;

pub use apply::apply;
pub use notify::Notifier;
pub use pages::confirm_pages;
pub use push::{Pushed, check, push};
pub use then::Then;

/// `text` on one line of at most `limit` characters.
fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    if line.chars().count() <= limit { line } else { line.chars().take(limit - 1).chain(['…']).collect() }
}
