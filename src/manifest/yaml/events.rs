//! libyaml's events, one at a time. serde_yaml, which has the same parser, holds them all at once.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use unsafe_libyaml as sys;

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

impl From<sys::yaml_mark_t> for Position {
    fn from(mark: sys::yaml_mark_t) -> Self {
        Self { line: mark.line as usize + 1, column: mark.column as usize + 1 }
    }
}

pub struct Invalid {
    pub at: Position,
    pub cause: String,
}

pub struct Events<'a> {
    /// It points to itself and into `text`, and so must not move.
    parser: *mut sys::yaml_parser_t,
    text: &'a str,
}

impl<'a> Events<'a> {
    pub fn of(text: &'a str) -> Self {
        let parser: *mut sys::yaml_parser_t = Box::into_raw(Box::<sys::yaml_parser_t>::new_uninit()).cast();
        // SAFETY: the first call fills the parser in, and `text` outlives it.
        unsafe {
            assert!(sys::yaml_parser_initialize(parser).ok, "libyaml aborts when it is out of memory");
            sys::yaml_parser_set_encoding(parser, sys::YAML_UTF8_ENCODING);
            sys::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        }
        Self { parser, text }
    }

    pub fn next(&mut self) -> Result<Event, Invalid> {
        loop {
            let mut raw = MaybeUninit::uninit();
            // SAFETY: a call that succeeds has filled the event in. It is copied, and then freed once.
            let event = unsafe {
                if !sys::yaml_parser_parse(self.parser, raw.as_mut_ptr()).ok {
                    return Err(self.invalid());
                }
                let event = copy(raw.assume_init_ref());
                sys::yaml_event_delete(raw.as_mut_ptr());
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
        if parser.error == sys::YAML_READER_ERROR {
            let before = &self.text[..self.text.floor_char_boundary(parser.problem_offset as usize)];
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
        // SAFETY: `of` made both the parser and its box.
        unsafe {
            sys::yaml_parser_delete(self.parser);
            drop(Box::from_raw(self.parser.cast::<MaybeUninit<sys::yaml_parser_t>>()));
        }
    }
}

/// # Safety
/// `event` is as the parser gave it.
unsafe fn copy(event: &sys::yaml_event_t) -> Option<Event> {
    let (data, none) = (&event.data, std::ptr::null_mut());
    // SAFETY: the event's type says which part of the union holds, and its pointers live as long as it.
    unsafe {
        let (kind, anchor, tag) = match event.type_ {
            sys::YAML_SCALAR_EVENT => {
                let text = std::slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                let is_plain = data.scalar.style == sys::YAML_PLAIN_SCALAR_STYLE;
                (
                    Kind::Scalar(String::from_utf8_lossy(text).into(), is_plain),
                    data.scalar.anchor,
                    data.scalar.tag,
                )
            }
            sys::YAML_ALIAS_EVENT => (Kind::Alias(string(data.alias.anchor.cast())?), none, none),
            sys::YAML_SEQUENCE_START_EVENT => {
                (Kind::List, data.sequence_start.anchor, data.sequence_start.tag)
            }
            sys::YAML_MAPPING_START_EVENT => (Kind::Map, data.mapping_start.anchor, data.mapping_start.tag),
            sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => (Kind::End, none, none),
            sys::YAML_DOCUMENT_START_EVENT => (Kind::Document, none, none),
            sys::YAML_STREAM_START_EVENT | sys::YAML_DOCUMENT_END_EVENT => return None,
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
