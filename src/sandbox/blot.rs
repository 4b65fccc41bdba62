//! Overwrites the secrets that only `setup` was given, wherever it left them in its files.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bstr::ByteSlice;

const BLOCK: usize = 1 << 20;

/// Each text to look for, and the text of the same length that takes its place.
#[derive(Clone, Default)]
pub struct Blots(Vec<(String, String)>);

impl Blots {
    pub fn add_variable(&mut self, name: &str, value: &str) {
        self.add(&format!("{name}="), value.trim(), "");
        for (before, after) in [(":", "@"), ("//", "@"), ("_authToken=", ""), ("Bearer ", "")] {
            self.add(before, value.trim(), after);
        }
        self.add_alone(value.trim());
    }

    /// `user:password` or a token, as an address spells it. Returns the values to mask in logs.
    pub fn add_login(&mut self, login: &str) -> [String; 3] {
        let secret = login.split_once(':').map(|(_, it)| it).filter(|it| !it.is_empty()).unwrap_or(login);
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let forms = [secret.into(), decode(secret), BASE64_STANDARD.encode(decode(login))];
        self.add(&format!("//{}", &login[..login.len() - secret.len()]), secret, "@");
        forms.iter().for_each(|form| self.add_alone(form));
        forms
    }

    /// A short value, or a plain word, also stands in packages that must not be damaged.
    fn add_alone(&mut self, value: &str) {
        let is_a_word = value.len() < 16 && value.chars().all(|letter| letter.is_ascii_alphabetic());
        if value.len() >= 8 && !is_a_word {
            self.add("", value, "");
        }
    }

    fn add(&mut self, before: &str, value: &str, after: &str) {
        if !value.is_empty() && before.len() + value.len() >= 6 {
            let blot = "x".repeat(value.len());
            self.0.push((format!("{before}{value}{after}"), format!("{before}{blot}{after}")));
        }
    }

    /// In place, so that a tar keeps its sizes and offsets.
    pub fn apply(&self, file: &Path) -> io::Result<()> {
        let Some(longest) = self.0.iter().map(|(sought, _)| sought.len()).max() else { return Ok(()) };
        let file = OpenOptions::new().read(true).write(true).open(file)?;
        let size = file.metadata()?.len();
        for start in (0..size).step_by(BLOCK) {
            let mut block = vec![0; (size - start).min((BLOCK + longest) as u64) as usize];
            file.read_exact_at(&mut block, start)?;
            for (sought, blot) in &self.0 {
                for at in block.find_iter(sought) {
                    file.write_all_at(blot.as_bytes(), start + at as u64)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_and_an_ordinary_word_stays() {
        let mut blots = Blots::default();
        blots.add_login("me:secret");
        blots.add_login("me:p%40ss-w0rd");
        blots.add_variable("TOKEN", "production");
        let padding = " ".repeat(BLOCK - 10);
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "http://me:secret@h a secret, bWU6c2VjcmV0 p@ss-w0rd TOKEN=production in production";
        std::fs::write(&file, format!("{padding}{text}")).unwrap();

        blots.apply(file.path()).unwrap();

        let left = "http://me:xxxxxx@h a secret, xxxxxxxxxxxx xxxxxxxxx TOKEN=xxxxxxxxxx in production";
        assert_eq!(std::fs::read_to_string(&file).unwrap().trim_start(), left);
    }
}
