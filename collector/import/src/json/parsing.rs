//! Parses JSON within the limits on memory. Every array of a format is read into a `List`, which checks them.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use fathom_core::{Error, Pid, Result, Tid};
use fathom_schemas::text::clip;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::{damaged, truncated};
use crate::limits::{check_json_list, check_parsed_bytes};

/// serde's message is clipped to this, as it may quote a value of any length.
const MAX_CAUSE_CHARS: usize = 300;

// A derived `Deserialize` takes no context, and its errors are only text. Each import has a thread of its own.
thread_local! {
    static PARSED_BYTES: Cell<usize> = const { Cell::new(0) };
    /// Why a `List` has stopped the parser.
    static LIMIT_ERROR: Cell<Option<Error>> = const { Cell::new(None) };
}

pub fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| match LIMIT_ERROR.take() {
        Some(error) => error,
        None if cause.is_eof() => truncated(format!("at line {}, column {}", cause.line(), cause.column())),
        None => damaged(format!("its JSON is wrong: {}", clip(&cause.to_string(), MAX_CAUSE_CHARS))),
    })
}

/// Counts memory against the limit for a parsed file.
pub fn charge_memory(bytes: usize) -> Result<()> {
    PARSED_BYTES.set(PARSED_BYTES.get() + bytes);
    check_parsed_bytes(PARSED_BYTES.get())
}

pub trait ListEntry {
    /// Checks the length that a list of these has reached.
    fn check_length(length: usize) -> Result<()> {
        check_json_list(length)
    }

    /// Whether the list keeps this entry. One that it drops costs no memory.
    fn is_kept(&self) -> bool {
        true
    }
}

impl ListEntry for i64 {}
impl ListEntry for f64 {}
impl ListEntry for String {}
impl ListEntry for &RawValue {}
impl<T> ListEntry for Option<T> {}
impl<T> ListEntry for List<T> {}

/// A `Vec` whose parsing stops at a limit.
pub struct List<T>(Vec<T>);

impl<T> List<T> {
    pub fn into_vec(self) -> Vec<T> {
        self.0
    }
}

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

impl<'de, T: Deserialize<'de> + ListEntry> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<List<T>, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + ListEntry> Visitor<'de> for ListVisitor<T> {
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
            if let Err(error) = T::check_length(entries.len()).and_then(|()| charge_memory(size_of::<T>())) {
                LIMIT_ERROR.set(Some(error));
                return Err(de::Error::custom("a limit"));
            }
        }
        entries.shrink_to_fit();
        Ok(List(entries))
    }
}

/// A process or thread id, as a number or a string. Firefox writes `"1234.1"` where one was used twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskId(u32);

impl TaskId {
    pub fn as_pid(self) -> Pid {
        Pid(self.0)
    }

    pub fn as_tid(self) -> Tid {
        Tid(self.0)
    }
}

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<TaskId, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get().trim_matches('"');
        let number = text.split('.').next().and_then(|digits| digits.parse::<u64>().ok());
        Ok(TaskId(number.unwrap_or(0) as u32))
    }
}
