//! Tells the JSON formats apart, and parses them within the limits on memory.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::sketch::Sketch;
use super::{FORMATS, bad, chrome_trace, cpuprofile, cut, firefox, foreign, limits, speedscope};
use crate::{Error, Result};

// A derived `Deserialize` takes no context, and its errors are only text. Each import has a thread of its own.
thread_local! {
    static PARSED_BYTES: Cell<usize> = const { Cell::new(0) };
    static BROKEN_LIMIT: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Counts memory against the limit for a parsed file.
pub fn charge(bytes: usize) -> Result<()> {
    PARSED_BYTES.set(PARSED_BYTES.get() + bytes);
    limits::check_parsed(PARSED_BYTES.get())
}

/// An entry of a [`List`].
pub trait Entry {
    /// Whether a list that has come to this length is allowed.
    fn check_length(length: usize) -> Result<()> {
        limits::check_entries(length, "entries in a JSON list")
    }

    /// An entry that is not kept costs no memory.
    fn is_kept(&self) -> bool {
        true
    }
}

impl Entry for i64 {}
impl Entry for f64 {}
impl Entry for String {}
impl<T> Entry for Option<T> {}
impl<T> Entry for List<T> {}
impl Entry for &serde_json::value::RawValue {}

/// A `Vec` that stops being read at a limit. Every array of a JSON format is read into one.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> List<T> {
        List(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + Entry> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> std::result::Result<List<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = sequence.next_element::<T>()? {
            if !entry.is_kept() {
                continue;
            }
            entries.push(entry);
            if let Err(error) = T::check_length(entries.len()).and_then(|()| charge(size_of::<T>())) {
                BROKEN_LIMIT.set(Some(error));
                return Err(de::Error::custom("a limit"));
            }
        }
        entries.shrink_to_fit();
        Ok(List(entries))
    }
}

impl<'de, T: Deserialize<'de> + Entry> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<List<T>, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

/// A process or thread id. Firefox writes a text such as `1234.1` where one was used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskId(pub u32);

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<TaskId, D::Error> {
        let text = <&serde_json::value::RawValue>::deserialize(deserializer)?.get().trim_matches('"');
        let number = text.split('.').next().and_then(|digits| digits.parse::<u64>().ok());
        Ok(TaskId(number.unwrap_or(0) as u32))
    }
}

pub fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| match BROKEN_LIMIT.take() {
        Some(error) => error,
        None if cause.is_eof() => cut(format!("at line {}, column {}", cause.line(), cause.column())),
        // The cause may quote a value of any length.
        None => bad(format!("its JSON is wrong: {}", fathom_schemas::text::clip(&cause.to_string(), 300))),
    })
}

/// A folded stack may begin with a bracket too, as in `[unknown];main 3`.
pub fn is_it(head: &str) -> bool {
    let head = head.trim_start();
    let is_object = |text: &str| {
        let rest = text.strip_prefix('{').map(str::trim_start);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['"', '}']))
    };
    is_object(head.strip_prefix('[').map_or(head, str::trim_start))
}

pub fn read(text: &[u8], sketch: &mut Sketch) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Keys {
        profiles: Option<IgnoredAny>,
        snapshot: Option<IgnoredAny>,
        nodes: Option<IgnoredAny>,
        head: Option<IgnoredAny>,
        threads: Option<IgnoredAny>,
        trace_events: Option<IgnoredAny>,
    }
    if text.trim_ascii_start().starts_with(b"[") {
        return chrome_trace::read(parse(text)?, sketch);
    }
    match parse(text)? {
        Keys { profiles: Some(_), .. } => speedscope::read(parse(text)?, sketch),
        Keys { trace_events: Some(_), .. } => {
            chrome_trace::read(parse::<chrome_trace::File>(text)?.trace_events, sketch)
        }
        Keys { snapshot: Some(_), .. } => Err(foreign::refusal("a V8 heap snapshot")),
        Keys { nodes: Some(_), .. } | Keys { head: Some(_), .. } => cpuprofile::read(parse(text)?, sketch),
        Keys { threads: Some(_), .. } => firefox::read(text, sketch),
        _ => Err(Error::refused(
            "it is JSON, but has no `nodes`, `head`, `traceEvents`, `profiles` or `threads` at its top",
            FORMATS,
        )),
    }
}
