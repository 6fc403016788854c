//! A file's bytes: inflated, decoded, and within the limits on size.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{bad, beyond, cut};
use crate::{Error, Result};

const HEAD_BYTES: usize = 64 << 10;
const MAX_BYTES: u64 = 32 << 30;
/// JSON and pprof are parsed in memory.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: usize = 16 << 20;

/// A stream whose first bytes can be looked at before they are read.
pub struct Input {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read>,
    read_bytes: u64,
    /// Known only where these are a regular file's own bytes.
    pub size: Option<u64>,
}

pub fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => cut("in the middle of its gzip stream"),
        io::ErrorKind::FileTooLarge => beyond("32 GiB"),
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
        if self.read_bytes.max(self.size.unwrap_or(0)) > MAX_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(count)
        }
    }
}

impl Input {
    fn of(mut rest: Box<dyn Read>, size: Option<u64>) -> Result<Input> {
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        Ok(Input { head: Cursor::new(head), rest, read_bytes: 0, size })
    }

    pub fn open(file: impl Read + 'static, size: Option<u64>) -> Result<Input> {
        let mut input = Input::of(Box::new(file), size)?;
        // A pprof file is gzipped to begin with, and may have been once more.
        for _ in 0..2 {
            if input.head().starts_with(&[0x1f, 0x8b]) {
                input = Input::of(Box::new(MultiGzDecoder::new(input)), None)?;
            }
        }
        Ok(input)
    }

    /// As UTF-8, where a byte order mark says what it is.
    pub fn decoded(self) -> Result<Input> {
        let size = self.size;
        Input::of(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self)), size)
    }

    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    pub fn is_all_head(&self) -> bool {
        self.head().len() < HEAD_BYTES
    }

    pub fn whole(self) -> Result<Vec<u8>> {
        let (mut bytes, too_large) = (Vec::new(), || beyond("1 GiB for JSON and pprof"));
        if self.size.is_some_and(|size| size > MAX_WHOLE_BYTES) {
            return Err(too_large());
        }
        let count = self.take(MAX_WHOLE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if count as u64 > MAX_WHOLE_BYTES { Err(too_large()) } else { Ok(bytes) }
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
