//! Forgets the methods that no sample can fall in any more.
//!
//! A perf map never says that code has gone, and a later entry seldom overwrites an old one in V8's: it releases pages of
//! code and goes on elsewhere, and it also lists bytecode, on heap pages at random addresses.

use std::ops::Range;
use std::rc::Rc;

use fathom_core::generated::{Change, GeneratedCode, Method};
use fathom_core::{MonotonicNs, Pid};
use fathom_linux::proc;

/// Where a process may have code, in order.
pub struct CodeAreas(Vec<Range<u64>>);

struct Mapping {
    range: Range<u64>,
    is_executable: bool,
    /// A runtime keeps the addresses of pages that it has released, with no permissions.
    is_accessible: bool,
}

impl Mapping {
    /// From a line of `/proc/PID/maps`.
    fn parse(line: &str) -> Option<Mapping> {
        let mut words = line.split(' ');
        let (start, end) = words.next()?.split_once('-')?;
        let permissions = words.next()?;
        Some(Mapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_executable: permissions.contains('x'),
            is_accessible: !permissions.starts_with("---"),
        })
    }
}

impl CodeAreas {
    /// None if the process has ended.
    pub fn of(pid: Pid) -> Option<CodeAreas> {
        let maps = proc::read(format!("/proc/{pid}/maps")).filter(|maps| !maps.is_empty())?;
        Some(Self::parse(&maps))
    }

    /// Finds the executable pages, and what adjoins them: a runtime may make code only writable for a while.
    fn parse(maps: &str) -> CodeAreas {
        let mappings: Vec<Mapping> = maps.lines().filter_map(Mapping::parse).collect();
        let blocks = mappings.chunk_by(|lower, upper| lower.range.end == upper.range.start);
        let with_code = blocks.filter(|block| block.iter().any(|mapping| mapping.is_executable));
        let accessible = with_code.flatten().filter(|mapping| mapping.is_accessible);
        CodeAreas(accessible.map(|mapping| mapping.range.clone()).collect())
    }

    fn contain(&self, method: &Method) -> bool {
        let index = self.0.partition_point(|area| area.end <= method.range.start);
        self.0.get(index).is_some_and(|area| area.start < method.range.end)
    }
}

/// The methods that were outside the code areas when those were last read. Samples from before may still need them.
#[derive(Default)]
pub struct Unmapped {
    methods: Vec<Rc<Method>>,
    found: MonotonicNs,
}

impl Unmapped {
    /// Unloads the methods that were outside the code areas at the last call, and still are. `areas` are as of `now`,
    /// and the samples up to `sampled_until` have their names.
    pub fn evict(&mut self, code: &mut GeneratedCode, areas: &CodeAreas, sampled_until: MonotonicNs, now: MonotonicNs) {
        if sampled_until < self.found {
            return;
        }
        for method in &self.methods {
            let is_current = code.map().find(method.range.start).is_some_and(|current| Rc::ptr_eq(current, method));
            if is_current && !areas.contain(method) {
                code.apply([Change::UnloadRange(method.range.clone())]);
            }
        }
        self.methods = code.map().methods().filter(|method| !areas.contain(method)).cloned().collect();
        self.found = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(code: &mut GeneratedCode, start: u64) {
        code.apply([Change::Load(Method { range: start..start + 8, ..Method::default() })]);
    }

    /// A page of code, a released one, one that is being written to, and a page of the heap.
    fn areas() -> CodeAreas {
        CodeAreas::parse("1000-2000 r-xp\n2000-3000 ---p\n3000-4000 rw-p\n9000-a000 rw-p\n")
    }

    #[test]
    fn a_method_outside_code_goes_once_the_samples_from_before_have_been_named() {
        let mut code = GeneratedCode::default();
        let mut unmapped = Unmapped::default();
        let starts = [0x1000, 0x2000, 0x3000, 0x5000, 0x9000];
        for start in starts {
            load(&mut code, start);
        }
        for (sampled_ns, now_ns, kept) in
            [(5, 10, [true; 5]), (9, 20, [true; 5]), (10, 30, [true, false, true, false, false])]
        {
            unmapped.evict(&mut code, &areas(), MonotonicNs(sampled_ns), MonotonicNs(now_ns));
            assert_eq!(starts.map(|start| code.has_name(start)), kept, "at {now_ns}");
        }
    }

    #[test]
    fn ever_new_addresses_do_not_add_up() {
        let mut code = GeneratedCode::default();
        let mut unmapped = Unmapped::default();
        for round in 1..100 {
            for index in 0..10 {
                load(&mut code, (round << 20) + index * 8);
            }
            let now = MonotonicNs(round as i64);
            unmapped.evict(&mut code, &areas(), now, now);
            assert_eq!(code.map().methods().len(), 10);
        }
    }
}
