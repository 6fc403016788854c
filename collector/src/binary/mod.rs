//! An ELF file, or its image taken from a process: its identity, layout and unwind tables.

mod frames;
pub mod go;
mod image;
mod locate;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::{CompressionFormat, Object, ObjectSection, ObjectSegment, ObjectSymbol};

pub use image::dynamic_symbols;
pub use locate::{Identity, MappedFile, locate, vdso};

use crate::cache::Cache;
use crate::python;
use crate::sys::bytes::Bytes;
use crate::unwind::Cfi;

/// Smaller files are read whole, which needs no descriptor and survives their being overwritten.
const MAP_FROM_BYTES: u64 = 512 << 10;
const MAX_INFLATED_BYTES: u64 = 4 << 30;

/// What tells one version of a file from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified_ns: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let modified_ns = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Stamp { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified_ns }
    }

    /// The part that is stored with a run.
    pub fn text(&self) -> String {
        format!("{}:{}", self.size, self.modified_ns)
    }
}

#[derive(Clone, Copy, Debug)]
struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    /// With the zeros that follow the file's part.
    memory_size: u64,
    is_code: bool,
}

#[derive(Debug)]
pub struct Binary {
    pub bytes: Bytes,
    pub build_id: Option<Vec<u8>>,
    /// None for an image taken from memory.
    pub stamp: Option<Stamp>,
    /// Kept while the bytes are mapped, to notice when they are overwritten.
    file: Option<File>,
    segments: Vec<Segment>,
    entry: u64,
    /// The linker's stubs, for which only some linkers write unwind entries.
    stubs: Vec<Range<u64>>,
    /// For an image from memory, how far from its own addresses it was loaded.
    slide: u64,
    cfi: OnceLock<Cfi>,
    go: OnceLock<Option<go::Table>>,
    python: OnceLock<Option<python::Build>>,
    gdb_descriptor: OnceLock<Option<u64>>,
    is_node: OnceLock<bool>,
}

/// Opens a path that a target named: it may be a pipe or a device, which must not block or be disturbed.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let not_regular = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    path.metadata()?.is_file().then_some(()).ok_or_else(not_regular)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(not_regular()) }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Binary {
    pub fn open(path: &Path, cache: &Cache) -> io::Result<Arc<Binary>> {
        let (mut file, metadata) = open_regular(path)?;
        let stamp = Stamp::of(&metadata);
        if let Some(known) = cache.binaries.find(|key, _| *key == stamp) {
            return Ok(known);
        }
        let mut binary = if stamp.size < MAP_FROM_BYTES {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Binary::parse(bytes.into())?
        } else {
            Binary { file: Some(file.try_clone()?), ..Binary::parse(Bytes::map(&file)?)? }
        };
        binary.stamp = Some(stamp);
        let binary = Arc::new(binary);
        // Only the pages that are touched count of a mapped file.
        cache.binaries.insert(stamp, binary.clone(), stamp.size.clamp(64 << 10, 2 << 20));
        Ok(binary)
    }

    pub fn parse(bytes: Bytes) -> io::Result<Binary> {
        let elf = object::File::parse(&*bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            let is_code = segment.permissions().executable();
            Segment { address: segment.address(), offset, size, memory_size: segment.size(), is_code }
        });
        let segments = segments.collect();
        let build_id = elf.build_id().ok().flatten().filter(|id| id.len() >= 2).map(<[u8]>::to_vec);
        let entry = elf.entry();
        let stubs = elf
            .sections()
            .filter(|section| section.name().is_ok_and(|name| name.starts_with(".plt") || name == ".iplt"));
        let stubs = stubs.map(|section| section.address()..section.address().saturating_add(section.size())).collect();
        let (cfi, go, python, gdb_descriptor, is_node) = Default::default();
        Ok(Binary {
            bytes,
            build_id,
            stamp: None,
            file: None,
            segments,
            entry,
            stubs,
            slide: 0,
            cfi,
            go,
            python,
            gdb_descriptor,
            is_node,
        })
    }

    /// The build id as a run stores it.
    pub fn hex_id(&self) -> Option<String> {
        self.build_id.as_deref().map(hex)
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// False once the file has been overwritten in place, after which its bytes mean nothing.
    pub fn is_intact(&self) -> bool {
        self.file.as_ref().is_none_or(|file| file.metadata().is_ok_and(|now| Some(Stamp::of(&now)) == self.stamp))
    }

    /// The address that the file's symbols use for a file offset. Segments may share a page, as lld and mold lay
    /// them out, so this cannot be worked out once for a whole mapping.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| offset.wrapping_sub(segment.offset) < segment.size)?;
        Some(segment.address.wrapping_add(offset - segment.offset))
    }

    /// What the loader has added to the addresses that the file's symbols use. `code` is a mapping of its code.
    pub fn load_bias(&self, code: &MappedFile) -> Option<u64> {
        let mapped = code.offset..code.offset.saturating_add(code.end - code.start);
        let first = self.segments.iter().find(|segment| segment.is_code && mapped.contains(&segment.offset))?;
        Some((code.start + (first.offset - code.offset)).wrapping_sub(first.address))
    }

    /// The address that the file's symbols use for a runtime `address`, if that lies in any of its segments.
    pub fn loaded_address(&self, code: &MappedFile, address: u64) -> Option<u64> {
        let own = address.wrapping_sub(self.load_bias(code)?);
        self.segments.iter().any(|segment| own.wrapping_sub(segment.address) < segment.memory_size).then_some(own)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<Bytes> {
        let segment = self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)?;
        let within = address - segment.address;
        self.bytes.slice(segment.offset.checked_add(within)?, segment.size - within)
    }

    /// A section's contents, inflated if need be; None if it is absent. `elf` is `self.elf()`.
    pub fn section(&self, elf: &object::File, name: &str) -> Result<Option<Bytes>, String> {
        let old_style = || elf.section_by_name(&format!(".z{}", name.strip_prefix('.')?));
        let Some(section) = elf.section_by_name(name).or_else(old_style) else { return Ok(None) };
        let broken = |cause: &dyn std::fmt::Display| format!("its section {name} is broken ({cause})");
        let range = section.compressed_file_range().map_err(|cause| broken(&cause))?;
        if range.uncompressed_size == 0 {
            Ok(None)
        } else if range.format == CompressionFormat::None {
            self.bytes.slice(range.offset, range.uncompressed_size).map(Some).ok_or_else(|| broken(&"it is cut short"))
        } else if range.uncompressed_size > MAX_INFLATED_BYTES {
            Err(broken(&"it claims more than the limit of 4 GiB"))
        } else {
            section.uncompressed_data().map(|data| Some(data.into_owned().into())).map_err(|cause| broken(&cause))
        }
    }

    pub fn stubs(&self) -> &[Range<u64>] {
        &self.stubs
    }

    pub fn go(&self) -> Option<&go::Table> {
        self.go.get_or_init(|| go::Table::of(self)).as_ref()
    }

    pub fn python(&self) -> Option<&python::Build> {
        self.python.get_or_init(|| python::Build::of(self)).as_ref()
    }

    pub fn gdb_descriptor(&self) -> Option<u64> {
        *self.gdb_descriptor.get_or_init(|| crate::jit::gdb::descriptor_in(self))
    }

    pub fn is_node(&self) -> bool {
        *self.is_node.get_or_init(|| crate::jit::perf_map::is_node(self))
    }

    pub fn exports(&self, function: &str) -> bool {
        let is_it = |symbol: object::Symbol| symbol.is_definition() && symbol.name() == Ok(function);
        self.elf().is_some_and(|elf| elf.dynamic_symbols().any(is_it))
    }

    fn cfi(&self) -> &Cfi {
        self.cfi.get_or_init(|| Cfi::of(self))
    }
}
