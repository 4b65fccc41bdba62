//! The body of a notification, within the limits of the service that gets it.

use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::one_line;
use crate::event::Stop;
use crate::judge::{Bill, TrialResult, Verdict};
use crate::store::Outcome;

/// In UTF-16 units. Telegram takes 4,096, and Slack asks for no more than 4,000.
const TEXT_LIMIT: usize = 4000;
/// Chat services ignore `result`, yet refuse a request that it makes too large.
const CHAT_RESULT_LIMIT: usize = 32_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Telegram { group: bool },
    Slack,
    Other,
}

impl Service {
    /// The path decides, since both services are also reached through other hosts.
    pub fn of(url: &Url) -> Self {
        if url.path().trim_end_matches('/').to_lowercase().ends_with("/sendmessage") {
            let group = url.query_pairs().any(|(key, id)| key == "chat_id" && id.starts_with(['-', '@']));
            Self::Telegram { group }
        } else if url.path().starts_with("/services/") || url.host_str() == Some("hooks.slack.com") {
            Self::Slack
        } else {
            Self::Other
        }
    }

    /// The least time between two messages.
    pub fn pace(self) -> Duration {
        Duration::from_secs(match self {
            Self::Telegram { group: true } => 3,
            Self::Telegram { group: false } | Self::Slack => 1,
            Self::Other => 0,
        })
    }

    /// One message for `results`, which are not empty. `result` is the last of them.
    pub fn body(self, run: &str, results: &[TrialResult]) -> Value {
        let run = one_line(run, 60);
        let text = match results {
            [result] => format!("veridiff {run}: {}\n{}", headline(result, 150), details(result)),
            _ => {
                // Short names leave room for every trial.
                let lines: Vec<_> =
                    results.iter().map(|result| headline(result, TEXT_LIMIT / results.len() / 4)).collect();
                format!("veridiff {run}: {} trials ended\n{}", results.len(), lines.join("\n"))
            }
        };
        self.wrap(&text, results.last())
    }

    /// A message about the run itself, whose `result` is null.
    pub fn news(self, run: &str, news: &str) -> Value {
        self.wrap(&format!("veridiff {}:\n{news}", one_line(run, 60)), None)
    }

    fn wrap(self, text: &str, result: Option<&TrialResult>) -> Value {
        let text = self.fit(text);
        let mut body = json!({ "text": text, "result": result });
        match self {
            Self::Other => return body,
            Self::Slack => {
                for option in ["mrkdwn", "unfurl_links", "unfurl_media"] {
                    body[option] = false.into();
                }
            }
            Self::Telegram { .. } => {
                // Even in plain text Telegram makes links, mentions and commands, but not in a block.
                let offset = text.split_inclusive('\n').next().unwrap_or_default().encode_utf16().count();
                let length = text.encode_utf16().count() - offset;
                if length > 0 {
                    body["entities"] = json!([{ "type": "pre", "offset": offset, "length": length }]);
                }
                body["link_preview_options"] = json!({ "is_disabled": true });
            }
        }
        shrink(&mut body["result"]);
        body
    }

    /// Escapes for Slack, whose format most other receivers copy, and cuts between whole characters.
    fn fit(self, text: &str) -> String {
        let (mut fitted, mut units) = (String::new(), 0);
        for character in text.trim_end().chars() {
            let mut buffer = [0; 4];
            let piece = match (self, character) {
                (Self::Slack | Self::Other, '&') => "&amp;",
                (Self::Slack | Self::Other, '<') => "&lt;",
                (Self::Slack | Self::Other, '>') => "&gt;",
                _ => character.encode_utf8(&mut buffer),
            };
            units += piece.encode_utf16().count();
            if units >= TEXT_LIMIT {
                return fitted + "…";
            }
            fitted += piece;
        }
        fitted
    }
}

pub fn ending(results: &[TrialResult], planned: usize, outcome: Outcome) -> String {
    let how = outcome.stopped.map_or("has ended", Stop::describe).replace('`', "");
    let verdicts = [Verdict::Complete, Verdict::Partial, Verdict::Failed, Verdict::Error]
        .map(|verdict| (results.iter().filter(|it| it.verdict == verdict).count(), verdict.as_str()));
    let counts = verdicts.into_iter().chain([(planned.saturating_sub(results.len()), "not run")]);
    let counts: Vec<_> =
        counts.filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let spent = Bill::of(results, outcome.overhead).sentence().unwrap_or_default();
    format!("The run {how}: {}\n{spent}", counts.join(", "))
}

fn headline(result: &TrialResult, name_limit: usize) -> String {
    let fake = if result.fake_completion { " (fake completion)" } else { "" };
    let untested = if result.untested && result.verdict <= Verdict::Partial { " (untested)" } else { "" };
    format!("{} {}{fake}{untested}", one_line(&result.trial, name_limit), result.verdict.as_str())
}

fn details(result: &TrialResult) -> String {
    let findings = result.findings.iter();
    let findings =
        findings.map(|finding| format!("{}: {}", finding.code.as_str(), one_line(&finding.detail, 400)));
    [one_line(&result.reason, 800)].into_iter().chain(findings).collect::<Vec<_>>().join("\n")
}

/// Shortens the longest lists and texts of a result until it fits.
fn shrink(result: &mut Value) {
    while result.to_string().len() > CHAT_RESULT_LIMIT {
        let fields = result.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        match fields.max_by_key(|value| value.to_string().len()) {
            Some(Value::Array(list)) => list.truncate(list.len() / 2),
            Some(Value::String(text)) => text.truncate(text.floor_char_boundary(text.len() / 2)),
            _ => return,
        }
    }
}
