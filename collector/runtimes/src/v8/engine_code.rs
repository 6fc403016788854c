//! Tells V8's own C++ from the rest of Node, and its garbage collector and compilers from the rest of V8.

use std::ops::Range;

use fathom_symbols::ModuleAddress;

/// Two symbols that are further apart may have other code between them, in a stripped binary.
const MAX_GAP_BYTES: u64 = 32 << 10;

/// How the names of V8's classes and namespaces begin, under which a thread collects garbage.
const COLLECTORS: [&str; 17] = [
    "Scaveng",
    "MarkCompactCollector",
    "MinorMark",
    "ConcurrentMarking",
    "IncrementalMarking",
    "YoungGenerationMarkingJob",
    "MinorGCJob",
    "Sweeper",
    "ArrayBufferSweeper",
    "PageEvacuationJob",
    "PointersUpdatingJob",
    "ParallelClearingJob",
    "ParallelWeakHandlesProcessor",
    "MemoryAllocator::Unmapper",
    "MemoryPool::Release",
    "Heap::Collect",
    "Heap::StartIncrementalMarking",
];
/// The same for parsing, compiling and deoptimizing.
const COMPILERS: [&str; 17] = [
    "Compiler::",
    "compiler::",
    "maglev::",
    "baseline::",
    "parsing::",
    "Deoptimizer::",
    "Runtime_NotifyDeoptimized",
    "OptimizingCompile",
    "LazyCompileDispatcher",
    "BackgroundCompileTask",
    "RegExpImpl::Compile",
    "RegExpCompiler",
    "wasm::BackgroundCompileJob",
    "wasm::CompileLazy",
    "wasm::AsyncCompileJob",
    "wasm::WasmCompilationUnit",
    "wasm::WasmEngine::SyncCompile",
];
/// The outermost namespaces of V8's code.
const NAMESPACES: [&str; 4] = ["v8", "cppgc", "heap", "unibrow"];
const MANGLED_INTERNAL: &str = "2v88internal";

/// What a function of V8's does. In a stack, a later one overrules an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Other,
    Compilation,
    GarbageCollection,
}

pub struct Symbol<'a> {
    /// Mangled.
    pub name: &'a str,
    pub range: Range<u64>,
}

/// In order of address.
pub struct EngineCode(Vec<(Range<u64>, Work)>);

impl EngineCode {
    pub fn of(mut functions: Vec<Symbol>) -> EngineCode {
        functions.retain(|function| !function.range.is_empty());
        functions.sort_by_key(|function| function.range.start);
        // The linker may have folded equal functions into one, which then does no particular work.
        let agreed_work = |aliases: &[Symbol]| aliases.iter().map(|alias| work_of(alias.name)).min().flatten();
        let mut ranges: Vec<(Range<u64>, Work)> = Vec::new();
        let mut follows_engine = false;
        for aliases in functions.chunk_by(|left, right| left.range.start == right.range.start) {
            let range = aliases[0].range.clone();
            let work = agreed_work(aliases);
            if let Some(work) = work {
                // What lies between two of V8's functions is V8's too: padding, or functions whose symbols are stripped.
                let gap = ranges.last().map(|(last, _)| last.end..range.start);
                if let Some(gap) = gap.filter(|gap| follows_engine && !gap.is_empty())
                    && gap.end - gap.start < MAX_GAP_BYTES
                {
                    push_merged(&mut ranges, gap, Work::Other);
                }
                push_merged(&mut ranges, range, work);
            }
            follows_engine = work.is_some();
        }
        EngineCode(ranges)
    }

    /// None for code that is not V8's.
    pub fn work_at(&self, address: ModuleAddress) -> Option<Work> {
        let ranges_before = self.0.partition_point(|(range, _)| range.start <= address.0);
        let (range, work) = self.0[..ranges_before].last()?;
        range.contains(&address.0).then_some(*work)
    }
}

fn push_merged(ranges: &mut Vec<(Range<u64>, Work)>, range: Range<u64>, work: Work) {
    match ranges.last_mut() {
        Some((last, last_work)) if *last_work == work && last.end == range.start => last.end = range.end,
        _ => ranges.push((range, work)),
    }
}

/// None for a function that is not V8's.
fn work_of(mangled: &str) -> Option<Work> {
    // Between `_Z` and the name come the marks of a thunk or a local class.
    let (_, nested) = mangled.strip_prefix("_Z")?.split_once('N')?;
    let mut names = scope_names(nested.trim_start_matches('K'));
    if !names.next().is_some_and(|namespace| NAMESPACES.contains(&namespace)) {
        let is_standard = mangled.starts_with("_ZSt") || nested.trim_start_matches('K').starts_with("St");
        return (is_standard && mangled.contains(MANGLED_INTERNAL)).then_some(Work::Other);
    }
    // `_ZSt4sortIN2v8…` has V8's namespace only in its arguments.
    if mangled.starts_with("_ZSt") {
        return Some(Work::Other);
    }
    if !mangled.starts_with("_ZN") && !mangled.starts_with("_ZZN") && !mangled.starts_with("_ZT") {
        return None;
    }
    let mut path = String::new();
    for name in names.filter(|name| *name != "internal" && !name.starts_with("_GLOBAL__N")).take(3) {
        path.push_str(name);
        path.push_str("::");
    }
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix));
    if is_among(&COLLECTORS) {
        Some(Work::GarbageCollection)
    } else if is_among(&COMPILERS) {
        Some(Work::Compilation)
    } else {
        Some(Work::Other)
    }
}

/// The leading names of a mangled nested name, each of which follows its length.
fn scope_names(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (digits, after_length) = rest.split_at(rest.find(|character: char| !character.is_ascii_digit())?);
        let (name, after_name) = after_length.split_at_checked(digits.parse().ok()?)?;
        rest = after_name;
        Some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_the_engines_by_its_own_scope_and_not_by_its_arguments() {
        for (mangled, work) in [
            ("_ZN2v88internal4Heap14CollectGarbageENS0_15AllocationSpaceE", Some(Work::GarbageCollection)),
            ("_ZThn32_N2v88internal12_GLOBAL__N_119ParallelClearingJob3RunEv", Some(Work::GarbageCollection)),
            ("_ZN2v88internal8Compiler7CompileEPNS0_7IsolateE", Some(Work::Compilation)),
            ("_ZNK2v88internal10JsonParserIhE5ParseEv", Some(Work::Other)),
            ("_ZNSt6vectorIN2v88internal5TokenEE9push_backEv", Some(Work::Other)),
            ("_ZN4node2fs4ReadERKN2v820FunctionCallbackInfoE", None),
            ("_Z4initN2v85LocalE", None),
            ("uv_run", None),
        ] {
            assert_eq!(work_of(mangled), work, "{mangled}");
        }
    }

    #[test]
    fn a_gap_is_the_engines_only_between_its_own_functions() {
        let names = ["_ZN2v81aEv", "_ZN2v88internal7Sweeper1bEv", "deflate", "_ZN2v81cEv"];
        let symbols = (0..).zip(names).map(|(index, name)| Symbol { name, range: index * 100..index * 100 + 10 });
        let code = EngineCode::of(symbols.collect());
        let found = [50, 105, 150, 205, 250].map(|address| code.work_at(ModuleAddress(address)));
        assert_eq!(found, [Some(Work::Other), Some(Work::GarbageCollection), None, None, None]);
    }
}
