//! Looks up DWARF call frame information (CFI) in a binary's `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use fathom_unwind::{Cfa, CfiRule, Processor, RegisterRule, UnwindRule};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use crate::{Binary, Bytes, ModuleAddress};

const ADDRESS_BYTES: u8 = 8;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
/// A frame description entry: the CFI of one function.
type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;

#[derive(Debug, Default)]
pub struct CfiTables {
    bases: BaseAddresses,
    eh_frame: Bytes,
    /// The linker's own index of `.eh_frame`. Static programs often lack it, and get `eh_frame_index`.
    eh_frame_hdr: Option<Bytes>,
    eh_frame_index: FdeIndex,
    debug_frame: Bytes,
    debug_frame_index: FdeIndex,
}

impl CfiTables {
    /// Finds a binary's tables. What cannot be read is left empty.
    pub fn of(binary: &Binary) -> CfiTables {
        let Some(elf @ object::File::Elf64(_)) = binary.elf() else { return CfiTables::default() };
        let mut tables = CfiTables::from_eh_frame_hdr(binary, &elf)
            .or_else(|| CfiTables::from_eh_frame_section(binary, &elf))
            .unwrap_or_default();
        tables.debug_frame = section_or_empty(binary, &elf, ".debug_frame");
        tables.debug_frame_index = FdeIndex::of(&tables.debug_frame(), &tables.bases);
        tables
    }

    /// Finds `.eh_frame` through the program headers, which an image from memory has too.
    fn from_eh_frame_hdr(binary: &Binary, elf: &object::File) -> Option<CfiTables> {
        let object::File::Elf64(file) = elf else { return None };
        let endian = file.endian();
        let segment = file.elf_program_headers().iter().find(|header| header.p_type(endian) == PT_GNU_EH_FRAME)?;
        let header_address = segment.p_vaddr(endian);
        let header_bytes = binary.bytes_from(ModuleAddress(header_address))?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(&header_bytes, LittleEndian).parse(&bases, ADDRESS_BYTES).ok()?;
        // A header without its search table is of no use.
        header.table()?;
        let eh_frame_address = header.eh_frame_ptr().direct().ok()?;
        Some(CfiTables {
            bases: bases.set_eh_frame(eh_frame_address),
            eh_frame: binary.bytes_from(ModuleAddress(eh_frame_address))?,
            eh_frame_hdr: Some(header_bytes),
            ..CfiTables::default()
        })
    }

    fn from_eh_frame_section(binary: &Binary, elf: &object::File) -> Option<CfiTables> {
        let bases = BaseAddresses::default().set_eh_frame(elf.section_by_name(".eh_frame")?.address());
        let eh_frame = section_or_empty(binary, elf, ".eh_frame");
        let eh_frame_index = FdeIndex::of(&EhFrame::new(&eh_frame, LittleEndian), &bases);
        Some(CfiTables { bases, eh_frame, eh_frame_index, ..CfiTables::default() })
    }

    pub fn function_around(&self, address: ModuleAddress) -> Option<Range<ModuleAddress>> {
        let fde = self.fde_in_eh_frame(address).or_else(|| self.fde_in_debug_frame(address))?;
        Some(ModuleAddress(fde.initial_address())..ModuleAddress(fde.end_address()))
    }

    pub fn unwind_rule(&self, processor: Processor, address: ModuleAddress) -> Option<UnwindRule> {
        // aarch64's tables have an instruction of their own, which says that the return address is signed.
        let vendor = if processor == Processor::Aarch64 { Vendor::AArch64 } else { Vendor::Default };
        if let Some(fde) = self.fde_in_eh_frame(address) {
            let mut section = self.eh_frame();
            section.set_vendor(vendor);
            return self.rule_in(processor, &section, &fde, address);
        }
        let mut section = self.debug_frame();
        section.set_vendor(vendor);
        self.rule_in(processor, &section, &self.fde_in_debug_frame(address)?, address)
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        EhFrame::new(&self.eh_frame, LittleEndian)
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        DebugFrame::new(&self.debug_frame, LittleEndian)
    }

    fn fde_in_eh_frame(&self, address: ModuleAddress) -> Option<Fde<'_>> {
        let Some(header) = &self.eh_frame_hdr else {
            return self.eh_frame_index.find(&self.eh_frame(), &self.bases, address);
        };
        let header = EhFrameHdr::new(header, LittleEndian).parse(&self.bases, ADDRESS_BYTES).ok()?;
        header.table()?.fde_for_address(&self.eh_frame(), &self.bases, address.0, EhFrame::cie_from_offset).ok()
    }

    fn fde_in_debug_frame(&self, address: ModuleAddress) -> Option<Fde<'_>> {
        self.debug_frame_index.find(&self.debug_frame(), &self.bases, address)
    }

    /// Copies the row for `address` out of gimli's form, which borrows from the section.
    fn rule_in<'a>(
        &self,
        processor: Processor,
        section: &impl UnwindSection<Slice<'a>>,
        fde: &Fde<'a>,
        address: ModuleAddress,
    ) -> Option<UnwindRule> {
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, &self.bases, &mut context, address.0).ok()?;
        let column = fde.cie().return_address_register();
        match row.register(column) {
            Some(gimli::RegisterRule::Undefined) => return Some(UnwindRule::Root),
            // Without a rule, it is still in the link register, if there is one.
            None if processor == Processor::X86_64 => return None,
            _ => {}
        }
        let program = |expression: &UnwindExpression<usize>| Some(Box::from(expression.get(section).ok()?.0.slice()));
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::RegisterAndOffset { register: register.0, offset: *offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(program(expression)?),
        };
        let mut registers = Vec::new();
        for (gimli::Register(register), rule) in row.registers() {
            if usize::from(*register) >= processor.register_count() {
                continue;
            }
            let rule = match rule {
                gimli::RegisterRule::SameValue => continue,
                gimli::RegisterRule::Offset(offset) => RegisterRule::Offset(*offset),
                gimli::RegisterRule::ValOffset(offset) => RegisterRule::ValOffset(*offset),
                gimli::RegisterRule::Register(other) => RegisterRule::Register(other.0),
                gimli::RegisterRule::Expression(expression) => RegisterRule::Expression(program(expression)?),
                gimli::RegisterRule::ValExpression(expression) => RegisterRule::ValExpression(program(expression)?),
                _ => RegisterRule::Undefined,
            };
            registers.push((*register, rule));
        }
        // Assembly may keep its return address in another register for all of a function.
        if processor == Processor::Aarch64
            && column.0 != processor.return_address_column()
            && row.register(column).is_none()
        {
            registers.push((processor.return_address_column(), RegisterRule::Register(column.0)));
        }
        Some(UnwindRule::Cfi(CfiRule { cfa, registers, is_signal_frame: fde.is_signal_trampoline() }))
    }
}

fn section_or_empty(binary: &Binary, elf: &object::File, name: &str) -> Bytes {
    binary.section(elf, name).ok().flatten().unwrap_or_default()
}

/// The FDEs of a section, in order of address.
#[derive(Debug, Default)]
struct FdeIndex(Vec<FdePosition>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct FdePosition {
    start: ModuleAddress,
    section_offset: usize,
}

impl FdeIndex {
    fn of<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> FdeIndex {
        let mut positions = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.len() > 0
            {
                positions
                    .push(FdePosition { start: ModuleAddress(fde.initial_address()), section_offset: fde.offset() });
            }
        }
        positions.sort_unstable();
        FdeIndex(positions)
    }

    fn find<'a, S>(&self, section: &S, bases: &BaseAddresses, address: ModuleAddress) -> Option<Fde<'a>>
    where
        S: UnwindSection<Slice<'a>>,
    {
        let index = self.0.partition_point(|position| position.start <= address).checked_sub(1)?;
        let fde = section.fde_from_offset(bases, self.0[index].section_offset.into(), S::cie_from_offset).ok()?;
        fde.contains(address.0).then_some(fde)
    }
}
