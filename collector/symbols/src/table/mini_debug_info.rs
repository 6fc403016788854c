//! MiniDebugInfo: Fedora and its kin keep the symbols that they strip in `.gnu_debugdata`, an xz-compressed ELF file.

use std::io::{self, Write};

use crate::Binary;

const MAX_UNPACKED_BYTES: usize = 256 << 20;

/// The bytes of the embedded ELF file. `elf` is `binary.elf()`.
pub fn unpack(binary: &Binary, elf: &object::File) -> Option<Vec<u8>> {
    let packed = binary.section(elf, ".gnu_debugdata").ok()??;
    let mut unpacked = BoundedBuffer(Vec::new());
    lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).ok()?;
    Some(unpacked.0)
}

struct BoundedBuffer(Vec<u8>);

impl Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_UNPACKED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
