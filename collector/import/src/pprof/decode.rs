//! Recognizes and decodes pprof's protocol buffer one field at a time, so that the limits are checked between fields.

use fathom_core::Result;
use fathom_pprof::{self as pprof, Profile};
use prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};

use crate::error::{damaged, over_limit, truncated};
use crate::limits::{check_depth, check_parsed_bytes};

/// The limit on one field, such as a sample or a string. It bounds what one step of decoding can allocate.
const MAX_FIELD_BYTES: usize = 16 << 20;
/// A string is clipped to this, which is more than the run keeps of a name.
const MAX_STRING_BYTES: usize = 16 << 10;
/// Fewer bytes than this may end inside a field's key or length.
const MAX_FIELD_PREFIX_BYTES: usize = 12;

/// Protobuf's wire types.
const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

/// Whether a file begins with a profile's fields, and has bytes that text does not. pprof has no magic number.
pub fn detect(head: &[u8]) -> bool {
    let mut rest = head;
    let mut field_count = 0;
    while let Some(after_field) = skip_profile_field(rest) {
        rest = after_field;
        field_count += 1;
    }
    let fields = &head[..head.len() - rest.len()];
    let has_control_byte = fields.iter().take(64).any(|byte| matches!(byte, 0..=8 | 14..=26));
    field_count >= 2 && has_control_byte && may_begin_profile_field(rest)
}

pub fn decode(bytes: &[u8]) -> Result<Profile> {
    let mut profile = Profile::default();
    let mut parsed_bytes = 0;
    let mut rest = bytes;
    while !rest.is_empty() {
        let offset = bytes.len() - rest.len();
        let damaged_field = |cause| damaged(format!("the field at byte {offset} is damaged ({cause})"));
        let field = match first_field(rest) {
            Ok(field) => field,
            Err(_) if may_begin_profile_field(rest) => return Err(truncated(format!("in the field at byte {offset}"))),
            Err(cause) => return Err(damaged_field(cause)),
        };
        if field.len() > MAX_FIELD_BYTES {
            return Err(over_limit(format!("{} MiB for a field, at byte {offset}", MAX_FIELD_BYTES >> 20)));
        }
        rest = &rest[field.len()..];
        parsed_bytes += merge_field(&mut profile, field).map_err(damaged_field)?;
        check_parsed_bytes(parsed_bytes)?;
        check_depth(profile.samples.last().map_or(0, |sample| sample.locations.len()))?;
        check_depth(profile.locations.last().map_or(0, |location| location.lines.len()))?;
    }
    Ok(profile)
}

/// The bytes of the first field, whatever its number.
fn first_field(bytes: &[u8]) -> std::result::Result<&[u8], DecodeError> {
    let mut rest = bytes;
    let (number, wire_type) = decode_key(&mut rest)?;
    skip_field(wire_type, number, &mut rest, DecodeContext::default())?;
    Ok(&bytes[..bytes.len() - rest.len()])
}

/// The length that the first field declares, with its key. None unless `Profile` has a field of its number and type.
fn profile_field_length(bytes: &[u8]) -> Option<u64> {
    let mut rest = bytes;
    let key = decode_varint(&mut rest).ok()?;
    let value = decode_varint(&mut rest).ok()?;
    let number = key >> 3;
    let payload_bytes = match key & 7 {
        LENGTH_DELIMITED if matches!(number, 1..=6 | 11 | 13) => value,
        VARINT if matches!(number, 7..=10 | 12..=15) => 0,
        _ => return None,
    };
    payload_bytes.checked_add((bytes.len() - rest.len()) as u64)
}

fn skip_profile_field(bytes: &[u8]) -> Option<&[u8]> {
    let length = usize::try_from(profile_field_length(bytes)?).ok()?;
    bytes.get(length..)
}

fn may_begin_profile_field(bytes: &[u8]) -> bool {
    bytes.len() < MAX_FIELD_PREFIX_BYTES || profile_field_length(bytes).is_some()
}

/// Decodes one field into `profile`, and returns the memory that it takes there.
fn merge_field(profile: &mut Profile, field: &[u8]) -> std::result::Result<usize, DecodeError> {
    let next_sample = profile.samples.len();
    let next_location = profile.locations.len();
    let next_string = profile.strings.len();
    profile.merge(field)?;
    if let Some(sample) = profile.samples.get(next_sample) {
        let lists = size_of_val(&*sample.locations) + size_of_val(&*sample.values) + size_of_val(&*sample.labels);
        return Ok(size_of::<pprof::Sample>() + lists);
    }
    if let Some(location) = profile.locations.get(next_location) {
        return Ok(size_of::<pprof::Location>() + size_of_val(&*location.lines));
    }
    if let Some(string) = profile.strings.get_mut(next_string) {
        string.truncate(MAX_STRING_BYTES);
        string.shrink_to_fit();
        return Ok(size_of::<Vec<u8>>() + string.len());
    }
    // The largest of the messages that have no lists.
    Ok(size_of::<pprof::Mapping>())
}
