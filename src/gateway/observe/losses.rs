//! What the model was not given: the whole of its prompt, or its tools.

use crate::facts::PromptCut;
use crate::gateway::conversation::{Failure, Part, Request, Tokens};

/// Text takes about four. No tokenizer gets this many from anything but padding.
const MOST_BYTES_PER_TOKEN: u64 = 8;
/// No context window is smaller, so a lower count is no sign of one.
const SMALLEST_WINDOW: u64 = 1500;

#[derive(Default)]
pub struct Losses {
    pub prompt_cut: Option<PromptCut>,
    /// What the provider said of the tools that the agent then did without.
    pub tools_lost: Option<String>,
    refusal_of_tools: Option<String>,
}

/// Providers may leave earlier reasoning out of the count.
pub fn prompt_size(request: &Request) -> usize {
    let parts = request.messages.iter().flat_map(|message| &message.parts);
    let said = parts.filter(|part| !matches!(part, Part::Reasoning { .. })).map(Part::body);
    said.chain(request.tools.iter().map(|tool| tool.description.as_str())).map(str::len).sum()
}

impl Losses {
    pub fn answered(&mut self, has_tools: bool, prompt: usize, tokens: Tokens) {
        let (bytes, tokens) =
            (prompt as u64, tokens.input.unwrap_or(0).saturating_add(tokens.cached.unwrap_or(0)));
        if tokens >= SMALLEST_WINDOW && bytes / MOST_BYTES_PER_TOKEN > tokens {
            self.prompt_cut.get_or_insert(PromptCut { bytes, tokens });
        }
        let refusal = self.refusal_of_tools.take();
        self.tools_lost = refusal.or(self.tools_lost.take()).filter(|_| !has_tools);
    }

    pub fn failed(&mut self, has_tools: bool, failure: &Failure) {
        let said = failure.message.to_lowercase();
        let names_tools = said.contains("tool") || said.contains("function");
        if has_tools && names_tools {
            self.refusal_of_tools = Some(failure.message.clone());
        }
    }
}
