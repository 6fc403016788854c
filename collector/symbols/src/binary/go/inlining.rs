//! The calls that Go's compiler has inlined, from each function's inline tree. With them a stripped program has the
//! frames that its own tracebacks have.

use super::{GoFunction, WORD_BYTES, func, module_data, u32_at, u64_at};
use crate::{Binary, Bytes, ModuleAddress};

/// The offset of `npcdata` in `_func`.
const PC_TABLE_COUNT: usize = 28;
/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const TREE_INDEX_TABLE: usize = 2;
const TREE_DATA: usize = 3;
const OFFSET_BYTES: usize = size_of::<u32>();
const MAX_DEPTH: usize = 100;

/// What changed with Go 1.20.
struct Layout {
    /// The position of `gofunc` among the words of `moduledata`.
    function_data_word: usize,
    /// The size of `inlinedCall`, and the offsets of its function's name and of the call's place in its caller.
    call_bytes: usize,
    name: usize,
    parent_pc: usize,
}

impl Layout {
    fn of(flags_field: usize) -> Layout {
        if flags_field == func::FLAGS_1_18 {
            Layout { function_data_word: 38, call_bytes: 20, name: 12, parent_pc: 16 }
        } else {
            Layout { function_data_word: 40, call_bytes: 16, name: 4, parent_pc: 8 }
        }
    }
}

/// A function at an address, which may be inlined into the next.
pub struct GoFrame {
    pub name: String,
    /// What has its file and line.
    pub address: ModuleAddress,
}

pub fn function_data(
    binary: &Binary,
    elf: &object::File,
    table_address: ModuleAddress,
    flags_field: usize,
) -> Option<Bytes> {
    let module = module_data(elf, table_address)?;
    binary.bytes_from(ModuleAddress(u64_at(module, WORD_BYTES * Layout::of(flags_field).function_data_word)?))
}

impl GoFunction<'_> {
    /// The frames at `address`, innermost first. If the inline tree makes no sense, that is only this function.
    pub fn frames(&self, address: ModuleAddress) -> Vec<GoFrame> {
        let own_frame = |address| GoFrame { name: self.name().unwrap_or_default(), address };
        match self.inlined_frames(address) {
            Some((mut frames, call_address)) => {
                frames.push(own_frame(call_address));
                frames
            }
            None => vec![own_frame(address)],
        }
    }

    /// Also returns the address that stands for the outermost of those calls.
    fn inlined_frames(&self, mut address: ModuleAddress) -> Option<(Vec<GoFrame>, ModuleAddress)> {
        let table = self.table;
        let layout = Layout::of(table.flags_field);
        // After the flags come a byte of padding and the count of `funcdata`, and then the offsets of both kinds.
        let data_count = usize::from(*table.bytes.get(self.record_at + table.flags_field + 2)?);
        let pc_tables = table.flags_field + 3;
        let pc_table_count = self.field(PC_TABLE_COUNT)?;
        if pc_table_count <= TREE_INDEX_TABLE || data_count <= TREE_DATA {
            return None;
        }
        let tree_offset = self.field(pc_tables + OFFSET_BYTES * (pc_table_count + TREE_DATA))?;
        let tree = table.function_data.as_ref()?.get(tree_offset..)?;

        let mut frames = Vec::new();
        while frames.len() < MAX_DEPTH {
            let index = self.value_at(pc_tables + OFFSET_BYTES * TREE_INDEX_TABLE, address)?;
            let Ok(index) = usize::try_from(index) else { return Some((frames, address)) };
            let call = tree.get(index * layout.call_bytes..)?;
            let name_at = table.names_at + u32_at(call, layout.name)? as usize;
            let is_start_of_name = table.bytes.get(name_at.checked_sub(1)?) == Some(&0);
            frames.push(GoFrame { name: table.string_at(name_at).filter(|_| is_start_of_name)?, address });
            address = self.range.start + u32_at(call, layout.parent_pc)?.into();
            if !self.range.contains(&address) {
                return None;
            }
        }
        None
    }
}
