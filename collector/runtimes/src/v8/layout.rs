//! Where V8 keeps what in its objects and frames.
//!
//! V8 describes itself to debuggers with `v8dbg_` constants. Those leave out some fields, which are derived here from
//! their neighbours. Every read checks the type of what it finds, so a wrong derivation fails and misleads nobody.

use fathom_unwind::Processor;
use rustc_hash::FxHashMap;

/// The size of a pointer, and of a field. V8 with compressed pointers is refused.
pub const WORD: u64 = 8;

/// The registers that V8 keeps things in, by their DWARF numbers.
pub mod register {
    use super::IS_ARM;

    pub const CLOSURE: u16 = if IS_ARM { 1 } else { 5 };
    pub const BYTECODE: u16 = if IS_ARM { 20 } else { 12 };
    pub const BYTECODE_OFFSET: u16 = if IS_ARM { 19 } else { 9 };
}

pub const IS_ARM: bool = matches!(Processor::HOST, Processor::Aarch64);

/// The constants by name, without their prefix.
pub struct Constants<'a>(pub FxHashMap<&'a str, i32>);

impl Constants<'_> {
    /// The value of `name`. The name of a field or type ends with `__` and a C++ type, which varies and is left out.
    fn find(&self, name: &str) -> Option<i32> {
        let has_name = |key: &str| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"));
        self.0.iter().filter(|(key, _)| has_name(key)).map(|(_, value)| *value).min()
    }

    fn optional<T: TryFrom<i32>>(&self, name: &str) -> Option<T> {
        T::try_from(self.find(name)?).ok()
    }

    fn get<T: TryFrom<i32>>(&self, name: &str) -> Result<T, String> {
        self.optional(name).ok_or_else(|| format!("it lacks the constant v8dbg_{name}"))
    }

    /// A field's offset in its object.
    fn field(&self, name: &str) -> Result<u64, String> {
        self.get::<u8>(&format!("class_{name}")).map(u64::from)
    }

    fn require(&self, name: &str, expected: i32) -> Result<(), String> {
        match self.get::<i32>(name)? {
            value if value == expected => Ok(()),
            value => Err(format!("its v8dbg_{name} is {value} and not {expected}")),
        }
    }
}

/// The instance types, which an object's map holds.
#[derive(Clone, Debug)]
pub struct Types {
    pub first_nonstring: u16,
    /// The types from this one up are those of JavaScript's own objects, whose maps come and go.
    pub first_api_object: u16,
    pub byte_array: u16,
    pub bytecode_array: u16,
    pub code: u16,
    pub code_wrapper: Option<u16>,
    pub debug_info: u16,
    pub feedback_vector: u16,
    pub fixed_array: u16,
    pub instruction_stream: u16,
    pub interpreter_data: u16,
    pub regexp_data: Option<u16>,
    pub scope_info: u16,
    pub script: u16,
    pub shared_info: u16,
    pub shared_info_wrapper: Option<u16>,
    pub trusted_byte_array: Option<u16>,
}

/// Distances from the frame pointer, and the markers of frames that are not JavaScript's.
#[derive(Clone, Debug)]
pub struct FrameLayout {
    pub context_or_marker: i64,
    pub closure: i64,
    pub bytecode: i64,
    pub bytecode_offset: i64,
    pub regexp_marker: u64,
    pub wasm_marker: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct CodeLayout {
    /// The deoptimization data of optimized code, or the bytecode of baseline code.
    pub data: u64,
    /// Its source positions, or baseline code's bytecode offsets.
    pub positions: u64,
    pub stream: u64,
    pub start: u64,
    pub flags: u64,
    pub size: u64,
    pub kind_mask: u32,
    /// The kinds above it are optimized JavaScript.
    pub baseline_kind: u32,
    /// These are indices in the deoptimization data.
    pub inlined_count_index: u64,
    pub literals_index: u64,
    pub shared_info_index: u64,
    pub inlining_index: u64,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub types: Types,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub map_type: u64,
    pub closure_shared_info: u64,
    pub shared_scope_info: u64,
    pub shared_script: u64,
    /// These are indices of a scope's fields.
    pub scope_local_count: u64,
    pub scope_first_variable: u64,
    pub script_source: u64,
    pub script_name: u64,
    pub script_id: u64,
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
    pub regexp_source: u64,
    pub regexp_data_source: Option<u64>,
}

/// What has been the same in every supported version, and is taken for granted elsewhere.
const EXPECTED: [(&str, i32); 22] = [
    ("TaggedSize", 8),
    ("HeapObjectTag", 1),
    ("SmiShiftSize", 31),
    ("CodeKindFieldShift", 0),
    ("StringRepresentationMask", 7),
    ("SeqStringTag", 0),
    ("ConsStringTag", 1),
    ("ExternalStringTag", 2),
    ("SlicedStringTag", 3),
    ("ThinStringTag", 5),
    ("OneByteStringTag", 8),
    ("class_String__length", 12),
    ("class_SeqOneByteString__chars", 16),
    ("class_ConsString__second", 24),
    ("class_SlicedString__offset", 24),
    ("class_ThinString__actual", 16),
    ("class_ExternalString__resource", 16),
    ("class_FixedArrayBase__length", 8),
    ("class_FixedArray__data", 16),
    // V8 numbers rdi by its encoding.
    ("JSFunctionRegister", if IS_ARM { register::CLOSURE as i32 } else { 7 }),
    ("InterpreterBytecodeArrayRegister", register::BYTECODE as i32),
    ("InterpreterBytecodeOffsetRegister", register::BYTECODE_OFFSET as i32),
];

impl Layout {
    /// The error completes "JavaScript's frames are missing, as".
    pub fn of(constants: &Constants) -> Result<Layout, String> {
        for (name, value) in EXPECTED {
            constants.require(name, value)?;
        }
        let either = |name, older_name| constants.field(name).or_else(|_| constants.field(older_name));
        // Since V8 12 the positions follow the wrapper. Before, they followed the constants and the handlers.
        let bytecode_positions = constants.field("BytecodeArray__wrapper").map_or(4 * WORD, |wrapper| wrapper + WORD);
        Ok(Layout {
            types: Types::of(constants)?,
            frame: FrameLayout::of(constants)?,
            code: CodeLayout::of(constants)?,
            map_type: constants.field("Map__instance_type")?,
            closure_shared_info: constants.field("JSFunction__shared")?,
            shared_scope_info: constants.field("SharedFunctionInfo__name_or_scope_info")?,
            shared_script: either("SharedFunctionInfo__script", "SharedFunctionInfo__script_or_debug_info")?,
            scope_local_count: constants.get::<u8>("scopeinfo_idx_ncontextlocals")?.into(),
            scope_first_variable: constants.get::<u8>("scopeinfo_idx_first_vars")?.into(),
            script_source: constants.field("Script__source")?,
            script_name: constants.field("Script__name")?,
            script_id: constants.field("Script__line_ends")? + WORD,
            bytecode_positions,
            bytecode_start: constants.field("BytecodeArray__data")?,
            regexp_source: constants.field("JSRegExp__source")?,
            regexp_data_source: constants.field("RegExpData__source").ok(),
        })
    }
}

impl Types {
    fn of(constants: &Constants) -> Result<Types, String> {
        Ok(Types {
            first_nonstring: constants.get("FirstNonstringType")?,
            first_api_object: constants.get("SpecialAPIObjectType")?,
            byte_array: constants.get("type_ByteArray")?,
            bytecode_array: constants.get("type_BytecodeArray")?,
            code: constants.get("type_Code")?,
            code_wrapper: constants.optional("type_CodeWrapper"),
            debug_info: constants.get("type_DebugInfo")?,
            feedback_vector: constants.get("type_FeedbackVector")?,
            fixed_array: constants.get("type_FixedArray")?,
            instruction_stream: constants.get("type_InstructionStream")?,
            interpreter_data: constants.get("type_InterpreterData")?,
            regexp_data: constants.optional("type_IrRegExpData"),
            scope_info: constants.get("type_ScopeInfo")?,
            script: constants.get("type_Script")?,
            shared_info: constants.get("type_SharedFunctionInfo")?,
            shared_info_wrapper: constants.optional("type_SharedFunctionInfoWrapper"),
            trusted_byte_array: constants.optional("type_TrustedByteArray"),
        })
    }
}

impl FrameLayout {
    fn of(constants: &Constants) -> Result<FrameLayout, String> {
        let marker = |frame_type: u8| u64::from(frame_type) << 1;
        Ok(FrameLayout {
            context_or_marker: constants.get("off_fp_context_or_frame_type")?,
            closure: constants.get("off_fp_function")?,
            bytecode: constants.get("off_fp_bytecode_array")?,
            bytecode_offset: constants.get("off_fp_bytecode_offset")?,
            regexp_marker: marker(constants.get("frametype_IrregexpFrame")?),
            wasm_marker: constants.optional("frametype_WasmFrame").map(marker),
        })
    }
}

impl CodeLayout {
    fn of(constants: &Constants) -> Result<CodeLayout, String> {
        let index = |name: &str| constants.get::<u8>(&format!("DeoptimizationData{name}Index")).map(u64::from);
        // V8 11 describes the fields up to the positions, and later versions those after them.
        let positions = match constants.field("Code__source_position_table") {
            Ok(positions) => positions,
            Err(_) => constants.field("Code__wrapper")?.saturating_sub(WORD),
        };
        let stream = constants.field("Code__instruction_stream").unwrap_or(positions + WORD);
        let start = constants.field("Code__instruction_start").unwrap_or(stream + WORD);
        Ok(CodeLayout {
            data: positions.saturating_sub(WORD),
            positions,
            stream,
            start,
            flags: constants.field("Code__flags").unwrap_or(start + WORD),
            size: constants.field("Code__instruction_size").unwrap_or(start + 2 * WORD),
            kind_mask: constants.get("CodeKindFieldMask")?,
            baseline_kind: constants.get("CodeKindBaseline")?,
            inlined_count_index: index("InlinedFunctionCount")?,
            literals_index: index("LiteralArray")?,
            shared_info_index: index("SharedFunctionInfo").or_else(|_| index("WrappedSharedFunctionInfo"))?,
            inlining_index: index("InliningPositions")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_found_whatever_its_type_but_not_by_a_part_of_its_name() {
        let values = [("type_CodeWrapper__CODE_WRAPPER_TYPE", 1), ("type_Code__CODE_TYPE", 2), ("TaggedSize", 4)];
        let constants = Constants(values.into_iter().collect());
        assert_eq!([constants.find("type_Code"), constants.find("type_Cod")], [Some(2), None]);
        assert_eq!(Layout::of(&constants).unwrap_err(), "its v8dbg_TaggedSize is 4 and not 8");
    }
}
