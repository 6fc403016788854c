//! What the symbols and debug information say about a function's machine code, as `code.outline` holds it.

use serde::{Deserialize, Serialize};

use super::Code;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The function itself, and those inlined into it.
    pub functions: Vec<OutlinedFunction>,
    /// In order of address. Each holds until the next.
    pub spans: Vec<LineSpan>,
    /// The address and name of functions that the code may call or jump to, in order of address.
    pub callees: Vec<(u64, String)>,
}

/// As in `frames`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OutlinedFunction {
    pub name: String,
    pub file: Option<String>,
}

/// The offset in the code where it begins, and its frames from the innermost: an index into `functions`, and a line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineSpan(pub u32, pub Vec<(u32, Option<u32>)>);

impl Outline {
    /// Empty if the code has none, or a damaged one.
    pub fn of(code: &Code) -> Outline {
        code.outline.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The value of `code.outline`.
    pub fn stored(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| *self != Outline::default())
    }

    /// The functions and lines at an offset in the code, innermost first.
    pub fn frames_at(&self, offset: u64) -> impl Iterator<Item = (&OutlinedFunction, Option<u32>)> {
        let before = &self.spans[..self.spans.partition_point(|LineSpan(start, _)| u64::from(*start) <= offset)];
        let frames = before.last().into_iter().flat_map(|LineSpan(_, frames)| frames);
        frames.filter_map(|&(function, line)| Some((self.functions.get(function as usize)?, line)))
    }

    pub fn callee_at(&self, address: u64) -> Option<&str> {
        let index = self.callees.binary_search_by_key(&address, |(start, _)| *start).ok()?;
        Some(&self.callees[index].1)
    }
}
