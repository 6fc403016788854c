//! Where one JVM keeps what is read of it. A `usize` is a field's offset or a size, and a `u64` a static's address.
//!
//! Where versions differ, the fields that the tables have decide, and not the version's number.

use super::tables::{Found, Tables};

pub struct Layout {
    pub major_version: u64,
    /// Holds the address to which the first Java frame of a call from C returns.
    pub call_stub_return: u64,
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub nmethod: NmethodLayout,
    pub method: MethodLayout,
    pub interpreter: InterpreterLayout,
    pub flags: FlagLayout,
    /// Without it, a virtual thread's outer frames are not read.
    pub narrow_oops: Found<NarrowOopLayout>,
}

/// The code cache is a few heaps of blocks, each with a map from its segments to their block.
pub struct HeapLayout {
    pub heaps: u64,
    pub array_length: usize,
    pub array_data: usize,
    pub low: usize,
    pub high: usize,
    pub segment_map: usize,
    pub segment_shift: usize,
    pub block_is_used: usize,
    pub block_bytes: usize,
}

/// How a blob says where one of its parts begins.
#[derive(Clone, Copy)]
pub enum Part {
    /// This field is a pointer to it.
    Pointer(usize),
    /// This field is its distance from the blob.
    InBlob(usize),
    /// The second field is its distance from where the first points.
    Behind(usize, usize),
    /// The first field is a distance from the blob, and the second, of 16 bits, one from there.
    InData(usize, usize),
}

pub struct BlobLayout {
    pub name: usize,
    pub size: usize,
    pub frame_words: usize,
    /// It has 16 or 32 bits, of which the low 16 are read.
    pub frame_complete: usize,
    pub code_begin: Part,
    pub code_end: Part,
}

pub struct NmethodLayout {
    pub bytes: usize,
    pub method: usize,
    pub compile_id: usize,
    pub original_pc: usize,
    pub deopt_handlers: Vec<Part>,
    pub stubs: Part,
    pub metadata: Part,
    pub scopes: Part,
    pub pc_descs: Part,
    pub pc_descs_end: Part,
    pub pc_desc_bytes: usize,
    pub pc_desc_offset: usize,
    pub pc_desc_scope: usize,
    pub oop_maps: usize,
    pub oop_map_count: usize,
}

pub struct MethodLayout {
    pub const_method: usize,
    pub const_method_bytes: usize,
    pub constants: usize,
    pub const_method_words: usize,
    pub flags: usize,
    pub code_size: usize,
    pub name_index: usize,
    pub signature_index: usize,
    pub pool_bytes: usize,
    pub pool_holder: usize,
    pub source_file_index: Option<usize>,
    pub class_name: usize,
    pub symbol_length: usize,
    pub symbol_body: usize,
}

/// The interpreter is a queue of codelets: one for each bytecode, and one for each way to enter a method.
pub struct InterpreterLayout {
    pub queue: u64,
    pub buffer: usize,
    pub queue_end: usize,
    pub codelet_size: usize,
}

/// The array of `-XX` flags.
pub struct FlagLayout {
    pub array: u64,
    pub count: u64,
    pub bytes: usize,
    pub name: usize,
    pub value: usize,
    pub origin: usize,
}

#[derive(Clone, Copy)]
pub struct NarrowOopLayout {
    pub base: u64,
    pub shift: u64,
}

impl Layout {
    pub fn of(tables: &Tables) -> Found<Layout> {
        Ok(Layout {
            major_version: tables.address("Abstract_VM_Version::_vm_major_version")?,
            call_stub_return: tables.address("StubRoutines::_call_stub_return_address")?,
            heap: heap(tables)?,
            blob: blob(tables)?,
            nmethod: nmethod(tables)?,
            method: method(tables)?,
            interpreter: InterpreterLayout {
                queue: tables.address("AbstractInterpreter::_code")?,
                buffer: tables.offset("StubQueue::_stub_buffer")?,
                queue_end: tables.offset("StubQueue::_queue_end")?,
                codelet_size: tables.offset("InterpreterCodelet::_size")?,
            },
            flags: FlagLayout {
                array: tables.address("JVMFlag::flags")?,
                count: tables.address("JVMFlag::numFlags")?,
                bytes: tables.size("JVMFlag")?,
                name: tables.offset("JVMFlag::_name")?,
                value: tables.offset("JVMFlag::_addr")?,
                origin: tables.offset("JVMFlag::_flags")?,
            },
            narrow_oops: narrow_oops(tables),
        })
    }
}

fn heap(tables: &Tables) -> Found<HeapLayout> {
    let memory = tables.offset("CodeHeap::_memory")?;
    let low = tables.offset("VirtualSpace::_low")?;
    Ok(HeapLayout {
        heaps: tables.address("CodeCache::_heaps")?,
        array_length: tables.offset("GrowableArrayBase::_len").or(tables.offset("GenericGrowableArray::_len"))?,
        array_data: tables.offset("GrowableArray<int>::_data")?,
        low: memory + low,
        high: memory + tables.offset("VirtualSpace::_high_boundary")?,
        segment_map: tables.offset("CodeHeap::_segmap")? + low,
        segment_shift: tables.offset("CodeHeap::_log2_segment_size")?,
        block_is_used: tables.offset("HeapBlock::Header::_used")?,
        block_bytes: tables.size("HeapBlock")?,
    })
}

fn blob(tables: &Tables) -> Found<BlobLayout> {
    let pointer_or_distance =
        |pointer, distance| tables.offset(pointer).map(Part::Pointer).or(tables.offset(distance).map(Part::InBlob));
    Ok(BlobLayout {
        name: tables.offset("CodeBlob::_name")?,
        size: tables.offset("CodeBlob::_size")?,
        frame_words: tables.offset("CodeBlob::_frame_size")?,
        frame_complete: tables.offset("CodeBlob::_frame_complete_offset")?,
        code_begin: pointer_or_distance("CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
        code_end: pointer_or_distance("CodeBlob::_code_end", "CodeBlob::_data_offset")?,
    })
}

fn nmethod(tables: &Tables) -> Found<NmethodLayout> {
    let pc_descs = tables.offset("nmethod::_scopes_pcs_offset")?;
    // JDK 23 moved the debug information out of the code cache, and JDK 25 the table of metadata.
    let (scopes, pc_descs, pc_descs_end, metadata) = match tables.offset("nmethod::_immutable_data") {
        Ok(data) => {
            let scopes = Part::Behind(data, tables.offset("nmethod::_scopes_data_offset")?);
            let metadata = match tables.offset("CodeBlob::_mutable_data") {
                Ok(data) => Part::Behind(data, tables.offset("CodeBlob::_relocation_size")?),
                Err(_) => {
                    Part::InData(tables.offset("CodeBlob::_data_offset")?, tables.offset("nmethod::_metadata_offset")?)
                }
            };
            (scopes, Part::Behind(data, pc_descs), scopes, metadata)
        }
        Err(_) => (
            Part::Pointer(tables.offset("CompiledMethod::_scopes_data_begin")?),
            Part::InBlob(pc_descs),
            Part::InBlob(tables.offset("nmethod::_dependencies_offset")?),
            Part::InBlob(tables.offset("nmethod::_metadata_offset")?),
        ),
    };
    let deopt_handlers = [
        tables.offset("CompiledMethod::_deopt_handler_begin").map(Part::Pointer),
        tables.offset("CompiledMethod::_deopt_mh_handler_begin").map(Part::Pointer),
        tables.offset("nmethod::_deopt_handler_offset").map(Part::InBlob),
        tables.offset("nmethod::_deopt_mh_handler_offset").map(Part::InBlob),
    ];
    Ok(NmethodLayout {
        bytes: tables.size("nmethod")?,
        method: tables.offset("CompiledMethod::_method").or(tables.offset("nmethod::_method"))?,
        compile_id: tables.offset("nmethod::_compile_id")?,
        original_pc: tables.offset("nmethod::_orig_pc_offset")?,
        deopt_handlers: deopt_handlers.into_iter().flatten().collect(),
        stubs: Part::InBlob(tables.offset("nmethod::_stub_offset")?),
        metadata,
        scopes,
        pc_descs,
        pc_descs_end,
        pc_desc_bytes: tables.size("PcDesc")?.max(1),
        pc_desc_offset: tables.offset("PcDesc::_pc_offset")?,
        pc_desc_scope: tables.offset("PcDesc::_scope_decode_offset")?,
        oop_maps: tables.offset("CodeBlob::_oop_maps")?,
        oop_map_count: tables.offset("ImmutableOopMapSet::_count")?,
    })
}

fn method(tables: &Tables) -> Found<MethodLayout> {
    Ok(MethodLayout {
        const_method: tables.offset("Method::_constMethod")?,
        const_method_bytes: tables.size("ConstMethod")?,
        constants: tables.offset("ConstMethod::_constants")?,
        const_method_words: tables.offset("ConstMethod::_constMethod_size")?,
        flags: tables.offset("ConstMethod::_flags").or(tables.offset("ConstMethod::_flags._flags"))?,
        code_size: tables.offset("ConstMethod::_code_size")?,
        name_index: tables.offset("ConstMethod::_name_index")?,
        signature_index: tables.offset("ConstMethod::_signature_index")?,
        pool_bytes: tables.size("ConstantPool")?,
        pool_holder: tables.offset("ConstantPool::_pool_holder")?,
        source_file_index: tables.offset("ConstantPool::_source_file_name_index").ok(),
        class_name: tables.offset("Klass::_name")?,
        symbol_length: tables.offset("Symbol::_length")?,
        symbol_body: tables.offset("Symbol::_body")?,
    })
}

fn narrow_oops(tables: &Tables) -> Found<NarrowOopLayout> {
    Ok(NarrowOopLayout {
        base: tables.address("CompressedOops::_narrow_oop._base").or(tables.address("CompressedOops::_base"))?,
        shift: tables.address("CompressedOops::_narrow_oop._shift").or(tables.address("CompressedOops::_shift"))?,
    })
}
