//! The bytes of the file that is imported: unpacked, decoded, and within the limits on size.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use fathom_core::Result;
use flate2::read::MultiGzDecoder;

use crate::error::unreadable;
use crate::limits::{SizeLimit, UnpackProgress};

/// A format is detected from this much of a file.
const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How many times a file is unpacked. A pprof file is gzipped to begin with, and may have been once more.
const MAX_GZIP_LAYERS: usize = 2;
/// The highest compression ratio that is accepted. The most that gzip can reach is 1,032, on one repeated byte.
const MAX_GZIP_RATIO: u64 = 500;
const STREAMED_LIMIT: SizeLimit = SizeLimit { gibibytes: 32, subject: "for a file", max_ratio: MAX_GZIP_RATIO };
const IN_MEMORY_LIMIT: SizeLimit = SizeLimit { gibibytes: 1, subject: "for JSON and pprof", max_ratio: MAX_GZIP_RATIO };

/// A stream whose head, its first bytes, can be looked at before they are read.
pub struct Input {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read>,
    read_bytes: u64,
    raw_file: RawFile,
    limit: SizeLimit,
}

/// The file under all layers of gzip and decoding.
#[derive(Clone)]
struct RawFile {
    read_bytes: Rc<Cell<u64>>,
    /// Unknown for a pipe.
    size: Option<u64>,
    is_gzip: bool,
}

impl Input {
    /// Opens `file`, and unpacks it if it is gzipped. `size` is None for a pipe.
    pub fn open(file: impl Read + 'static, size: Option<u64>) -> Result<Input> {
        let mut raw_file = RawFile { read_bytes: Rc::default(), size, is_gzip: false };
        let file = CountingReader { file, read_bytes: raw_file.read_bytes.clone() };
        let mut input = Input::new(Box::new(file), raw_file.clone())?;
        for _ in 0..MAX_GZIP_LAYERS {
            if input.head().starts_with(&GZIP_MAGIC) {
                raw_file.is_gzip = true;
                input = Input::new(Box::new(MultiGzDecoder::new(input)), raw_file.clone())?;
            }
        }
        input.check_limit()?;
        Ok(input)
    }

    fn new(mut stream: Box<dyn Read>, raw_file: RawFile) -> Result<Input> {
        let mut head = Vec::new();
        stream.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        Ok(Input { head: Cursor::new(head), rest: stream, read_bytes: 0, raw_file, limit: STREAMED_LIMIT })
    }

    /// Converts from the encoding that a byte order mark names, and drops the mark.
    pub fn into_utf8(self) -> Result<Input> {
        let raw_file = self.raw_file.clone();
        let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self);
        Input::new(Box::new(decoder), raw_file)
    }

    /// The size of the stream. None for a pipe or a gzip stream.
    pub fn size(&self) -> Option<u64> {
        if self.raw_file.is_gzip { None } else { self.raw_file.size }
    }

    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    pub fn fits_in_head(&self) -> bool {
        self.head().len() < HEAD_BYTES
    }

    /// Reads the whole stream, for the formats that are parsed in memory. Those have a lower limit.
    pub fn read_all(mut self) -> Result<Vec<u8>> {
        self.limit = IN_MEMORY_LIMIT;
        let mut bytes = Vec::new();
        // `read_to_end` would ask for ever larger pieces, and the limit is checked only between them.
        let mut piece = vec![0; READ_BYTES];
        loop {
            match self.read(&mut piece).map_err(unreadable)? {
                0 => return Ok(bytes),
                count => bytes.extend_from_slice(&piece[..count]),
            }
        }
    }

    fn check_limit(&self) -> Result<()> {
        if !self.raw_file.is_gzip {
            return self.limit.check_size(self.read_bytes.max(self.raw_file.size.unwrap_or(0)));
        }
        self.limit.check_progress(UnpackProgress {
            packed_bytes: self.raw_file.read_bytes.get(),
            unpacked_bytes: self.read_bytes,
            file_bytes: self.raw_file.size,
        })
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.head).chain(&mut self.rest).read(buffer)?;
        self.read_bytes += count as u64;
        self.check_limit().map_err(io::Error::other)?;
        Ok(count)
    }
}

struct CountingReader<R> {
    file: R,
    read_bytes: Rc<Cell<u64>>,
}

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.read_bytes.set(self.read_bytes.get() + count as u64);
        Ok(count)
    }
}
