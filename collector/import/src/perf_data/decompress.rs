//! Unpacks what `perf record -z` writes: one zstd stream that runs through all compressed records.

use std::io;

use fathom_core::Result;
use zstd::stream::raw::{Decoder, Operation};

use crate::error::damaged;
use crate::limits::{SizeLimit, UnpackProgress};

/// The limit on the unpacked records. Its ratio is high because copies of a steady stack compress very well.
const LIMIT: SizeLimit = SizeLimit { gibibytes: 256, subject: "for inflated records", max_ratio: 5000 };
/// How much is unpacked between two checks of the limit.
const PIECE_BYTES: usize = 128 << 10;

pub struct Decompressor {
    /// Made at the first compressed record.
    decoder: Option<Decoder<'static>>,
    /// Unpacked bytes that are not yet a whole record. A record may span two compressed ones.
    pending: Vec<u8>,
    unpacked_bytes: u64,
    /// Unknown for a pipe.
    file_bytes: Option<u64>,
}

impl Decompressor {
    pub fn new(file_bytes: Option<u64>) -> Decompressor {
        Decompressor { decoder: None, pending: Vec::new(), unpacked_bytes: 0, file_bytes }
    }

    pub fn has_partial_record(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Unpacks the payload of the compressed record at `offset` in the file. `consume` handles the whole records at
    /// the start of the bytes that it is given, and returns their length.
    pub fn unpack(
        &mut self,
        payload: &[u8],
        offset: u64,
        mut consume: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<()> {
        let failed = |cause: io::Error| damaged(format!("the compressed record at byte {offset} is damaged ({cause})"));
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            None => self.decoder.insert(Decoder::new().map_err(failed)?),
        };
        let mut piece = vec![0; PIECE_BYTES];
        let mut read_bytes = 0;
        loop {
            let status = decoder.run_on_buffers(&payload[read_bytes..], &mut piece).map_err(failed)?;
            read_bytes += status.bytes_read;
            self.unpacked_bytes += status.bytes_written as u64;
            self.pending.extend_from_slice(&piece[..status.bytes_written]);
            let consumed_bytes = consume(&self.pending)?;
            self.pending.drain(..consumed_bytes);
            LIMIT.check_progress(UnpackProgress {
                packed_bytes: offset + read_bytes as u64,
                unpacked_bytes: self.unpacked_bytes,
                file_bytes: self.file_bytes,
            })?;
            // After a full piece, the decoder may have more even without new input.
            if read_bytes == payload.len() && status.bytes_written < PIECE_BYTES {
                return Ok(());
            }
        }
    }
}
