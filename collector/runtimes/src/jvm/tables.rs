//! The tables in which HotSpot describes its own structures for debuggers: `gHotSpotVMStructs` and `gHotSpotVMTypes`.

use rustc_hash::FxHashMap;

use super::library::Library;
use super::memory::VmMemory;
use crate::bytes::{u32_at, u64_at};

/// The tables of JDK 25 have about a fifth of this.
const MAX_ENTRIES: usize = 4096;
const MAX_ENTRY_BYTES: usize = 128;
/// No structure that is read is larger.
const MAX_STRUCTURE_BYTES: usize = 4096;

/// The error is the name of an entry that the tables lack.
pub type Found<T> = Result<T, &'static str>;

#[derive(Default)]
pub struct Tables {
    /// These two are by names such as `CodeBlob::_size`.
    offsets: FxHashMap<String, u64>,
    statics: FxHashMap<String, u64>,
    sizes: FxHashMap<String, u64>,
}

impl Tables {
    /// None if they cannot be read. While the library is being loaded, they may be incomplete.
    pub fn read(library: &Library, memory: &VmMemory) -> Option<Tables> {
        let exported = |name: &str| memory.u64(library.variable(&format!("gHotSpotVM{name}"))?, 0);
        let column = |name: &str| exported(name).map(|offset| offset as usize);
        let name_at = |entry: &[u8], column| library.string(u64_at(entry, column).filter(|&at| at != 0)?, memory);
        let entries = |table: &str, stride: &str| {
            let stride = column(stride).filter(|stride| (1..=MAX_ENTRY_BYTES).contains(stride))?;
            Some((memory.up_to(exported(table)?, stride * MAX_ENTRIES), stride))
        };
        let mut tables = Tables::default();

        let type_column = column("StructEntryTypeNameOffset")?;
        let field_column = column("StructEntryFieldNameOffset")?;
        let is_static_column = column("StructEntryIsStaticOffset")?;
        let offset_column = column("StructEntryOffsetOffset")?;
        let address_column = column("StructEntryAddressOffset")?;
        let (bytes, stride) = entries("Structs", "StructEntryArrayStride")?;
        for entry in bytes.chunks_exact(stride) {
            let (Some(class), Some(field)) = (name_at(entry, type_column), name_at(entry, field_column)) else { break };
            if u32_at(entry, is_static_column)? == 0 {
                tables.offsets.insert(format!("{class}::{field}"), u64_at(entry, offset_column)?);
            } else {
                tables.statics.insert(format!("{class}::{field}"), u64_at(entry, address_column)?);
            }
        }

        let name_column = column("TypeEntryTypeNameOffset")?;
        let size_column = column("TypeEntrySizeOffset")?;
        let (bytes, stride) = entries("Types", "TypeEntryArrayStride")?;
        for entry in bytes.chunks_exact(stride) {
            let Some(name) = name_at(entry, name_column) else { break };
            tables.sizes.insert(name, u64_at(entry, size_column)?);
        }
        Some(tables)
    }

    pub fn offset(&self, field: &'static str) -> Found<usize> {
        within_structure(self.offsets.get(field)).ok_or(field)
    }

    /// The address of a static field.
    pub fn address(&self, field: &'static str) -> Found<u64> {
        self.statics.get(field).copied().filter(|&address| address != 0).ok_or(field)
    }

    pub fn size(&self, name: &'static str) -> Found<usize> {
        within_structure(self.sizes.get(name)).ok_or(name)
    }
}

fn within_structure(bytes: Option<&u64>) -> Option<usize> {
    bytes.map(|&bytes| bytes as usize).filter(|&bytes| bytes <= MAX_STRUCTURE_BYTES)
}
