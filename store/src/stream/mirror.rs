//! Follows a live run's folder, and hands over what is new in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use fathom_schemas::manifest::{Manifest, Status};

use super::Piece;
use crate::journal::{segment_numbers, segment_path};
use crate::{OutgoingRun, Run, bundle};

/// The most bytes in one piece. A cut loses the piece that it falls in.
const PIECE_BYTES: usize = 256 << 10;

pub struct Mirror {
    run: Run,
    sent_manifest: Option<Manifest>,
    /// Each file's position is how far it has been sent. An open file can still be read once it is deleted.
    log: Option<File>,
    segments: BTreeMap<u32, File>,
    has_sent_bundle: bool,
}

/// Takes each piece with its bytes.
type Receiver<'a> = &'a mut dyn FnMut(Piece, &[u8]) -> io::Result<()>;

impl Mirror {
    pub fn new(run: Run) -> Mirror {
        Mirror { run, sent_manifest: None, log: None, segments: BTreeMap::new(), has_sent_bundle: false }
    }

    /// Sends all that the run has gained since the last call. Only `send` can make it fail: what cannot be read now,
    /// as when the run has been discarded, is left for the next call.
    pub fn send_news(&mut self, send: Receiver) -> io::Result<()> {
        if self.has_sent_bundle {
            return Ok(());
        }
        // Finalization writes the manifest before it deletes the journal. So if the manifest that is read after this
        // listing is still a live run's, a missing segment is one that a flight recorder has dropped.
        let Ok(numbers) = segment_numbers(&self.run) else { return Ok(()) };
        let Ok(manifest) = self.run.manifest() else { return Ok(()) };
        let is_live = manifest.status == Status::Recording;
        if self.sent_manifest.as_ref().is_none_or(|sent| is_live && *sent != manifest) {
            send(Piece::Manifest, &serde_json::to_vec(&manifest)?)?;
            self.sent_manifest = Some(manifest);
        }

        for &number in &numbers {
            if !self.segments.contains_key(&number)
                && let Ok(file) = File::open(segment_path(&self.run, number))
            {
                self.segments.insert(number, file);
            }
        }
        for (&number, file) in &self.segments {
            send_rest(file, Piece::Segment(number), send)?;
        }
        if self.log.is_none() {
            self.log = File::open(self.run.log_path()).ok();
        }
        if let Some(log) = &self.log {
            send_rest(log, Piece::Log, send)?;
        }

        if !is_live {
            return self.send_bundle(send);
        }
        for (number, _) in self.segments.extract_if(.., |number, _| !numbers.contains(number)) {
            send(Piece::DroppedSegment(number), &[])?;
        }
        Ok(())
    }

    fn send_bundle(&mut self, send: Receiver) -> io::Result<()> {
        let Ok(outgoing) = OutgoingRun::of(&self.run) else { return Ok(()) };
        self.has_sent_bundle = true;
        self.segments.clear();
        let mut pieces = BufWriter::with_capacity(PIECE_BYTES, BundlePieces(send));
        bundle::write(&outgoing, &mut pieces)?;
        let BundlePieces(send) = pieces.into_inner().map_err(io::IntoInnerError::into_error)?;
        send(Piece::BundleEnd, &[])
    }
}

fn send_rest(file: &File, piece: Piece, send: Receiver) -> io::Result<()> {
    loop {
        let mut bytes = Vec::new();
        let _ = file.take(PIECE_BYTES as u64).read_to_end(&mut bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        send(piece, &bytes)?;
    }
}

struct BundlePieces<'a>(Receiver<'a>);

impl Write for BundlePieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(PIECE_BYTES);
        self.0(Piece::Bundle, &bytes[..length])?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
