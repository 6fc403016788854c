//! A message in a stream of bytes: its length, and then a zlib stream of one line of JSON and any bytes.
//!
//! zlib's checksum makes a message arrive whole or not at all.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The limit on a message, packed or not. The longest is a command line, of which the kernel allows a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

/// Writes a message with one call, so that a writer which is killed seldom leaves half of it.
pub fn write(out: &mut impl Write, header: &impl Serialize, body: &[u8]) -> io::Result<()> {
    let length_bytes = size_of::<u32>();
    let mut line = serde_json::to_vec(header)?;
    line.push(b'\n');
    let mut encoder = ZlibEncoder::new(vec![0; length_bytes], Compression::fast());
    encoder.write_all(&line)?;
    encoder.write_all(body)?;
    let mut frame = encoder.finish()?;
    let length = (frame.len() - length_bytes) as u32;
    frame[..length_bytes].copy_from_slice(&length.to_le_bytes());
    out.write_all(&frame)
}

/// Reads the next message. The end of the input is an error too, as every stream has a last message of its own.
pub fn read<H: DeserializeOwned>(input: &mut impl Read) -> io::Result<(H, Vec<u8>)> {
    let too_long = || io::Error::new(io::ErrorKind::InvalidData, "a message is beyond the limit on size");
    let mut length = [0; size_of::<u32>()];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    if u64::from(length) > MAX_BYTES {
        return Err(too_long());
    }
    let mut packed = vec![0; length as usize];
    input.read_exact(&mut packed)?;

    let mut unpacked = BufReader::new(ZlibDecoder::new(packed.as_slice()).take(MAX_BYTES));
    let (mut line, mut body) = (Vec::new(), Vec::new());
    unpacked.read_until(b'\n', &mut line)?;
    unpacked.read_to_end(&mut body)?;
    if unpacked.get_ref().limit() == 0 {
        return Err(too_long());
    }
    Ok((serde_json::from_slice(&line)?, body))
}
