//! The offsets of the fields that a stack is read from, in release builds of CPython 3.8 to 3.14 for x86-64.

use crate::bytes::u64_at;

/// The fields of a thread state, and of a code object, all lie within this many bytes.
pub const THREAD_STATE_BYTES: usize = 192;
pub const CODE_OBJECT_BYTES: usize = 160;
/// From 3.13 on, `_PyRuntime` begins with `_Py_DebugOffsets`, a table of offsets, which begins with this.
pub const DEBUG_OFFSETS_COOKIE: &[u8] = b"xdebugpy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub minor_version: u8,
    /// In `_PyRuntime`.
    pub first_interpreter: u64,
    /// In `PyInterpreterState`.
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub thread: ThreadStateLayout,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub string: StringLayout,
}

/// `PyThreadState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadStateLayout {
    pub next: u64,
    pub pthread: u64,
    pub native_id: Option<u64>,
    /// It points to the current frame, or to a `_PyCFrame` that has that at `frame_in_cframe`.
    pub frame: u64,
    pub frame_in_cframe: Option<u64>,
}

/// `PyFrameObject`, or from 3.11 on `_PyInterpreterFrame`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    pub instruction_form: InstructionForm,
    pub grouping: Grouping,
}

/// How a frame says which instruction it is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionForm {
    /// A 32-bit index, in units of this many bytes.
    Index { unit_bytes: u64 },
    /// A pointer into the bytecode, which begins at this offset of the code object.
    Pointer { bytecode: u64 },
}

/// How to tell which Python frames one native frame of the evaluator runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// It runs one.
    OneToOne,
    /// The outermost has the flag `is_entry`, and each native frame holds a `_PyCFrame`.
    EntryFlag { is_entry: u64 },
    /// After the outermost comes a shim frame, which lies in the native frame. Its `owner` field marks it.
    ShimFrame { owner: u64 },
}

/// `PyCodeObject`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeLayout {
    pub file: u64,
    /// The qualified name, where there is one.
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
}

/// Where a compact string has its characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StringLayout {
    pub ascii_characters: u64,
    pub other_characters: u64,
}

const PYTHON_3_8: Layout = Layout {
    minor_version: 8,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    thread: ThreadStateLayout { next: 8, pthread: 176, native_id: None, frame: 24, frame_in_cframe: None },
    frame: FrameLayout {
        previous: 24,
        code: 32,
        instruction: 104,
        instruction_form: InstructionForm::Index { unit_bytes: 1 },
        grouping: Grouping::OneToOne,
    },
    code: CodeLayout { file: 104, name: 112, first_line: 40, line_table: 120 },
    string: StringLayout { ascii_characters: 48, other_characters: 72 },
};

const PYTHON_3_10: Layout = Layout {
    minor_version: 10,
    frame: FrameLayout {
        instruction: 96,
        instruction_form: InstructionForm::Index { unit_bytes: 2 },
        ..PYTHON_3_8.frame
    },
    ..PYTHON_3_8
};

const PYTHON_3_11: Layout = Layout {
    minor_version: 11,
    first_interpreter: 40,
    first_thread: 16,
    thread: ThreadStateLayout { next: 8, pthread: 152, native_id: Some(160), frame: 56, frame_in_cframe: Some(8) },
    frame: FrameLayout {
        previous: 48,
        code: 32,
        instruction: 56,
        instruction_form: InstructionForm::Pointer { bytecode: 184 },
        grouping: Grouping::EntryFlag { is_entry: 68 },
    },
    code: CodeLayout { file: 112, name: 128, first_line: 72, line_table: 136 },
    ..PYTHON_3_8
};

const PYTHON_3_12: Layout = Layout {
    minor_version: 12,
    first_thread: 72,
    thread: ThreadStateLayout { next: 8, pthread: 136, native_id: Some(144), frame: 56, frame_in_cframe: Some(0) },
    frame: FrameLayout {
        previous: 8,
        code: 0,
        instruction: 56,
        instruction_form: InstructionForm::Pointer { bytecode: 192 },
        grouping: Grouping::ShimFrame { owner: 70 },
    },
    code: CodeLayout { first_line: 68, ..PYTHON_3_11.code },
    string: StringLayout { ascii_characters: 40, other_characters: 56 },
    ..PYTHON_3_11
};

/// Where the sections of `_Py_DebugOffsets` begin that have moved between versions. Each starts with a size.
struct Sections {
    thread_state: usize,
    interpreter_frame: usize,
    code_object: usize,
}

impl Layout {
    /// `runtime` is the start of `_PyRuntime` as the file has it. The error completes "Python's frames are missing, as".
    pub fn of(minor_version: u8, runtime: &[u8]) -> Result<Layout, String> {
        let sections = match minor_version {
            8 | 9 => return Ok(Layout { minor_version, ..PYTHON_3_8 }),
            10 => return Ok(PYTHON_3_10),
            11 => return Ok(PYTHON_3_11),
            12 => return Ok(PYTHON_3_12),
            13 => Sections { thread_state: 152, interpreter_frame: 224, code_object: 272 },
            14 => Sections { thread_state: 176, interpreter_frame: 248, code_object: 312 },
            _ => return Err(format!("Fathom does not know the layout of version 3.{minor_version}")),
        };
        Layout::from_debug_offsets(minor_version, &sections, runtime)
            .ok_or_else(|| "it is a free-threaded build, or its table of offsets is damaged".to_owned())
    }

    fn from_debug_offsets(minor_version: u8, sections: &Sections, table: &[u8]) -> Option<Layout> {
        let is_free_threaded = u64_at(table, 16)? != 0;
        if !table.starts_with(DEBUG_OFFSETS_COOKIE) || is_free_threaded {
            return None;
        }
        let offset_at = |position: usize| u64_at(table, position).filter(|&offset| offset < 1 << 20);
        let thread = |word: usize| offset_at(sections.thread_state + 8 * word);
        let frame = |word: usize| offset_at(sections.interpreter_frame + 8 * word);
        let code = |word: usize| offset_at(sections.code_object + 8 * word);
        Some(Layout {
            minor_version,
            first_interpreter: u64_at(table, 40)?,
            next_interpreter: offset_at(64)?,
            first_thread: offset_at(72)?,
            thread: ThreadStateLayout {
                next: thread(2)?,
                frame: thread(4)?,
                pthread: thread(5)?,
                native_id: Some(thread(6)?),
                frame_in_cframe: None,
            },
            frame: FrameLayout {
                previous: frame(1)?,
                code: frame(2)?,
                instruction: frame(3)?,
                instruction_form: InstructionForm::Pointer { bytecode: code(9)? },
                grouping: Grouping::ShimFrame { owner: frame(5)? },
            },
            code: CodeLayout { file: code(1)?, name: code(3)?, line_table: code(4)?, first_line: code(5)? },
            string: PYTHON_3_12.string,
        })
    }
}
