//! Takes the stream of records apart, inflates what is compressed, and puts the kernel's records in time order.

use std::io::{self, BufRead, BufReader, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::describe::Description;
use super::replay::Replay;
use crate::Result;
use crate::import::input::unreadable;
use crate::import::limits::{SizeLimit, Unpacking};
use crate::import::sketch::Sketch;
use crate::import::{bad, cut};
use crate::perf_records::Record;

/// The kinds from here up are perf's own.
const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const END_OF_ROUND: u32 = 68;
const PROCESSOR_TRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;

const HEADER_BYTES: usize = 8;
/// Old files have no rounds. Past this much, the earlier half of what waits is taken as complete.
const MAX_WAITING_BYTES: usize = 128 << 20;
/// Copies of a steady stack compress very well.
const INFLATED_LIMIT: SizeLimit = SizeLimit { gibibytes: 256, subject: "for inflated records", ratio: 5000 };

struct Stream<'a> {
    description: Description,
    replay: Replay<'a>,
    /// Where the outer record that is being read begins.
    at: u64,
    /// Each CPU's records are in order, and a round reads each CPU's buffer once.
    waiting: Vec<(u64, usize, Record)>,
    waiting_bytes: usize,
    latest_ns: u64,
    complete_ns: u64,
    /// One stream runs through all compressed records, and a record may span two of them.
    decoder: Option<Decoder<'static>>,
    inflated: Vec<u8>,
    inflated_bytes: u64,
    /// Unknown for a pipe.
    file_bytes: Option<u64>,
}

impl Stream<'_> {
    /// A record's kind, flags and size.
    fn header(&self, bytes: &[u8]) -> Result<(u32, u16, usize)> {
        let mut fields = self.description.fields(bytes);
        match (fields.u32(), fields.u16(), fields.u16().map(usize::from)) {
            (Some(kind), Some(flags), Some(size @ HEADER_BYTES..)) => Ok((kind, flags, size)),
            _ => Err(bad(format!("the record at byte {} has an impossible size", self.at))),
        }
    }

    /// Replays those of the waiting records that `count` chooses, given all in order.
    fn release(&mut self, count: impl FnOnce(&[(u64, usize, Record)]) -> usize) -> Result<()> {
        self.waiting.sort_by_key(|(time_ns, ..)| *time_ns);
        let count = count(&self.waiting);
        self.waiting.drain(..count).try_for_each(|(_, size, record)| {
            self.waiting_bytes -= size;
            self.replay.take(record, &self.description)
        })
    }

    fn inflate(&mut self, mut packed: &[u8]) -> Result<()> {
        let at = self.at;
        let record_bytes = packed.len();
        let damaged = |cause: io::Error| bad(format!("the compressed record at byte {at} is damaged ({cause})"));
        let mut decoder = self.decoder.take().map_or_else(Decoder::new, Ok).map_err(damaged)?;
        let (mut inflated, mut piece) = (std::mem::take(&mut self.inflated), vec![0; 1 << 17]);
        loop {
            let status = decoder.run_on_buffers(packed, &mut piece).map_err(damaged)?;
            packed = &packed[status.bytes_read..];
            inflated.extend_from_slice(&piece[..status.bytes_written]);
            self.inflated_bytes += status.bytes_written as u64;
            let mut rest = &inflated[..];
            while rest.len() >= HEADER_BYTES {
                let Some(record) = rest.split_off(..self.header(rest)?.2) else { break };
                self.take(record)?;
            }
            inflated.drain(..inflated.len() - rest.len());
            INFLATED_LIMIT.check_unpacking(Unpacking {
                packed_bytes: at + (record_bytes - packed.len()) as u64,
                file_bytes: self.file_bytes,
                unpacked_bytes: self.inflated_bytes,
            })?;
            if packed.is_empty() && status.bytes_written < piece.len() {
                (self.decoder, self.inflated) = (Some(decoder), inflated);
                return Ok(());
            }
        }
    }

    fn take(&mut self, record: &[u8]) -> Result<()> {
        let ((kind, flags, size), body, at) = (self.header(record)?, &record[HEADER_BYTES..], self.at);
        let (description, place) = (&mut self.description, || format!("byte {at}"));
        let mut fields = description.fields(body);
        match kind {
            ..ATTRIBUTES => match description.record(kind, flags, body) {
                Some(record) => {
                    self.latest_ns = self.latest_ns.max(record.time_ns.unwrap_or(0));
                    self.waiting_bytes += size + size_of::<Record>();
                    self.waiting.push((record.time_ns.unwrap_or(0), size + size_of::<Record>(), record));
                }
                None => self.replay.sketch.skip("with damage or of an unknown event", place),
            },
            ATTRIBUTES => {
                let (attributes, ids) =
                    body.split_at((fields.u32().and(fields.u32()).unwrap_or(0) as usize).min(body.len()));
                description.add_event(attributes, ids)?;
            }
            BUILD_ID => _ = description.add_build_id(description.fields(record)),
            FEATURE => _ = fields.u64().and_then(|feature| description.add_feature(feature, fields.rest)),
            EVENT_UPDATE => {
                if let (Some(2), Some(id)) = (fields.u64(), fields.u64()) {
                    description.rename(id, fields.text());
                }
            }
            END_OF_ROUND => {
                let complete_ns = std::mem::replace(&mut self.complete_ns, self.latest_ns);
                self.release(|all| all.partition_point(|(time_ns, ..)| *time_ns <= complete_ns))?;
            }
            PROCESSOR_TRACE => self.replay.sketch.skip("of processor trace", place),
            _ => {}
        }
        // These add to the description, which is held to the end.
        if matches!(kind, ATTRIBUTES | BUILD_ID | FEATURE | EVENT_UPDATE) {
            self.replay.sketch.hold_names(4 * size)?;
        }
        if self.waiting_bytes > MAX_WAITING_BYTES { self.release(|all| all.len().div_ceil(2)) } else { Ok(()) }
    }
}

/// `at` is where `input` begins in the file.
pub fn read(
    input: impl Read,
    at: u64,
    file_bytes: Option<u64>,
    description: Description,
    sketch: &mut Sketch,
) -> Result<()> {
    let (waiting, decoder, inflated) = Default::default();
    let mut stream = Stream {
        description,
        replay: Replay::new(sketch),
        at,
        waiting,
        waiting_bytes: 0,
        latest_ns: 0,
        complete_ns: 0,
        decoder,
        inflated,
        inflated_bytes: 0,
        file_bytes,
    };
    let (mut input, mut buffer) = (BufReader::with_capacity(1 << 20, input), vec![0; 1 << 16]);
    while !input.fill_buf().map_err(unreadable)?.is_empty() {
        let at = stream.at;
        let ends = || cut(format!("in the record at byte {at}"));
        let failed =
            |cause: io::Error| if cause.kind() == io::ErrorKind::UnexpectedEof { ends() } else { unreadable(cause) };
        input.read_exact(&mut buffer[..HEADER_BYTES]).map_err(failed)?;
        let (kind, _, size) = stream.header(&buffer)?;
        input.read_exact(&mut buffer[HEADER_BYTES..size]).map_err(failed)?;
        let mut fields = stream.description.fields(&buffer[HEADER_BYTES..size]);
        // These two are followed by bytes that their size leaves out.
        let trailing = match kind {
            TRACING_DATA => fields.u32().map_or(0, u64::from),
            PROCESSOR_TRACE => fields.u64().unwrap_or(0),
            _ => 0,
        };
        if trailing > 0 && io::copy(&mut input.by_ref().take(trailing), &mut io::sink()).map_err(failed)? < trailing {
            return Err(ends());
        }
        match kind {
            COMPRESSED => stream.inflate(fields.rest)?,
            COMPRESSED_WITH_SIZE => {
                stream.inflate(fields.u64().and_then(|size| fields.part(size, 1)).ok_or_else(ends)?.rest)?
            }
            _ => stream.take(&buffer[..size])?,
        }
        stream.at += size as u64 + trailing;
    }
    if !stream.inflated.is_empty() {
        return Err(cut(format!("at byte {}, in a compressed record", stream.at)));
    }
    stream.release(<[_]>::len)?;
    stream.replay.finish(stream.description)
}
