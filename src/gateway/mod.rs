//! The model proxy: keys, metering, budgets and recording.

mod conversation;
mod secrets;
mod transcript;

pub use conversation::{Message, Part, Speaker, Tokens};
pub use transcript::{Turn, read_transcript};
