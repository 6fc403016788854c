//! Looks up a binary's `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use super::Step;
use super::rule::{Cfa, Rule, Saved};
use crate::arch::{PC, REGISTER_COUNT};
use crate::binary::Binary;
use crate::sys::bytes::Bytes;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;
/// The first address and section offset of each entry, in order.
type Index = Vec<(u64, usize)>;

#[derive(Debug, Default)]
pub struct Cfi {
    bases: BaseAddresses,
    eh_frame: Bytes,
    /// The linker's own index of `.eh_frame`. Static programs often lack it, and get `eh_index`.
    eh_header: Option<Bytes>,
    eh_index: Index,
    debug_frame: Bytes,
    debug_index: Index,
}

impl Cfi {
    /// What cannot be read is left empty.
    pub fn of(binary: &Binary) -> Cfi {
        let mut cfi = Cfi::default();
        let Some(elf @ object::File::Elf64(_)) = binary.elf() else { return cfi };
        if cfi.use_header(binary, &elf).is_none()
            && let Some(section) = elf.section_by_name(".eh_frame")
        {
            cfi.bases = BaseAddresses::default().set_eh_frame(section.address());
            cfi.eh_frame = binary.section(&elf, ".eh_frame").ok().flatten().unwrap_or_default();
            cfi.eh_index = index(&cfi.eh_frame(), &cfi.bases);
        }
        cfi.debug_frame = binary.section(&elf, ".debug_frame").ok().flatten().unwrap_or_default();
        cfi.debug_index = index(&cfi.debug_frame(), &cfi.bases);
        cfi
    }

    /// Goes through the program headers, which an image from memory has too.
    fn use_header(&mut self, binary: &Binary, elf: &object::File) -> Option<()> {
        let object::File::Elf64(file) = elf else { return None };
        let is_header =
            |header: &&object::elf::ProgramHeader64<_>| header.p_type(file.endian()) == object::elf::PT_GNU_EH_FRAME;
        let address = file.elf_program_headers().iter().find(is_header)?.p_vaddr(file.endian());
        let (bytes, bases) = (binary.bytes_from(address)?, BaseAddresses::default().set_eh_frame_hdr(address));
        let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, 8).ok()?;
        header.table()?;
        let frame_address = header.eh_frame_ptr().direct().ok()?;
        self.eh_frame = binary.bytes_from(frame_address)?;
        self.bases = bases.set_eh_frame(frame_address);
        self.eh_header = Some(bytes);
        Some(())
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        EhFrame::new(&self.eh_frame, LittleEndian)
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        DebugFrame::new(&self.debug_frame, LittleEndian)
    }

    fn eh_entry(&self, address: u64) -> Option<Fde<'_>> {
        let Some(header) = &self.eh_header else { return self.indexed(&self.eh_frame(), &self.eh_index, address) };
        let header = EhFrameHdr::new(header, LittleEndian).parse(&self.bases, 8).ok()?;
        header.table()?.fde_for_address(&self.eh_frame(), &self.bases, address, EhFrame::cie_from_offset).ok()
    }

    fn debug_entry(&self, address: u64) -> Option<Fde<'_>> {
        self.indexed(&self.debug_frame(), &self.debug_index, address)
    }

    fn indexed<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S, index: &Index, address: u64) -> Option<Fde<'a>> {
        let (_, offset) = index[index.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok().filter(|fde| fde.contains(address))
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let fde = self.eh_entry(address).or_else(|| self.debug_entry(address))?;
        Some(fde.initial_address()..fde.end_address())
    }

    pub fn step(&self, address: u64) -> Option<Step> {
        match self.eh_entry(address) {
            Some(fde) => self.row(&self.eh_frame(), &fde, address),
            None => self.row(&self.debug_frame(), &self.debug_entry(address)?, address),
        }
    }

    fn row<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S, fde: &Fde<'a>, address: u64) -> Option<Step> {
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        if row.register(gimli::Register(PC))? == RegisterRule::Undefined {
            return Some(Step::Root);
        }
        let program = |expression: &UnwindExpression<usize>| Some(Box::from(expression.get(section).ok()?.0.slice()));
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(register.0, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(program(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers().filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT) {
            let place = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Saved::At(*offset),
                RegisterRule::ValOffset(offset) => Saved::IsCfaPlus(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => Saved::AtExpression(program(expression)?),
                RegisterRule::ValExpression(expression) => Saved::IsExpression(program(expression)?),
                _ => Saved::Lost,
            };
            saved.push((register.0, place));
        }
        Some(Step::Cfi(Rule { cfa, saved, is_signal_frame: fde.is_signal_trampoline() }))
    }
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.len() > 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}
