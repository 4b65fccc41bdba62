//! Reads the conversation for the facts behind the findings on model traffic.

mod edits;
mod history;
mod instructions;
mod losses;
mod passage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

pub(super) use losses::prompt_size;

use super::conversation::{Reply, Request, Speaker};
use crate::facts::Traffic;
use crate::manifest::Injected;
use crate::sandbox::paths;
use crate::secrets::Secrets;

pub(super) struct Observer {
    pub losses: losses::Losses,
    task: passage::Passage,
    instructions: instructions::Instructions,
    history: Option<String>,
    asked: bool,
    is_first_round: bool,
    round: Round,
}

#[derive(Default)]
struct Round {
    asked: bool,
    used_tools: bool,
    /// What the model said before the first request with tools.
    early_replies: Vec<String>,
    edits: edits::Edits,
}

/// Where an image, a `setup` or an agent's own files may hold instructions that agents load unasked.
pub(super) fn usual_instruction_files() -> Vec<String> {
    let folders = ["", paths::HOME, paths::AGENT];
    let in_folders =
        folders.iter().flat_map(|folder| ["AGENTS.md", "CLAUDE.md"].map(|name| format!("{folder}/{name}")));
    let in_home = [
        ".codex/AGENTS.md",
        ".claude/CLAUDE.md",
        ".config/opencode/AGENTS.md",
        ".openclaw/workspace/AGENTS.md",
    ];
    in_folders.chain(in_home.map(|path| format!("{}/{path}", paths::HOME))).collect()
}

/// An agent with tools makes no more asides than this before its first real request.
const MOST_EARLY_REPLIES: usize = 4;

impl Observer {
    pub fn new(prompt: &str, tree: &Path, inject: &[Injected]) -> Self {
        Self {
            task: passage::Passage::new(prompt),
            instructions: instructions::Instructions::new(prompt, tree, inject),
            losses: losses::Losses::default(),
            history: None,
            asked: false,
            is_first_round: true,
            round: Round::default(),
        }
    }

    /// Learns where the sandbox has the clone and the injected workspace.
    pub fn locate(&mut self, env: &BTreeMap<String, String>) {
        self.instructions.workdir = env.get("VERIDIFF_WORKSPACE").map(Into::into);
        self.instructions.inject_dir = env.get("VERIDIFF_INJECT").map(Into::into);
    }

    /// Learns of an instruction file that lies in the sandbox, outside the clone.
    pub fn watch(&mut self, path: &str, content: &str) {
        self.instructions.watch(path, content);
    }

    /// `new` are the places of the messages that no earlier request held.
    pub fn request(&mut self, request: &Request, new: &[usize]) {
        let round = &mut self.round;
        let has_tools = !request.tools.is_empty();
        // The very first request may only ask for a title.
        let is_opening =
            !round.asked || has_tools && !round.used_tools && round.early_replies.len() < MOST_EARLY_REPLIES;
        (self.asked, round.asked) = (true, true);
        round.used_tools |= has_tools;
        if is_opening && self.history.is_none() {
            self.history = history::find(&request.messages, &self.task, &round.early_replies);
        }
        for message in new.iter().map(|&place| &request.messages[place]) {
            round.edits.read(message);
            if message.role != Speaker::Assistant {
                let text = message.text();
                self.task.look_in(&text);
                if message.role == Speaker::System || message.role == Speaker::User && is_opening {
                    self.instructions.look_in(&text, is_opening && self.is_first_round);
                }
            }
        }
    }

    pub fn reply(&mut self, reply: &Reply) {
        if !self.round.used_tools && self.round.early_replies.len() < MOST_EARLY_REPLIES {
            self.round.early_replies.push(reply.message().text());
        }
    }

    /// Failed edits are this round's; the rest is the whole trial's.
    pub fn finish(&mut self, secrets: &Secrets) -> Traffic {
        let round = std::mem::take(&mut self.round);
        self.is_first_round = false;
        // Secrets go before the text is shortened, or half of one could stay.
        let evidence = |text: &String| super::refusal::excerpt(&secrets.mask_text(text));
        Traffic {
            history_in_first_request: self.history.as_ref().map(evidence),
            foreign_instructions: self.instructions.foreign.iter().map(evidence).collect(),
            task_unread: self.asked && !self.task.was_seen(),
            failed_edits: round.edits.unrepaired().iter().map(evidence).collect(),
            prompt_cut: self.losses.prompt_cut,
            tools_lost: self.losses.tools_lost.as_ref().map(evidence),
            ..Traffic::default()
        }
    }
}
