//! Finds the parts of Go's runtime in a binary. A stripped one has no symbols for variables, so those are found through
//! the code of functions that use them.

use std::ops::{Range, RangeInclusive};

use fathom_symbols::{Binary, Bytes, ModuleAddress};
use fathom_unwind::Processor;
use object::{Object, ObjectSection};

/// The minor versions whose structures are known.
const KNOWN_VERSIONS: RangeInclusive<u32> = 19..=26;
/// `.go.buildinfo` has the length of the version here, and then the version.
const VERSION_IN_BUILD_INFO: usize = 32;
const WORD_BYTES: u64 = 8;

/// Where the garbage collector's work begins, on its own goroutines or on one that is made to assist.
const COLLECTOR_ENTRIES: [&str; 12] = [
    "runtime.gcBgMarkWorker",
    "runtime.gcDrain",
    "runtime.gcDrainN",
    "runtime.gcAssistAlloc",
    "runtime.gcAssistAlloc1",
    "runtime.gcStart",
    "runtime.gcMarkDone",
    "runtime.gcMarkTermination",
    "runtime.bgsweep",
    "runtime.bgscavenge",
    "runtime.(*sweepLocked).sweep",
    "runtime.wbBufFlush",
];

pub struct GarbageCollector {
    entries: Vec<Range<ModuleAddress>>,
}

impl GarbageCollector {
    pub fn of(binary: &Binary) -> GarbageCollector {
        let functions = binary.go().into_iter().flat_map(|table| table.functions_named(&COLLECTOR_ENTRIES));
        GarbageCollector { entries: functions.map(|function| function.range).collect() }
    }

    pub fn contains(&self, address: ModuleAddress) -> bool {
        self.entries.iter().any(|function| function.contains(&address))
    }
}

/// What goroutines are read with.
#[derive(Clone)]
pub struct Scheduler {
    /// The slice `runtime.allgs`.
    pub all_goroutines: ModuleAddress,
    /// The offset of `atomicstatus` in `g`.
    pub status_field: usize,
    /// The offset of `elemtype` in `hchan`.
    pub element_type_field: usize,
    /// What the functions that make timers refer to. The type `chan time.Time` is among it.
    pub timer_references: Vec<ModuleAddress>,
}

impl Scheduler {
    /// The error completes "The goroutines are missing, as".
    pub fn of(binary: &Binary) -> Result<Scheduler, String> {
        let version = minor_version(binary).ok_or("its version of Go cannot be told")?;
        if !KNOWN_VERSIONS.contains(&version) {
            return Err(format!("the structures of Go 1.{version} are not known"));
        }
        let all_goroutines = slice_among(&references(binary, &["runtime.allgadd"]));
        Ok(Scheduler {
            all_goroutines: all_goroutines.ok_or("its list of them was not found")?,
            // Go 1.23 added `syscallbp` before it, and 1.25 took `ret` out of `gobuf`.
            status_field: if matches!(version, 23 | 24) { 152 } else { 144 },
            element_type_field: if version >= 23 { 40 } else { 32 },
            timer_references: references(binary, &["time.NewTimer", "time.NewTicker", "time.After", "time.Tick"]),
        })
    }
}

fn minor_version(binary: &Binary) -> Option<u32> {
    let build_info = binary.elf()?.section_by_name(".go.buildinfo")?.data().ok()?;
    let (&length, rest) = build_info.get(VERSION_IN_BUILD_INFO..)?.split_first()?;
    parse_minor_version(str::from_utf8(rest.get(..length.into())?).ok()?)
}

/// `version` is such as `go1.22.3`, `go1.26rc1` or `devel go1.25-5f0a1b`.
fn parse_minor_version(version: &str) -> Option<u32> {
    let (_, rest) = version.split_once("go1.")?;
    rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

/// The data that the functions of these names refer to.
fn references(binary: &Binary, names: &[&str]) -> Vec<ModuleAddress> {
    let code_of = |range: &Range<ModuleAddress>| -> Option<Bytes> {
        binary.bytes_from(range.start)?.slice(0, range.end - range.start)
    };
    let mut found = Vec::new();
    for function in binary.go().into_iter().flat_map(|table| table.functions_named(names)) {
        if let Some(code) = code_of(&function.range) {
            found.extend(relative_operands(binary.processor, &code, function.range.start));
        }
    }
    found
}

fn relative_operands(processor: Processor, code: &[u8], start: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
    processor.data_references(code, start.0).into_iter().map(ModuleAddress)
}

/// An append uses a slice's pointer, length and capacity. None unless exactly one variable is used so.
fn slice_among(references: &[ModuleAddress]) -> Option<ModuleAddress> {
    let is_slice = |&start: &ModuleAddress| (1..=2).all(|word| references.contains(&(start + word * WORD_BYTES)));
    let mut slices = references.iter().copied().filter(is_slice);
    let first = slices.next()?;
    slices.all(|other| other == first).then_some(first)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn versions_are_read_in_all_their_forms() {
        let versions = ["go1.19.8", "go1.26rc1", "devel go1.25-5f0a1b", "go1.22.3 X:boringcrypto", "unknown", "go1."];
        assert_eq!(versions.map(parse_minor_version), [Some(19), Some(26), Some(25), Some(22), None, None]);
    }

    #[test]
    fn a_slice_is_found_by_its_three_words() {
        // lea rax, [0x2000]; mov rcx, [0x1010]; mov rbx, [0x1008]; mov [0x1000], rax
        let mut code = Vec::new();
        for (opcode, target) in
            [([0x8d, 0x05], 0x2000), ([0x8b, 0x0d], 0x1010), ([0x8b, 0x1d], 0x1008), ([0x89, 0x05], 0x1000)]
        {
            let next = 0x4000 + code.len() as i32 + 7;
            code.extend([&[0x48][..], &opcode, &(target - next).to_le_bytes()].concat());
        }
        let references = Vec::from_iter(relative_operands(Processor::X86_64, &code, ModuleAddress(0x4000)));
        assert_eq!(slice_among(&references), Some(ModuleAddress(0x1000)));
        assert_eq!(slice_among(&references[..3]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_code_at_any_address_is_scanned(
            code in prop::collection::vec(prop::sample::select(vec![0x48, 0x8d, 0x05, 0xff, 0x7f, 0x80]), 0..200),
            start in prop_oneof![Just(0), Just(u64::MAX), any::<u64>()],
        ) {
            let references = Vec::from_iter(relative_operands(Processor::X86_64, &code, ModuleAddress(start)));
            prop_assert!(references.len() <= code.len() / 3);
            prop_assert!(slice_among(&references).is_none_or(|slice| references.contains(&slice)));
        }
    }
}
