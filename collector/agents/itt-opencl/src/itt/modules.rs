//! The whole ELF objects that LLVM's JIT reports through ITT.

use fathom_agent_journal::Entry;

use crate::intel_abi::{ModuleObject, SectionInfo};
use crate::{journal, memory};

const MAX_OBJECT_BYTES: usize = 32 << 20;
const MAX_SECTIONS: usize = 1 << 16;

pub extern "C" fn load(module: usize) {
    let Some(module) = memory::read::<ModuleObject>(module) else { return };
    let mut sections = Vec::new();
    for index in 0..MAX_SECTIONS.min(module.section_count as usize) {
        let address = module.sections.wrapping_add(index * size_of::<SectionInfo>());
        let Some(section) = memory::read::<SectionInfo>(address) else { break };
        sections.extend(section.file_offset.to_le_bytes());
        sections.extend(section.address.to_le_bytes());
    }
    let elf_bytes = if module.elf_bytes <= MAX_OBJECT_BYTES { module.elf_bytes } else { 0 };
    let elf = memory::read_bytes(module.elf, elf_bytes);
    journal::append(Entry::Object { key: module.id.key(), sections: &sections, elf: &elf });
}

pub extern "C" fn unload(module: usize) {
    if let Some(module) = memory::read::<ModuleObject>(module) {
        journal::append(Entry::ObjectGone { key: module.id.key() });
    }
}
