//! The code that V8 has compiled, found from an address in it, and the frames that each address stands for.
//!
//! Machine code lies in an `InstructionStream`, whose header points to a `Code` object with its tables.

use std::ops::Range;
use std::rc::Rc;

use fathom_schemas::stored::Frame;

use super::functions::{Function, Functions};
use super::heap::{Heap, Object, Tagged};
use super::layout::WORD;
use super::positions::{BaselineTable, Position, PositionTable};
use crate::bytes::{u32_at, u64_at};

const PAGE_BYTES: u64 = 4096;
/// How far before an address its header is looked for. V8 does not compile functions that would be longer.
const MAX_SEARCHED_PAGES: u64 = 512;
/// An inlined call is a position and the index of the function, with padding.
const INLINED_CALL_BYTES: usize = 16;
/// How many of the first fields of a regular expression's data are searched for its code.
const REGEXP_DATA_FIELDS: u64 = 8;

/// What a `Code` object says. Two that are equal are the same code, unless they are of different functions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeHeader {
    pub code: Tagged,
    pub stream: u64,
    pub range: Range<u64>,
    pub kind: CodeKind,
    pub data: Tagged,
    pub positions: Tagged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// Sparkplug's, which has an interpreter's frame.
    Baseline,
    /// Maglev's or TurboFan's.
    Optimized,
    /// A regular expression or a stub.
    Other,
}

impl CodeHeader {
    /// Searches backwards from `address` for the header of the code around it.
    pub fn around(address: u64, heap: &Heap) -> Option<CodeHeader> {
        let mut end = address - address % WORD;
        // The first word of the page after, as a header may straddle two.
        let mut next_word = Tagged(0);
        for _ in 0..MAX_SEARCHED_PAGES {
            let start = end.checked_sub(1)? / PAGE_BYTES * PAGE_BYTES;
            let page = heap.bytes(start, end - start)?;
            for (index, word) in page.as_chunks().0.iter().enumerate().rev() {
                let word = Tagged(u64::from_le_bytes(*word));
                let has_two_pointers = word.address().is_some() && next_word.address().is_some();
                if has_two_pointers && heap.type_of_map(word) == Some(heap.layout().types.instruction_stream) {
                    return CodeHeader::of_stream(start + index as u64 * WORD, address, heap);
                }
                next_word = word;
            }
            end = start;
        }
        None
    }

    /// The header of the stream at `stream`, if there is one and its code has `address`.
    pub fn of_stream(stream: u64, address: u64, heap: &Heap) -> Option<CodeHeader> {
        let layout = &heap.layout().code;
        let code = heap.field(Tagged(stream + 1), WORD)?;
        let object = heap.object_of_type(code, heap.layout().types.code)?;
        let start = object.field(layout.start)?.0;
        let range = start..start.checked_add(u32_at(&object.bytes, layout.size as usize)?.into())?;
        if object.field(layout.stream)?.address()? != stream || start <= stream || !range.contains(&address) {
            return None;
        }
        let kind = match u32_at(&object.bytes, layout.flags as usize)? & layout.kind_mask {
            kind if kind == layout.baseline_kind => CodeKind::Baseline,
            kind if kind > layout.baseline_kind => CodeKind::Optimized,
            _ => CodeKind::Other,
        };
        let data = object.field(layout.data)?;
        Some(CodeHeader { code, stream, range, kind, data, positions: object.field(layout.positions)? })
    }

    /// The `SharedFunctionInfo` of optimized code.
    pub fn shared_info(&self, heap: &Heap) -> Option<Tagged> {
        let found = heap.object(self.data)?.element(heap.layout().code.shared_info_index)?;
        match heap.layout().types.shared_info_wrapper {
            Some(wrapper) => heap.object_of_type(found, wrapper)?.field(WORD),
            None => Some(found),
        }
    }

    /// The pattern of a `JSRegExp` or of its data, if this is its code.
    pub fn pattern_of(&self, regexp: Tagged, heap: &Heap) -> Option<String> {
        let layout = heap.layout();
        let is_own_code = |field: Tagged| {
            let wrapper = layout.types.code_wrapper.and_then(|wrapper| heap.object_of_type(field, wrapper));
            field == self.code || wrapper.is_some_and(|wrapper| wrapper.field(WORD) == Some(self.code))
        };
        let has_own_code = |data: &Object| data.fields(REGEXP_DATA_FIELDS).any(is_own_code);
        if let (Some(data_type), Some(source)) = (layout.types.regexp_data, layout.regexp_data_source) {
            return heap.name(heap.object_of_type(regexp, data_type).filter(has_own_code)?.field(source)?);
        }
        // A `JSRegExp` is most often young and has moved by now, which spoils only its map.
        let data = heap.field(regexp, layout.regexp_source.checked_sub(WORD)?)?;
        heap.name(heap.object_of_type(data, layout.types.fixed_array).filter(has_own_code)?.element(1)?)
    }
}

/// What a frame may be running.
pub enum Body {
    Bytecode(Rc<Function>, PositionTable),
    Baseline(Rc<Function>, PositionTable, BaselineTable),
    Optimized(Rc<Function>, PositionTable, Vec<InlinedCall>),
    RegExp(String),
}

pub struct InlinedCall {
    callee: Rc<Function>,
    /// Where its caller calls it.
    site: Position,
}

impl Body {
    pub fn bytecode(function: Rc<Function>, bytecode: Tagged, functions: &Functions, heap: &Heap) -> Option<Body> {
        let positions = heap.field(bytecode, heap.layout().bytecode_positions)?;
        Some(Body::Bytecode(function, functions.position_table(positions, heap)))
    }

    pub fn baseline(
        function: Rc<Function>,
        header: &CodeHeader,
        bytecode: Tagged,
        functions: &Functions,
        heap: &Heap,
    ) -> Option<Body> {
        let layout = heap.layout();
        let array = heap.object_of_type(bytecode, layout.types.bytecode_array)?;
        let table = BaselineTable {
            lengths: heap.byte_array(header.positions)?,
            bytecode: heap.contents(&array, layout.bytecode_start)?,
        };
        Some(Body::Baseline(function, functions.position_table(array.field(layout.bytecode_positions)?, heap), table))
    }

    pub fn optimized(
        function: Rc<Function>,
        header: &CodeHeader,
        functions: &mut Functions,
        heap: &Heap,
    ) -> Option<Body> {
        let layout = &heap.layout().code;
        let data = heap.object(header.data)?;
        let mut calls = Vec::new();
        let inlined = heap.byte_array(data.element(layout.inlining_index)?)?;
        if !inlined.is_empty() {
            // The inlined functions come first among the code's literals.
            let count = data.element(layout.inlined_count_index)?.count()?;
            let callees = heap.elements(&heap.object(data.element(layout.literals_index)?)?, count.into())?;
            for call in inlined.chunks(INLINED_CALL_BYTES) {
                let callee = match usize::try_from(u32_at(call, WORD as usize)? as i32) {
                    Ok(index) => functions.at(callees.get(index)?.strong(), heap)?,
                    Err(_) => function.clone(),
                };
                calls.push(InlinedCall { callee, site: Position(u64_at(call, 0)?) });
            }
        }
        Some(Body::Optimized(function, functions.position_table(header.positions, heap), calls))
    }

    pub fn function(&self) -> Option<&Rc<Function>> {
        match self {
            Body::Bytecode(function, _) | Body::Baseline(function, ..) | Body::Optimized(function, ..) => {
                Some(function)
            }
            Body::RegExp(_) => None,
        }
    }

    /// The frames at an offset in the bytecode or machine code, innermost first.
    pub fn frames(&self, offset: i64, bytecode_sizes: &[u8]) -> Vec<Frame> {
        match self {
            Body::Bytecode(function, positions) => {
                vec![function.frame(positions.at(offset).and_then(Position::script_offset))]
            }
            Body::Baseline(function, positions, table) => {
                let position = table.bytecode_offset(offset as u64, bytecode_sizes).and_then(|at| positions.at(at));
                vec![function.frame(position.and_then(Position::script_offset))]
            }
            Body::Optimized(function, positions, calls) => match positions.at(offset) {
                Some(position) => inlined_frames(function, position, calls),
                // The prologue comes before the first entry.
                None => vec![function.frame(positions.at(i64::MAX).map(|_| function.start()))],
            },
            Body::RegExp(pattern) => {
                let language = Some("javascript".to_owned());
                vec![Frame { function: format!("RegExp: {pattern}"), named: true, language, ..Frame::default() }]
            }
        }
    }
}

fn inlined_frames(outermost: &Function, mut position: Position, calls: &[InlinedCall]) -> Vec<Frame> {
    let mut frames = Vec::new();
    while let Some(index) = position.inlined_call() {
        let Some(call) = calls.get(index).filter(|_| frames.len() < calls.len()) else {
            return vec![outermost.frame(None)];
        };
        frames.push(call.callee.frame(position.script_offset()));
        position = call.site;
    }
    frames.push(outermost.frame(position.script_offset()));
    frames
}
