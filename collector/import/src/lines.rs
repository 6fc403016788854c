//! Reads a text format line by line, and counts how many of the lines are of that format.

use std::io::{BufRead, BufReader, Read};

use fathom_core::Result;

use crate::error::{over_limit, unknown_format, unreadable};

const BUFFER_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;
/// This many more invalid lines than valid ones end the reading at once.
const MAX_INVALID_LEAD: u64 = 100_000;

pub struct Line<'a> {
    /// Without the space at its end.
    pub text: &'a str,
    /// Counted from 1.
    pub number: u64,
    /// False for a last line that has no line break, and so may be truncated.
    pub is_terminated: bool,
}

/// Calls `handle` for each line. One ends with LF, CRLF or CR. The last call is for what follows the last line break,
/// which is often nothing.
pub fn for_each_line(input: impl Read, mut handle: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut line = Vec::new();
    let mut number = 1;
    let mut follows_cr = false;
    loop {
        let bytes = input.fill_buf().map_err(unreadable)?;
        if bytes.is_empty() {
            return handle(Line { text: String::from_utf8_lossy(&line).trim_end(), number, is_terminated: false });
        }
        let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        line.extend_from_slice(&bytes[..length]);
        if line.len() > MAX_LINE_BYTES {
            return Err(over_limit(format!("{} MiB for a line, at line {number}", MAX_LINE_BYTES >> 20)));
        }
        let Some(&terminator) = bytes.get(length) else {
            input.consume(length);
            continue;
        };
        input.consume(length + 1);

        let completes_crlf = follows_cr && line.is_empty() && terminator == b'\n';
        if !completes_crlf {
            let text = String::from_utf8_lossy(&line);
            // Files that were joined have a byte order mark where each began.
            let text = text.trim_start_matches('\u{feff}').trim_end();
            handle(Line { text, number, is_terminated: true })?;
            number += 1;
        }
        follows_cr = terminator == b'\r';
        line.clear();
    }
}

/// Refuses a file that only begins like a format, or only looks like it here and there.
pub struct LineCounts {
    format: &'static str,
    valid: u64,
    invalid: u64,
    first_invalid_line: Option<u64>,
}

impl LineCounts {
    /// `format` is what the refusal calls the format.
    pub fn new(format: &'static str) -> LineCounts {
        LineCounts { format, valid: 0, invalid: 0, first_invalid_line: None }
    }

    pub fn add_valid(&mut self) {
        self.valid += 1;
    }

    pub fn add_invalid(&mut self, line_number: u64) -> Result<()> {
        self.invalid += 1;
        self.first_invalid_line.get_or_insert(line_number);
        if self.invalid > self.valid + MAX_INVALID_LEAD { self.check_mostly_valid() } else { Ok(()) }
    }

    pub fn check_mostly_valid(&self) -> Result<()> {
        match self.first_invalid_line {
            Some(first) if self.invalid > self.valid => Err(unknown_format(format!(
                "it is mostly not {}: {} of {} lines are not, from line {first}",
                self.format,
                self.invalid,
                self.invalid + self.valid
            ))),
            _ => Ok(()),
        }
    }
}
