//! Writes small perf.data streams, and tests the limits on them.

use super::{WeightedStack, assert_refused};

const MMAP: u32 = 1;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const SWITCH: u32 = 14;
const HEADER_ATTR: u32 = 64;
const COMPRESSED: u32 = 81;

const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_SWITCH_OUT: u16 = 1 << 13;

/// A pipe's stream with one event. Its samples have an address, a task, a time, a period and a call chain.
pub struct PipeWriter {
    bytes: Vec<u8>,
    is_big_endian: bool,
}

impl PipeWriter {
    fn new(is_big_endian: bool) -> PipeWriter {
        let mut pipe = PipeWriter { bytes: Vec::new(), is_big_endian };
        pipe.words(&[u64::from_le_bytes(*b"PERFILE2"), 16]);
        let software_type_and_size = pipe.halves(1, 64);
        let sample_type = 0x127;
        let sample_id_all = if is_big_endian { 1 << (63 - 18) } else { 1 << 18 };
        let id = 42;
        pipe.record(HEADER_ATTR, 0, &[software_type_and_size, 0, 1000, sample_type, 0, sample_id_all, 0, 0, id]);
        pipe
    }

    /// Each stack becomes a sample with a kernel call chain of its depth. The thread switches between the samples.
    pub fn with_stacks(stacks: &[WeightedStack], is_big_endian: bool) -> Vec<u8> {
        let mut pipe = PipeWriter::new(is_big_endian);
        let task = pipe.halves(7, 8);
        for (number, stack) in (1..).zip(stacks) {
            let time_ns = 1000 * number;
            let depth = stack.names.len() as u64;
            let mut sample = vec![0xffff_0000, task, time_ns, stack.weight.into(), depth];
            sample.extend(1..=depth);
            pipe.record(SAMPLE, MISC_KERNEL, &sample);
            let direction = if number % 2 == 1 { MISC_SWITCH_OUT } else { 0 };
            pipe.record(SWITCH, direction, &[task, time_ns + 1]);
        }
        pipe.bytes
    }

    /// The word that holds two 32-bit fields.
    fn halves(&self, first: u32, second: u32) -> u64 {
        let (high, low) = if self.is_big_endian { (first, second) } else { (second, first) };
        u64::from(high) << 32 | u64::from(low)
    }

    fn words(&mut self, words: &[u64]) {
        for word in words {
            self.bytes.extend(if self.is_big_endian { word.to_be_bytes() } else { word.to_le_bytes() });
        }
    }

    fn header(&mut self, kind: u32, misc: u16, body_bytes: usize) {
        let misc = u32::from(misc);
        let size = 8 + body_bytes as u32;
        let misc_and_size = if self.is_big_endian { misc << 16 | size } else { size << 16 | misc };
        self.words(&[self.halves(kind, misc_and_size)]);
    }

    fn record(&mut self, kind: u32, misc: u16, body: &[u64]) {
        self.header(kind, misc, size_of_val(body));
        self.words(body);
    }

    fn map_page(&mut self, pid: u32, page: u64) {
        let task = self.halves(pid, pid);
        let path = u64::from_le_bytes(*b"//anon\0\0");
        self.record(MMAP, MISC_USER, &[task, page << 12, 4096, 0, path, task, 1]);
    }

    fn fork(&mut self, child: u32, parent: u32) {
        let ids = self.halves(child, parent);
        self.record(FORK, 0, &[ids, ids, 1, self.halves(child, child), 1]);
    }
}

#[test]
fn a_truncated_record_is_refused_with_its_offset() {
    let pipe = PipeWriter::with_stacks(&[WeightedStack { names: vec!["a".to_owned()], weight: 1 }], false);
    assert_refused(&pipe[..pipe.len() - 3], "in the record at byte 152");
}

#[test]
fn records_cannot_unpack_without_end() {
    let mut unknown_record = PipeWriter { bytes: Vec::new(), is_big_endian: false };
    unknown_record.record(200, 0, &[0; 4095]);
    let packed = zstd::encode_all(&unknown_record.bytes.repeat(512)[..], 9).unwrap();
    let mut pipe = PipeWriter::new(false);
    for _ in 0..100 {
        pipe.header(COMPRESSED, 0, packed.len());
        pipe.bytes.extend(&packed);
    }
    assert_refused(pipe.bytes, "limit of 5000 times");
}

#[test]
fn forks_cannot_multiply_mappings_without_end() {
    let mut pipe = PipeWriter::new(false);
    for page in 1..=10_000 {
        pipe.map_page(1, page);
    }
    for child in 2..1000 {
        pipe.fork(child, 1);
        pipe.map_page(child, 1);
    }
    assert_refused(pipe.bytes, "4,000,000 memory mappings");
}
