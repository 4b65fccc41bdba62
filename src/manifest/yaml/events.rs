//! libyaml's events, one at a time. serde_yaml, which has the same parser, holds them all at once.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use super::source::Source;

pub enum Kind {
    /// Its text, and whether it stands without quotes.
    Scalar(String, bool),
    Alias(String),
    List,
    Map,
    /// Of a list or a map.
    End,
    Document,
    EndOfText,
}

pub struct Event {
    pub kind: Kind,
    pub at: Position,
    pub anchor: Option<String>,
    pub tag: Option<String>,
}

/// Both count from 1.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl From<unsafe_libyaml::yaml_mark_t> for Position {
    fn from(mark: unsafe_libyaml::yaml_mark_t) -> Self {
        Self { line: mark.line as usize + 1, column: mark.column as usize + 1 }
    }
}

pub struct Invalid {
    pub at: Position,
    pub cause: String,
}

/// A source, and how much of it has been read.
struct Input<'a>(Source<'a>, usize);

pub struct Events<'a> {
    /// It points into itself and to `input`, so both stay where they were made.
    parser: *mut unsafe_libyaml::yaml_parser_t,
    input: *mut Input<'a>,
}

impl<'a> Events<'a> {
    pub fn of(source: Source<'a>) -> Self {
        let parser: *mut unsafe_libyaml::yaml_parser_t =
            Box::into_raw(Box::<unsafe_libyaml::yaml_parser_t>::new_uninit()).cast();
        let input = Box::into_raw(Box::new(Input(source, 0)));
        // SAFETY: the first call fills the parser in, and `input` lives as long as it.
        unsafe {
            assert!(
                unsafe_libyaml::yaml_parser_initialize(parser).ok,
                "libyaml aborts when it is out of memory"
            );
            unsafe_libyaml::yaml_parser_set_encoding(parser, unsafe_libyaml::YAML_UTF8_ENCODING);
            unsafe_libyaml::yaml_parser_set_input(parser, feed, input.cast());
        }
        Self { parser, input }
    }

    pub fn next(&mut self) -> Result<Event, Invalid> {
        loop {
            let mut raw = MaybeUninit::uninit();
            // SAFETY: a call that succeeds has filled the event in. It is copied, and then freed once.
            let event = unsafe {
                if !unsafe_libyaml::yaml_parser_parse(self.parser, raw.as_mut_ptr()).ok {
                    return Err(self.invalid());
                }
                let event = copy(raw.assume_init_ref());
                unsafe_libyaml::yaml_event_delete(raw.as_mut_ptr());
                event
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    fn invalid(&self) -> Invalid {
        // SAFETY: the parser is alive, and its messages are static strings or null.
        let (parser, cause, context) = unsafe {
            let parser = &*self.parser;
            (parser, string(parser.problem.cast()), string(parser.context.cast()))
        };
        let (mut at, begun) = (Position::from(parser.problem_mark), Position::from(parser.context_mark));
        // A character that YAML forbids is known by its offset alone.
        if parser.error == unsafe_libyaml::YAML_READER_ERROR {
            // SAFETY: only the parser writes to it, and the parser is not running.
            let text = unsafe { &*self.input }.0.whole();
            let before = &text[..text.floor_char_boundary(parser.problem_offset as usize)];
            let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
            at = Position { line: before.matches('\n').count() + 1, column };
        }
        let mut cause = cause.unwrap_or_default();
        if let Some(context) = context {
            cause += &format!(", {context}");
            if begun != at && (begun.line, begun.column) != (1, 1) {
                cause += &format!(" at line {} column {}", begun.line, begun.column);
            }
        }
        Invalid { at, cause }
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: `of` made the parser and both boxes.
        unsafe {
            unsafe_libyaml::yaml_parser_delete(self.parser);
            drop(Box::from_raw(self.input));
            drop(Box::from_raw(self.parser.cast::<MaybeUninit<unsafe_libyaml::yaml_parser_t>>()));
        }
    }
}

/// # Safety
/// `input` is an [`Input`], and `buffer` has `room` bytes.
unsafe fn feed(input: *mut c_void, buffer: *mut u8, room: u64, filled: *mut u64) -> i32 {
    // SAFETY: as the parser promises. The buffer is zeroed before it is lent.
    unsafe {
        let Input(source, offset) = &mut *input.cast::<Input>();
        buffer.write_bytes(0, room as usize);
        let Ok(count) = source.read_at(std::slice::from_raw_parts_mut(buffer, room as usize), *offset) else {
            return 0;
        };
        *offset += count;
        filled.write(count as u64);
        1
    }
}

/// # Safety
/// `event` is as the parser gave it.
unsafe fn copy(event: &unsafe_libyaml::yaml_event_t) -> Option<Event> {
    let (data, none) = (&event.data, std::ptr::null_mut());
    // SAFETY: the event's type says which part of the union holds, and its pointers live as long as it.
    unsafe {
        let (kind, anchor, tag) = match event.type_ {
            unsafe_libyaml::YAML_SCALAR_EVENT => {
                let text = std::slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                let is_plain = data.scalar.style == unsafe_libyaml::YAML_PLAIN_SCALAR_STYLE;
                (
                    Kind::Scalar(String::from_utf8_lossy(text).into(), is_plain),
                    data.scalar.anchor,
                    data.scalar.tag,
                )
            }
            unsafe_libyaml::YAML_ALIAS_EVENT => (Kind::Alias(string(data.alias.anchor.cast())?), none, none),
            unsafe_libyaml::YAML_SEQUENCE_START_EVENT => {
                (Kind::List, data.sequence_start.anchor, data.sequence_start.tag)
            }
            unsafe_libyaml::YAML_MAPPING_START_EVENT => {
                (Kind::Map, data.mapping_start.anchor, data.mapping_start.tag)
            }
            unsafe_libyaml::YAML_SEQUENCE_END_EVENT | unsafe_libyaml::YAML_MAPPING_END_EVENT => {
                (Kind::End, none, none)
            }
            unsafe_libyaml::YAML_DOCUMENT_START_EVENT => (Kind::Document, none, none),
            unsafe_libyaml::YAML_STREAM_START_EVENT | unsafe_libyaml::YAML_DOCUMENT_END_EVENT => return None,
            _ => (Kind::EndOfText, none, none),
        };
        Some(Event {
            kind,
            at: event.start_mark.into(),
            anchor: string(anchor.cast()),
            tag: string(tag.cast()),
        })
    }
}

/// # Safety
/// `text` is null, or ends in a NUL.
unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}
