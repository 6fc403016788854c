//! Where CPython 3.8 to 3.14 keep what a stack is read from, in release builds for x86-64.

/// How a frame tells where in its code it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// A 32-bit index, in units of this many bytes.
    Index { unit: u64 },
    /// A pointer into the bytecode, which begins at this offset of the code object.
    Pointer { bytecode: u64 },
}

/// How Python frames pair with the native frames of the function that evaluates them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// One native frame each.
    OneToOne,
    /// A chain of `_PyCFrame` on the native stack, and a flag at this offset on the last frame of each.
    EntryFlag(u64),
    /// A frame of its own on the native stack, whose owner at this offset is at least `SHIM_OWNER`.
    Shim(u64),
}

pub const SHIM_OWNER: u8 = 3;
/// The most bytes of a thread state, a frame and a code object that hold these fields.
pub const THREAD_BYTES: usize = 192;
pub const CODE_BYTES: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub minor: u8,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub pthread: u64,
    pub native_id: Option<u64>,
    /// In the thread state: the current frame, or with `frame_in_cframe` a structure that has it.
    pub frame: u64,
    pub frame_in_cframe: Option<u64>,
    pub previous: u64,
    pub code: u64,
    pub position: (u64, Position),
    pub pairing: Pairing,
    pub file: u64,
    /// The qualified name, where there is one.
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    /// Where a compact string has its characters: an ASCII one, and any other.
    pub characters: (u64, u64),
}

const PYTHON_3_8: Layout = Layout {
    minor: 8,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    pthread: 176,
    native_id: None,
    frame: 24,
    frame_in_cframe: None,
    previous: 24,
    code: 32,
    position: (104, Position::Index { unit: 1 }),
    pairing: Pairing::OneToOne,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    characters: (48, 72),
};

const PYTHON_3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    pthread: 152,
    native_id: Some(160),
    frame: 56,
    frame_in_cframe: Some(8),
    previous: 48,
    position: (56, Position::Pointer { bytecode: 184 }),
    pairing: Pairing::EntryFlag(68),
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    ..PYTHON_3_8
};

const PYTHON_3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    pthread: 136,
    native_id: Some(144),
    frame_in_cframe: Some(0),
    previous: 8,
    code: 0,
    position: (56, Position::Pointer { bytecode: 192 }),
    pairing: Pairing::Shim(70),
    first_line: 68,
    characters: (40, 56),
    ..PYTHON_3_11
};

/// From 3.13 on, `_PyRuntime` begins with a table of offsets. These are the places in it, by minor version, of: the
/// first thread and next interpreter; a thread's next, frame, pthread and tid; a frame's previous, code, position and
/// owner; and a code object's file, qualified name, line table, first line and bytecode.
const TABLES: [(u8, [usize; 15]); 2] = [
    (13, [72, 64, 168, 184, 192, 200, 232, 240, 248, 264, 280, 296, 304, 312, 344]),
    (14, [72, 64, 192, 208, 216, 224, 256, 264, 272, 288, 320, 336, 344, 352, 384]),
];

impl Layout {
    /// `runtime` is the start of `_PyRuntime` as the file has it. The error completes "Python's frames are missing, as".
    pub fn of(minor: u8, runtime: &[u8]) -> Result<Layout, String> {
        match minor {
            8 | 9 => Ok(Layout { minor, ..PYTHON_3_8 }),
            10 => Ok(Layout { minor, position: (96, Position::Index { unit: 2 }), ..PYTHON_3_8 }),
            11 => Ok(PYTHON_3_11),
            12 => Ok(PYTHON_3_12),
            _ => {
                let (_, places) = TABLES
                    .iter()
                    .find(|(known, _)| *known == minor)
                    .ok_or_else(|| format!("Fathom does not know the layout of version 3.{minor}"))?;
                Self::from_table(minor, places, runtime)
                    .ok_or_else(|| "it is a free-threaded build, or its table of offsets is damaged".to_owned())
            }
        }
    }

    fn from_table(minor: u8, places: &[usize; 15], table: &[u8]) -> Option<Layout> {
        let word = |at: usize| Some(u64::from_le_bytes(*table.get(at..)?.first_chunk()?));
        (table.starts_with(b"xdebugpy") && word(16)? == 0).then_some(())?;
        let offsets =
            places.iter().map(|&at| word(at).filter(|&offset| offset < 1 << 20)).collect::<Option<Vec<_>>>()?;
        let [
            first_thread,
            next_interpreter,
            next_thread,
            frame,
            pthread,
            native_id,
            previous,
            code,
            position,
            owner,
            file,
            name,
            line_table,
            first_line,
            bytecode,
        ] = offsets[..]
        else {
            return None;
        };
        Some(Layout {
            minor,
            first_interpreter: word(40)?,
            next_interpreter,
            first_thread,
            next_thread,
            pthread,
            native_id: Some(native_id),
            frame,
            frame_in_cframe: None,
            previous,
            code,
            position: (position, Position::Pointer { bytecode }),
            pairing: Pairing::Shim(owner),
            file,
            name,
            first_line,
            line_table,
            characters: PYTHON_3_12.characters,
        })
    }
}
