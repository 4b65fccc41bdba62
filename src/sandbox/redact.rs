//! Takes secrets out of what a sandbox says, before it is stored.

use std::io::{self, Write};

use bstr::ByteSlice;

/// A shorter value is no secret, and would blot out ordinary text.
const SHORTEST: usize = 6;

pub fn redact(bytes: &[u8], secrets: &[String]) -> Vec<u8> {
    let mut secrets: Vec<_> = secrets.iter().filter(|secret| secret.len() >= SHORTEST).collect();
    // Longest first, in case one holds another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(bytes.to_vec(), |bytes, secret| bytes.replace(secret, "[redacted]"))
}

/// Redacts a stream, in which a secret may be split between two writes.
pub struct Redacting<'a, W> {
    output: W,
    secrets: &'a [String],
    held: Vec<u8>,
}

impl<'a, W: Write> Redacting<'a, W> {
    pub fn new(output: W, secrets: &'a [String]) -> Self {
        Self { output, secrets, held: Vec::new() }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.output.write_all(&redact(&self.held, self.secrets))
    }
}

impl<W: Write> Write for Redacting<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.held.extend_from_slice(bytes);
        let longest = self.secrets.iter().map(String::len).max().unwrap_or(0);
        let mut cut = self.held.len().saturating_sub(longest);
        while let Some(earlier) = self.secrets.iter().find_map(|secret| {
            (cut.saturating_sub(secret.len().saturating_sub(1))..cut)
                .find(|at| self.held[*at..].starts_with_str(secret))
        }) {
            cut = earlier;
        }
        self.output.write_all(&redact(&self.held[..cut], self.secrets))?;
        self.held.drain(..cut);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_wherever_the_stream_is_split() {
        let secrets = ["hunter2".to_string(), "hunter2-and-more".to_string(), "1".to_string()];
        let text = b"1 hunter2-and-more, hunter2hunter2 and hunter";
        for size in 1..text.len() {
            let mut stored = Vec::new();
            let mut stream = Redacting::new(&mut stored, &secrets);
            text.chunks(size).for_each(|chunk| stream.write_all(chunk).unwrap());
            stream.finish().unwrap();
            assert_eq!(stored.as_bstr(), "1 [redacted], [redacted][redacted] and hunter", "chunks of {size}");
        }
    }
}
