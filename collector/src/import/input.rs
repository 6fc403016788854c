//! A file's bytes: inflated, decoded, and within the limits on size.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::limits::{SizeLimit, Unpacking};
use super::{bad, beyond, cut};
use crate::{Error, Result};

const HEAD_BYTES: usize = 64 << 10;
/// The most that gzip can reach is 1,032, on one repeated byte.
const MAX_GZIP_RATIO: u64 = 500;
const FILE_LIMIT: SizeLimit = SizeLimit { gibibytes: 32, subject: "for a file", ratio: MAX_GZIP_RATIO };
/// JSON and pprof are parsed in memory.
const WHOLE_LIMIT: SizeLimit = SizeLimit { gibibytes: 1, subject: "for JSON and pprof", ratio: MAX_GZIP_RATIO };
const MAX_LINE_BYTES: usize = 16 << 20;

/// The file under all layers of gzip and decoding.
#[derive(Clone)]
struct Source {
    read_bytes: Rc<Cell<u64>>,
    /// Unknown for a pipe.
    size: Option<u64>,
    is_gzip: bool,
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

/// A stream whose first bytes can be looked at before they are read.
pub struct Input {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read>,
    read_bytes: u64,
    source: Source,
    limit: SizeLimit,
}

pub fn unreadable(cause: io::Error) -> Error {
    let cause = match cause.downcast::<Error>() {
        Ok(broken_limit) => return broken_limit,
        Err(cause) => cause,
    };
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => cut("in the middle of its gzip stream"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            bad(format!("its gzip stream is damaged ({cause})"))
        }
        _ => Error::refused(cause.to_string(), "Check the path, and the room in the results folder"),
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

impl Input {
    fn of(mut rest: Box<dyn Read>, source: Source) -> Result<Input> {
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        Ok(Input { head: Cursor::new(head), rest, read_bytes: 0, source, limit: FILE_LIMIT })
    }

    pub fn open(file: impl Read + 'static, size: Option<u64>) -> Result<Input> {
        let source = Source { read_bytes: Rc::default(), size, is_gzip: false };
        let file = CountingReader { file, read_bytes: source.read_bytes.clone() };
        let mut input = Input::of(Box::new(file), source.clone())?;
        // A pprof file is gzipped to begin with, and may have been once more.
        for _ in 0..2 {
            if input.head().starts_with(&[0x1f, 0x8b]) {
                input = Input::of(Box::new(MultiGzDecoder::new(input)), Source { is_gzip: true, ..source.clone() })?;
            }
        }
        input.check_limit()?;
        Ok(input)
    }

    fn check_limit(&self) -> Result<()> {
        if !self.source.is_gzip {
            return self.limit.check_size(self.read_bytes.max(self.source.size.unwrap_or(0)));
        }
        self.limit.check_unpacking(Unpacking {
            packed_bytes: self.source.read_bytes.get(),
            file_bytes: self.source.size,
            unpacked_bytes: self.read_bytes,
        })
    }

    /// Known only where these are a regular file's own bytes.
    pub fn size(&self) -> Option<u64> {
        self.source.size.filter(|_| !self.source.is_gzip)
    }

    /// As UTF-8, where a byte order mark says what it is.
    pub fn decoded(self) -> Result<Input> {
        let source = self.source.clone();
        Input::of(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self)), source)
    }

    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    pub fn is_all_head(&self) -> bool {
        self.head().len() < HEAD_BYTES
    }

    pub fn whole(mut self) -> Result<Vec<u8>> {
        self.limit = WHOLE_LIMIT;
        let mut bytes = Vec::new();
        // `read_to_end` would ask for ever larger pieces, and the limit is checked only between them.
        let mut piece = vec![0; HEAD_BYTES];
        loop {
            match self.read(&mut piece).map_err(unreadable)? {
                0 => return Ok(bytes),
                count => bytes.extend_from_slice(&piece[..count]),
            }
        }
    }

    pub fn lines(self) -> Lines {
        Lines(BufReader::with_capacity(HEAD_BYTES, self))
    }
}

pub struct Line<'a> {
    /// Without the space at its end.
    pub text: &'a str,
    pub number: u64,
    /// False for a last line that has no line break, and so may be cut.
    pub is_ended: bool,
}

pub struct Lines(BufReader<Input>);

impl Lines {
    /// A line ends with LF, CRLF or CR.
    pub fn each(mut self, mut take: impl FnMut(Line) -> Result<()>) -> Result<()> {
        let (mut line, mut number, mut follows_return) = (Vec::new(), 1, false);
        loop {
            let bytes = self.0.fill_buf().map_err(unreadable)?;
            if bytes.is_empty() {
                return take(Line { text: String::from_utf8_lossy(&line).trim_end(), number, is_ended: false });
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if line.len() > MAX_LINE_BYTES {
                return Err(beyond(format!("16 MiB for a line, at line {number}")));
            }
            if let Some(end) = end {
                if !(follows_return && line.is_empty() && bytes[end] == b'\n') {
                    // Files that were joined have a byte order mark where each began.
                    take(Line {
                        text: String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim_end(),
                        number,
                        is_ended: true,
                    })?;
                    number += 1;
                }
                follows_return = bytes[end] == b'\r';
                line.clear();
            }
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.0.consume(used);
        }
    }
}
