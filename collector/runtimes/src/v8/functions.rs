//! JavaScript's functions, as V8's `SharedFunctionInfo` has them. All closures of a function share one.

use std::ops::RangeInclusive;
use std::rc::Rc;

use fathom_schemas::stored::Frame;
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

use super::heap::{Heap, Object, Tagged};
use super::layout::WORD;
use super::positions::{Encoding, PositionTable};
use super::scripts::{Place, Script, ScriptKey};
use crate::bytes::u64_at;

/// What a function runs is in the first field of its `SharedFunctionInfo`, and of an `InterpreterData`.
const FIRST_FIELD: u64 = WORD;
/// A scope with this many variables has one table in place of their names.
const MAX_INLINE_NAMES: u64 = 75;
/// From V8 12.8 on, a scope has its start and end before its variables, and so has this many fixed fields.
const FIXED_FIELDS_WITH_POSITIONS: u64 = 5;

pub struct Function {
    pub shared_info: Tagged,
    identity: Identity,
    name: String,
    script: Rc<Script>,
    /// Its offsets in the script.
    extent: RangeInclusive<u32>,
}

/// Differs between any two functions that have had one address.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    scope: Tagged,
    script_id: Tagged,
}

impl Function {
    /// Its frame at an offset in its script. Without one, or with one outside the function, the line is unknown.
    pub fn frame(&self, offset: Option<u32>) -> Frame {
        let start = *self.extent.start();
        let offset = offset.filter(|offset| self.extent.contains(offset));
        let original_definition = self.script.original_place(start);
        let definition = original_definition.unwrap_or_else(|| self.script.place(start));
        let place = match (offset, offset.and_then(|offset| self.script.original_place(offset))) {
            (_, Some(original)) => original,
            (Some(offset), None) if original_definition.is_none() => self.script.place(offset),
            _ => Place { line: None, ..definition },
        };
        let function = match definition {
            _ if !self.name.is_empty() => self.name.clone(),
            Place { file: Some(file), line: Some(line) } => format!("(anonymous at {}:{line})", file_name(file)),
            _ => "(anonymous)".to_owned(),
        };
        Frame {
            function,
            named: true,
            file: place.file.map(str::to_owned),
            line: place.line,
            language: Some("javascript".to_owned()),
            defined_in: definition.file.map(str::to_owned),
            defined_at: definition.file.and(definition.line),
            ..Frame::default()
        }
    }

    pub fn start(&self) -> u32 {
        *self.extent.start()
    }
}

#[derive(Default)]
pub struct Functions {
    by_shared_info: FxHashMap<Tagged, Rc<Function>>,
    scripts: FxHashMap<ScriptKey, Rc<Script>>,
    /// None until a table has shown it.
    encoding: Option<Encoding>,
}

impl Functions {
    /// The function that is at this address now. It is the same `Rc` for as long as it stays there.
    pub fn at(&mut self, shared_info: Tagged, heap: &Heap) -> Option<Rc<Function>> {
        let layout = heap.layout();
        let shared = heap.object_of_type(shared_info, layout.types.shared_info)?;
        let script = script_of(&shared, heap)?;
        let identity =
            Identity { scope: shared.field(layout.shared_scope_info)?, script_id: script.field(layout.script_id)? };
        if let Some(known) = self.by_shared_info.get(&shared_info).filter(|known| known.identity == identity) {
            return Some(known.clone());
        }
        if self.encoding.is_none() {
            self.encoding = bytecode_of(shared_info, heap)
                .and_then(|bytecode| heap.byte_array(heap.field(bytecode, layout.bytecode_positions)?))
                .and_then(|table| Encoding::of_bytecode_table(&table));
        }
        let (name, extent) = read_scope(identity.scope, heap)?;
        let script = self.script(&script, heap)?;
        let name = script.original_name(&name, *extent.start()).unwrap_or(name);
        let function = Rc::new(Function { shared_info, identity, name, script, extent });
        self.by_shared_info.insert(shared_info, function.clone());
        Some(function)
    }

    /// The first of `candidates` that is the function of `bytecode`.
    pub fn owning(
        &mut self,
        bytecode: Tagged,
        mut candidates: impl Iterator<Item = Tagged>,
        heap: &Heap,
    ) -> Option<Rc<Function>> {
        self.at(candidates.find(|&shared_info| bytecode_of(shared_info, heap) == Some(bytecode))?, heap)
    }

    fn script(&mut self, script: &Object, heap: &Heap) -> Option<Rc<Script>> {
        let key = ScriptKey::of(script, heap)?;
        if let Some(known) = self.scripts.get(&key) {
            return Some(known.clone());
        }
        let read = Rc::new(Script::read(&key, script, heap)?);
        self.scripts.insert(key, read.clone());
        Some(read)
    }

    /// The table is empty if V8 has not made one, which it may put off until a stack trace needs it.
    pub fn position_table(&self, table: Tagged, heap: &Heap) -> PositionTable {
        PositionTable { bytes: heap.byte_array(table).unwrap_or_default(), encoding: self.encoding }
    }

    /// Forgets the functions and scripts that no code refers to.
    pub fn evict_unused(&mut self) {
        self.by_shared_info.retain(|_, function| Rc::strong_count(function) > 1);
        self.scripts.retain(|_, script| Rc::strong_count(script) > 1);
    }
}

fn script_of(shared: &Object, heap: &Heap) -> Option<Object> {
    let types = &heap.layout().types;
    let found = heap.object(shared.field(heap.layout().shared_script)?)?;
    // Under a debugger, V8 11 has the script among the first fields of a `DebugInfo`.
    if found.instance_type == types.debug_info {
        return found.fields(3).find_map(|field| heap.object_of_type(field, types.script));
    }
    (found.instance_type == types.script).then_some(found)
}

fn bytecode_of(shared_info: Tagged, heap: &Heap) -> Option<Tagged> {
    let shared = heap.object_of_type(shared_info, heap.layout().types.shared_info)?;
    bytecode_in(shared.field(FIRST_FIELD)?, heap)
}

/// The bytecode itself, or that of baseline code or of an `InterpreterData`.
pub fn bytecode_in(mut data: Tagged, heap: &Heap) -> Option<Tagged> {
    let layout = heap.layout();
    let mut object = heap.object(data)?;
    for (wrapper, field) in [(layout.types.code, layout.code.data), (layout.types.interpreter_data, FIRST_FIELD)] {
        if object.instance_type == wrapper {
            data = object.field(field)?;
            object = heap.object(data)?;
        }
    }
    (object.instance_type == layout.types.bytecode_array).then_some(data)
}

/// A function's name and extent, from its `ScopeInfo`.
///
/// After the variables come its own name, a number, the name that V8 has inferred from an assignment, and in older
/// versions its start and end. A whole script has no inferred name.
fn read_scope(pointer: Tagged, heap: &Heap) -> Option<(String, RangeInclusive<u32>)> {
    let layout = heap.layout();
    let scope = heap.object_of_type(pointer, layout.types.scope_info)?;
    let fixed_field = |index: u64| scope.field((1 + index) * WORD)?.count();
    let variables = u64::from(fixed_field(layout.scope_local_count)?);
    let name_fields = if variables < MAX_INLINE_NAMES { variables } else { 1 };
    let after_variables = scope.address + (1 + layout.scope_first_variable + name_fields + variables) * WORD;
    let bytes = heap.bytes_up_to(after_variables, 5 * WORD);
    let later_field = |index: u64| u64_at(&bytes, (index * WORD) as usize).map(Tagged);

    // A method with a computed name has a number in place of it. So has an ECMAScript module, whose fields are one later.
    let own_name = later_field(0)?;
    let has_inferred_name =
        later_field(1)?.smi().is_some() && later_field(2).is_some_and(|field| field.smi().is_none());
    let mut name = if own_name.smi().is_some() { String::new() } else { heap.name(own_name)? };
    if name.is_empty() && has_inferred_name {
        name = heap.name(later_field(2)?).unwrap_or_default();
    }
    let extent = if layout.scope_first_variable == FIXED_FIELDS_WITH_POSITIONS {
        fixed_field(3)?..=fixed_field(4)?
    } else {
        let first = 2 + u64::from(has_inferred_name);
        // Node wraps a CommonJS module in a function that begins before the text.
        later_field(first)?.smi()?.max(0) as u32..=later_field(first + 1)?.count()?
    };
    (!extent.is_empty()).then_some((name, extent))
}
