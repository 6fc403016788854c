//! Intel's JIT profiling API, and the whole objects that LLVM reports through ITT.

use fathom_agent_journal::{Entry, Method};

use crate::{host, journal};

const LOAD: u32 = 13;
const UNLOAD: u32 = 14;
const UPDATE: u32 = 15;
const INLINE: u32 = 16;
const UPDATE_V2: u32 = 17;
const LOAD_V2: u32 = 21;
const LOAD_V3: u32 = 22;

const MAX_CODE_BYTES: usize = 256 << 10;
const MAX_LINES: usize = 1 << 16;
const MAX_OBJECT_BYTES: usize = 32 << 20;
const MAX_SECTIONS: usize = 1 << 16;
const SECTION_WORDS: usize = 6;

fn low(word: usize) -> usize {
    word as u32 as usize
}

/// Code may be execute-only, or in another process. Where the kernel cannot be asked, a profiler reads it later.
fn code_at(address: usize, size: usize) -> host::Bytes {
    let is_wanted = size <= MAX_CODE_BYTES && journal::has_room_for_code(size) && host::is_checked();
    host::bytes(address, if is_wanted { size } else { 0 })
}

/// Every form begins with ids, name, address, size and line count, and line table. They differ in what follows.
fn load(kind: u32, data: usize) -> Option<()> {
    let [ids, name, address, sizes, lines, sixth, seventh] = host::words(data)?;
    let eighth = || host::words::<1>(data.wrapping_add(56)).map_or(0, |[word]| word);
    let (parent, class, file, module) = match kind {
        LOAD => (0, seventh, eighth(), 0),
        INLINE => (ids >> 32, sixth, seventh, 0),
        _ => (0, sixth, seventh, eighth()),
    };
    let size = Some(low(sizes)).filter(|&size| size > 0 && address != 0)?;
    let [name, class, file, module] = [name, class, file, module].map(host::text);
    let (lines, code) =
        (host::bytes(lines, 8 * (sizes >> 32).min(MAX_LINES)), code_at(address, if parent == 0 { size } else { 0 }));
    let (id, parent, address, size) = (ids as u32, parent as u32, address as u64, size as u64);
    journal::append(Entry::Load(Method {
        id,
        parent,
        address,
        size,
        name: &name,
        class: &class,
        file: &file,
        module: &module,
        lines: &lines,
        code: &code,
    }));
    Some(())
}

fn update(id: usize, address: usize, size: usize) {
    let code = code_at(address, size);
    journal::append(Entry::Update(Method {
        id: id as u32,
        address: address as u64,
        size: size as u64,
        code: &code,
        ..Method::default()
    }));
}

/// A shutdown changes nothing: wasmtime sends one whenever an engine is dropped, and goes on loading code.
pub fn notify(kind: u32, data: usize) -> Option<()> {
    match kind {
        LOAD | LOAD_V2 | LOAD_V3 | INLINE => load(kind, data)?,
        // LLVM passes only the id.
        UNLOAD => journal::append(Entry::Unload { id: u32::from_ne_bytes(host::array(data)?) }),
        UPDATE => host::words(data).map(|[id, _, address, sizes]| update(id, address, low(sizes)))?,
        UPDATE_V2 => host::words(data).map(|[address, size]| update(0, address, low(size)))?,
        _ => {}
    }
    Some(())
}

/// An object keeps its id from its load to its unload.
fn key_of(object: &[usize; 10]) -> u64 {
    crate::objects::id_key([object[1], object[2], object[3]])
}

pub extern "C" fn load_object(object: usize) {
    let Some(object @ [.., elf, size, sections, count]) = host::words::<10>(object) else { return };
    let mut places = Vec::new();
    for index in 0..low(count).min(MAX_SECTIONS) {
        let Some([.., address, _size, offset]) =
            host::words::<SECTION_WORDS>(sections.wrapping_add(8 * SECTION_WORDS * index))
        else {
            break;
        };
        places.extend([offset, address].into_iter().flat_map(usize::to_le_bytes));
    }
    let elf = host::bytes(elf, if size <= MAX_OBJECT_BYTES { size } else { 0 });
    journal::append(Entry::Object { key: key_of(&object), sections: &places, elf: &elf });
}

pub extern "C" fn unload_object(object: usize) {
    host::words(object).inspect(|object| journal::append(Entry::ObjectGone { key: key_of(object) }));
}
