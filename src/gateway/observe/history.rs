//! Whether an agent's opening request already holds a conversation.

use super::passage::Passage;
use crate::gateway::conversation::{Message, Part, Speaker};

/// Some agents open with a staged exchange. aider ends its worked examples with this.
const END_OF_EXAMPLES: &str = "I switched to a new code base.";
/// How the model is made to acknowledge the files and context that such an agent hands it.
const STAGED_REPLIES: &[&str] =
    &["Ok, I won't", "Ok, I will", "Ok, any changes", "Got it. Thanks for the context"];

/// The evidence, if the model has a turn before the task that it did not say in this round.
pub fn find(messages: &[Message], task: &Passage, replies: &[String]) -> Option<String> {
    // What follows the task is the agent's own priming, such as the first words of the answer.
    let is_task = |message: &Message| message.role == Speaker::User && task.is_in(&message.text());
    let end = messages.iter().rposition(is_task);
    let end = end.or_else(|| messages.iter().rposition(|message| message.role != Speaker::Assistant))?;
    let examples = messages[..end].iter().rposition(|message| message.text().starts_with(END_OF_EXAMPLES));
    let before = messages.get(examples.map_or(0, |last| last + 2)..end)?;
    let is_foreign = |message: &&Message| {
        let text = message.text();
        let text = text.trim();
        let calls_tools = message.parts.iter().any(|part| matches!(part, Part::ToolCall { .. }));
        let is_staged =
            text.is_empty() || text == "Ok." || STAGED_REPLIES.iter().any(|start| text.starts_with(start));
        message.role == Speaker::Assistant
            && (calls_tools || !is_staged && !replies.iter().any(|reply| reply.contains(text)))
    };
    let turns = before.iter().filter(is_foreign).count();
    let opening = before.iter().find(|message| message.role == Speaker::User).or(before.last())?.text();
    let plural = if turns == 1 { "" } else { "s" };
    (turns > 0).then(|| {
        format!("{turns} earlier turn{plural} of the model, in a conversation that began: {opening}")
    })
}
