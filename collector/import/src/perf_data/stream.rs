//! Reads the records of a perf.data. perf's own add to the metadata, and the kernel's are replayed in order of time.

use std::io::{self, BufRead, BufReader, Read};

use fathom_core::{Error, Result};

use super::decompress::Decompressor;
use super::metadata::{self, Metadata};
use super::reorder::ReorderQueue;
use super::replay::Replay;
use crate::builder::ProfileBuilder;
use crate::error::{damaged, truncated, unreadable};

/// The kinds of record from here up are the perf tool's own. The names are perf's, without `PERF_RECORD_`.
const USER_TYPE_START: u32 = 64;
const HEADER_ATTR: u32 = 64;
const HEADER_TRACING_DATA: u32 = 66;
const HEADER_BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const HEADER_FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// The kind of `EVENT_UPDATE` that names an event.
const EVENT_UPDATE_NAME: u64 = 2;
const HEADER_BYTES: usize = 8;
const MAX_RECORD_BYTES: usize = u16::MAX as usize;
const BUFFER_BYTES: usize = 1 << 20;

/// Where the records begin in their file.
pub struct Position {
    pub offset: u64,
    /// Unknown for a pipe.
    pub file_bytes: Option<u64>,
}

/// The kernel's `perf_event_header`.
#[derive(Clone, Copy)]
struct RecordHeader {
    kind: u32,
    misc: u16,
    /// With the header.
    size: usize,
}

pub fn read_records(input: impl Read, start: Position, metadata: Metadata, builder: &mut ProfileBuilder) -> Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut buffer = vec![0; MAX_RECORD_BYTES];
    let mut decompressor = Decompressor::new(start.file_bytes);
    let mut handler =
        RecordHandler { metadata, queue: ReorderQueue::default(), replay: Replay::new(builder), offset: start.offset };
    while !input.fill_buf().map_err(unreadable)?.is_empty() {
        let offset = handler.offset;
        let failed = |cause| read_error(cause, offset);
        input.read_exact(&mut buffer[..HEADER_BYTES]).map_err(failed)?;
        let header = handler.parse_header(&buffer)?;
        input.read_exact(&mut buffer[HEADER_BYTES..header.size]).map_err(failed)?;
        let record = &buffer[..header.size];
        let mut body = handler.metadata.fields(&record[HEADER_BYTES..]);

        // These two are followed by bytes that their size leaves out.
        let trailing_bytes = match header.kind {
            HEADER_TRACING_DATA => body.u32().map_or(0, u64::from),
            AUXTRACE => body.u64().unwrap_or(0),
            _ => 0,
        };
        if trailing_bytes > 0 {
            skip_exact(&mut input, trailing_bytes).map_err(failed)?;
        }
        match header.kind {
            COMPRESSED => decompressor.unpack(body.rest, offset, |bytes| handler.handle_whole_records(bytes))?,
            COMPRESSED2 => {
                // This one is padded, and so begins with its payload's size.
                let payload = body.u64().and_then(|size| body.take(size, 1)).ok_or_else(|| truncated_record(offset))?;
                decompressor.unpack(payload.rest, offset, |bytes| handler.handle_whole_records(bytes))?;
            }
            _ => handler.handle(header, record)?,
        }
        handler.offset += header.size as u64 + trailing_bytes;
    }
    if decompressor.has_partial_record() {
        return Err(truncated(format!("at byte {}, in a compressed record", handler.offset)));
    }
    handler.finish()
}

fn skip_exact(input: &mut impl Read, bytes: u64) -> io::Result<()> {
    let skipped_bytes = io::copy(&mut input.take(bytes), &mut io::sink())?;
    if skipped_bytes < bytes { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

fn truncated_record(offset: u64) -> Error {
    truncated(format!("in the record at byte {offset}"))
}

fn read_error(cause: io::Error, record_offset: u64) -> Error {
    if cause.kind() == io::ErrorKind::UnexpectedEof { truncated_record(record_offset) } else { unreadable(cause) }
}

struct RecordHandler<'a> {
    metadata: Metadata,
    queue: ReorderQueue,
    replay: Replay<'a>,
    /// Where the record begins in the file, or the compressed record that holds it.
    offset: u64,
}

impl RecordHandler<'_> {
    fn parse_header(&self, bytes: &[u8]) -> Result<RecordHeader> {
        let mut fields = self.metadata.fields(bytes);
        let mut parse = || Some(RecordHeader { kind: fields.u32()?, misc: fields.u16()?, size: fields.u16()?.into() });
        match parse() {
            Some(header) if header.size >= HEADER_BYTES => Ok(header),
            _ => Err(damaged(format!("the record at byte {} has an impossible size", self.offset))),
        }
    }

    /// Handles the records at the start of `bytes` that are whole, and returns their length.
    fn handle_whole_records(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut rest = bytes;
        while rest.len() >= HEADER_BYTES {
            let header = self.parse_header(rest)?;
            let Some(record) = rest.split_off(..header.size) else { break };
            self.handle(header, record)?;
        }
        Ok(bytes.len() - rest.len())
    }

    /// Handles one record that is not compressed. `record` begins with its header.
    fn handle(&mut self, header: RecordHeader, record: &[u8]) -> Result<()> {
        match header.kind {
            ..USER_TYPE_START => self.enqueue(header, &record[HEADER_BYTES..])?,
            HEADER_ATTR | HEADER_BUILD_ID | HEADER_FEATURE | EVENT_UPDATE => self.add_metadata(header, record)?,
            FINISHED_ROUND => self.replay.apply_all(self.queue.finish_round(), &self.metadata)?,
            AUXTRACE => self.skip("of processor trace"),
            _ => {}
        }
        Ok(())
    }

    fn enqueue(&mut self, header: RecordHeader, body: &[u8]) -> Result<()> {
        match self.metadata.parse_record(header.kind, header.misc, body) {
            Some(record) => self.queue.push(record, header.size),
            None => self.skip("with damage or of an unknown event"),
        }
        if self.queue.is_full() {
            self.replay.apply_all(self.queue.take_older_half(), &self.metadata)?;
        }
        Ok(())
    }

    /// Adds one of perf's own records to the metadata. A pipe has these in place of a file's header and sections.
    fn add_metadata(&mut self, header: RecordHeader, record: &[u8]) -> Result<()> {
        let body = &record[HEADER_BYTES..];
        let mut fields = self.metadata.fields(body);
        match header.kind {
            HEADER_ATTR => {
                let _event_type = fields.u32();
                let attr_bytes = fields.u32().unwrap_or(0) as usize;
                let (attr, ids) = body.split_at(attr_bytes.min(body.len()));
                self.metadata.add_event(attr, ids)?;
            }
            HEADER_BUILD_ID => {
                // If it is damaged, only that binary goes without symbols.
                let _ = self.metadata.add_build_id(&mut self.metadata.fields(record));
            }
            HEADER_FEATURE => {
                if let Some(feature) = fields.u64() {
                    self.metadata.add_feature(feature, fields.rest);
                }
            }
            EVENT_UPDATE => {
                if fields.u64() == Some(EVENT_UPDATE_NAME)
                    && let Some(id) = fields.u64()
                {
                    self.metadata.rename_event(id, fields.text());
                }
            }
            _ => {}
        }
        self.replay.builder.charge_name_memory(metadata::MEMORY_PER_FILE_BYTE * header.size)
    }

    fn skip(&mut self, reason: &'static str) {
        self.replay.builder.skip(reason, || format!("byte {}", self.offset));
    }

    fn finish(mut self) -> Result<()> {
        self.replay.apply_all(self.queue.take_all(), &self.metadata)?;
        self.replay.finish(self.metadata)
    }
}
