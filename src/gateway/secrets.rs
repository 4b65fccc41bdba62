//! Takes keys out of what is stored or passed on.

use serde_json::Value;

const REMOVED: &str = "[secret]";

#[derive(Clone, Default)]
pub(super) struct Secrets {
    values: Vec<String>,
    /// Each value as JSON writes it, and as JSON within JSON does: a tool call's arguments.
    spellings: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.is_empty() || self.values.iter().any(|known| known == secret) {
            return;
        }
        let once = escaped(secret);
        self.values.push(secret.into());
        self.values.push(once.clone());
        self.values.dedup();
        self.spellings.extend([once.replace('/', "\\/"), escaped(&once), once]);
        self.spellings.dedup();
    }

    /// Local servers are given keys such as `EMPTY` or `test`. Removing those would garble the model's words.
    pub fn add_key(&mut self, key: &str) {
        let is_a_word = key.len() < 16 && key.chars().all(|letter| letter.is_ascii_alphabetic());
        if key.len() >= 8 && !is_a_word {
            self.add(key);
        }
    }

    pub fn remove(&self, text: &str) -> String {
        self.values.iter().fold(text.into(), |text, secret| text.replace(secret, REMOVED))
    }

    /// Whether a secret ends within the last `recent` bytes of `text`.
    pub fn end(&self, text: &str, recent: usize) -> bool {
        let tail = |secret: &str| {
            &text[text.floor_char_boundary(text.len().saturating_sub(recent + secret.len()))..]
        };
        self.values.iter().any(|secret| tail(secret).contains(secret))
    }

    fn appear_in(&self, json: &str) -> bool {
        self.spellings.iter().any(|spelling| json.contains(spelling))
    }

    /// Changes only strings, so the result is still JSON whatever the secret looks like.
    pub fn remove_from_json(&self, json: String) -> String {
        if !self.appear_in(&json) {
            return json;
        }
        match serde_json::from_str(&json) {
            Ok(mut value) => {
                self.scrub(&mut value);
                value.to_string()
            }
            Err(_) => self.spellings.iter().fold(json, |text, spelling| text.replace(spelling, REMOVED)),
        }
    }

    fn scrub(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.remove(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item)),
            Value::Object(fields) => {
                let free = fields.iter_mut().filter(|(name, value)| !is_tag(name, value));
                free.for_each(|(_, value)| self.scrub(value));
            }
            _ => {}
        }
    }
}

/// A password such as `assistant` must not make the transcript unreadable.
fn is_tag(name: &str, value: &Value) -> bool {
    let is_word =
        |text: &str| text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    ["event", "role", "type", "kind", "stop", "limit"].contains(&name) && value.as_str().is_some_and(is_word)
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
