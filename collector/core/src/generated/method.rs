//! One piece of generated code, as its runtime describes it.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use fathom_schemas::stored::Frame;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    pub range: Range<u64>,
    pub name: String,
    pub module: Option<String>,
    pub language: Option<&'static str>,
    pub file: Option<Rc<str>>,
    pub definition: Option<Definition>,
    pub parameters: Option<String>,
    /// In order of offset.
    pub lines: Vec<LineEntry>,
    /// The machine code. Empty if the runtime did not give it.
    pub code: Vec<u8>,
    /// The id that the runtime has given it, or 0. Several ranges can have one id.
    pub id: u32,
    /// The object file that it was loaded from, or 0.
    pub object: u64,
    /// Set by the core when the method is first sampled. See `GENERATION_SHIFT`.
    pub generation: Cell<Option<u64>>,
}

/// Where a method's source begins.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub file: Rc<str>,
    pub line: Option<u32>,
}

/// The source of the code from `offset` up to the next entry's.
#[derive(Clone, Debug, PartialEq)]
pub struct LineEntry {
    pub offset: u32,
    pub line: Option<u32>,
    /// None for the method's own file.
    pub file: Option<Rc<str>>,
}

impl Method {
    pub(super) fn frame_at(&self, address: u64) -> Frame {
        let offset = address - self.range.start;
        let entries_before = self.lines.partition_point(|entry| u64::from(entry.offset) <= offset);
        let entry = self.lines[..entries_before].last();
        let file = entry.and_then(|entry| entry.file.as_deref()).or(self.file.as_deref());
        Frame {
            function: self.name.clone(),
            named: true,
            file: file.map(str::to_owned),
            line: entry.and_then(|entry| entry.line),
            language: self.language.map(str::to_owned),
            defined_in: self.definition.as_ref().map(|definition| definition.file.to_string()),
            defined_at: self.definition.as_ref().and_then(|definition| definition.line),
            parameters: self.parameters.clone(),
            ..Frame::default()
        }
    }
}
