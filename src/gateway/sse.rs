//! Server-sent events, read from chunks that may end anywhere.

use std::fmt;

use bytes::BytesMut;

/// An event; without `data`, a keep-alive.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Frame {
    pub name: Option<String>,
    pub data: Option<String>,
}

impl Frame {
    pub fn data(data: &str) -> Self {
        Self { name: None, data: Some(data.into()) }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(data) = &self.data else { return out.write_str(": keep-alive\n\n") };
        self.name.iter().try_for_each(|name| writeln!(out, "event: {name}"))?;
        data.split('\n').try_for_each(|line| writeln!(out, "data: {line}"))?;
        writeln!(out)
    }
}

#[derive(Default)]
pub(super) struct FrameReader {
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    frame: Frame,
}

impl FrameReader {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Bytes held for an event that has not ended yet.
    pub fn pending(&self) -> usize {
        self.buffer.len() + self.frame.data.as_ref().map_or(0, String::len)
    }

    pub fn next_frame(&mut self) -> Option<Frame> {
        while let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
            let line = self.buffer.split_to(std::mem::take(&mut self.searched) + offset + 1);
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_end_matches(['\r', '\n']).trim_start_matches('\u{feff}');
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match (field, &mut self.frame.data) {
                _ if line.is_empty() => return Some(std::mem::take(&mut self.frame)),
                ("event", _) => self.frame.name = Some(value.into()),
                ("data", Some(data)) => data.extend(["\n", value]),
                ("data", data) => *data = Some(value.into()),
                _ => {}
            }
        }
        self.searched = self.buffer.len();
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_any_split() {
        let stream = "\u{feff}event: a\r\ndata: é1\r\ndata:2\r\n\r\n: ping\n\ndata: [DONE]\n\n".as_bytes();
        for size in 1..stream.len() {
            let (mut reader, mut frames) = (FrameReader::default(), Vec::new());
            for chunk in stream.chunks(size) {
                reader.feed(chunk);
                frames.extend(std::iter::from_fn(|| reader.next_frame()));
            }
            let first = Frame { name: Some("a".into()), data: Some("é1\n2".into()) };
            assert_eq!(frames, [first, Frame::default(), Frame::data("[DONE]")], "chunks of {size}");
        }
    }
}
