//! From addresses to functions, inlined frames, files and lines.

mod debug_files;
mod debuginfod;
mod declarations;
mod demangle;
mod dwarf;
mod kernel;
mod launchers;
mod table;
mod variables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Frame, Module, module_kind};
use rustc_hash::FxHashMap;

pub use debug_files::{DebugFiles, debug_search_from_environment};
pub use demangle::{Demangled, demangle};
pub use kernel::KernelSymbols;
pub use variables::Variables;

use crate::binary::{Binary, Stamp};
use crate::cache::{Cache, lock};
use dwarf::Dwarf;
use fathom_store::Log;
use launchers::Twins;
pub use table::SymbolTable;

/// The codes of the diagnostics that naming gives begin with this, so that naming again can replace them.
pub const DIAGNOSTIC_PREFIX: &str = "debug";
/// Parsing recurses as deep as a file nests.
pub const STACK_BYTES: usize = 64 << 20;
const MAX_OPEN_MODULES: usize = 256;
const GLIBC_ALIAS_PREFIX: &str = "__GI_";

/// The files that a `Symbols` was made from, and where it looks for split DWARF.
#[derive(PartialEq, Eq)]
pub struct SymbolsKey([Option<Stamp>; 3], Vec<String>);

/// All that names the code of one binary.
pub struct Symbols {
    binary: Arc<Binary>,
    debug_file: Option<Arc<Binary>>,
    table: SymbolTable,
    dwarf: Option<Mutex<Dwarf>>,
    twins: OnceLock<Twins>,
    problem: Option<String>,
}

impl Symbols {
    fn frames(&self, location: u32, module: &Module, address: u64, problem: &mut Option<String>) -> Vec<Frame> {
        let symbol = self.table.find(address);
        let mut describe =
            |address| self.dwarf.as_ref().map_or(Vec::new(), |dwarf| lock(dwarf).frames(address, problem));
        let mut frames = describe(address);
        if frames.is_empty() && self.dwarf.is_some() && symbol.and_then(launchers::kernel_of).is_some() {
            frames.extend(
                self.twins.get_or_init(|| Twins::of(&self.binary)).find(address).into_iter().flat_map(describe),
            );
        }
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        if let [only @ Frame { named: false, .. }] = &mut frames[..] {
            only.defined_in = self.table.file_of(address).map(str::to_owned);
        }
        if let Some(outer) = frames.last_mut() {
            if let Some(function) = self.binary.go().and_then(|go| go.function(address)).filter(|_| !outer.named) {
                (outer.file, outer.line) = (function.file(address), function.line(address));
                outer.function = function.name().unwrap_or_default();
                outer.language = Some("go".to_owned());
            }
            if let Some(symbol) = symbol.filter(|symbol| is_better_name(symbol, &outer.function)) {
                outer.function = symbol.to_owned();
            }
        }
        let count = frames.len() as u32;
        for (depth, frame) in (0..).zip(&mut frames) {
            (frame.location, frame.depth, frame.inlined) = (location, depth, depth + 1 < count);
            frame.named = !frame.function.is_empty();
            if !frame.named {
                let start = self.binary.function_around(address).map_or(address, |range| range.start);
                frame.function = Frame::unnamed(location, module, start).function;
            } else if frame.language.as_deref() != Some("go") {
                let Demangled { name, language, parameters } =
                    demangle(frame.function.trim_start_matches(GLIBC_ALIAS_PREFIX));
                (frame.function, frame.parameters) = (name, parameters);
                frame.language = frame.language.take().or(language.map(str::to_owned));
            }
            // Their names have their whole path.
            frame.defined_in.take_if(|_| matches!(frame.language.as_deref(), Some("rust" | "go")));
        }
        frames
    }

    fn is_intact(&self) -> bool {
        self.binary.is_intact() && self.debug_file.as_ref().is_none_or(|file| file.is_intact())
    }
}

/// Whether a function is better known by its symbol than by the name that its debug information has.
fn is_better_name(symbol: &str, described: &str) -> bool {
    // DWARF gives internal C++ functions only their last name part, and C libraries' functions their internal name.
    let is_public = table::leading_underscores(symbol) < table::leading_underscores(described);
    described.is_empty() || (!demangle::is_mangled(described) && (demangle::is_mangled(symbol) || is_public))
}

/// Names the addresses of one run.
pub struct Namer {
    cache: Arc<Cache>,
    files: DebugFiles,
    log: Log,
    /// By the binary's address, which the value keeps from being used again.
    open: FxHashMap<usize, (Arc<Binary>, Arc<Symbols>)>,
    kernel: Option<Arc<KernelSymbols>>,
    /// What went wrong with which module's debug information.
    problems: Vec<(String, String)>,
}

impl Namer {
    pub fn new(search: DebugSearch, cache: Arc<Cache>, log: Log) -> Namer {
        let files = DebugFiles::new(search, cache.clone(), log.clone());
        Namer { cache, files, log, open: FxHashMap::default(), kernel: None, problems: Vec::new() }
    }

    pub fn files(&mut self) -> &mut DebugFiles {
        &mut self.files
    }

    pub fn leave_kernel_unnamed(&mut self) {
        self.kernel = Some(Arc::default());
    }

    /// Names kernel addresses after all, if the running kernel's code begins at `address`.
    pub fn name_kernel_at(&mut self, address: u64) {
        let kernel = KernelSymbols::current(&self.cache);
        if kernel.first_function() == Some(address) {
            self.kernel = Some(kernel);
        }
    }

    /// Frames for `locations`, which are pairs of id and address in `module`. Each gets at least one.
    pub fn name(&mut self, module: &Module, binary: Option<&Arc<Binary>>, locations: &[(u32, u64)]) -> Vec<Frame> {
        let named = match binary {
            Some(binary) => catch_unwind(AssertUnwindSafe(|| self.name_in_binary(module, binary, locations)))
                .unwrap_or_else(|_| Err("its debug information could not be parsed".to_owned())),
            None if module.kind == module_kind::KERNEL => Ok(self.name_in_kernel(module, locations)),
            None => Ok(Vec::new()),
        };
        match named.inspect_err(|problem| self.note(module, problem)) {
            Ok(frames) if !frames.is_empty() => frames,
            _ => locations.iter().map(|&(id, address)| Frame::unnamed(id, module, address)).collect(),
        }
    }

    /// The flags that the code at `address` was compiled with.
    pub fn flags_at(&mut self, module: &Module, binary: &Arc<Binary>, address: u64) -> Option<String> {
        let read = || lock(self.symbols_of(module, binary).dwarf.as_ref()?).flags(address);
        catch_unwind(AssertUnwindSafe(read)).ok()?
    }

    fn symbols_of(&mut self, module: &Module, binary: &Arc<Binary>) -> Arc<Symbols> {
        if self.open.len() >= MAX_OPEN_MODULES {
            self.open.clear();
        }
        let key = Arc::as_ptr(binary) as usize;
        let symbols = match self.open.get(&key) {
            Some((_, symbols)) => symbols.clone(),
            None => self.load(module, binary),
        };
        self.open.insert(key, (binary.clone(), symbols.clone()));
        symbols
    }

    fn name_in_kernel(&mut self, module: &Module, locations: &[(u32, u64)]) -> Vec<Frame> {
        let kernel = self.kernel.get_or_insert_with(|| KernelSymbols::current(&self.cache));
        let frame = |&(location, address): &(u32, u64)| match kernel.find(address) {
            Some(name) => Frame { location, function: demangle(name).name, named: true, ..Frame::default() },
            None => Frame::unnamed(location, module, address),
        };
        locations.iter().map(frame).collect()
    }

    fn name_in_binary(
        &mut self,
        module: &Module,
        binary: &Arc<Binary>,
        locations: &[(u32, u64)],
    ) -> Result<Vec<Frame>, String> {
        let symbols = self.symbols_of(module, binary);
        let mut problem = symbols.problem.clone();
        let frames =
            locations.iter().flat_map(|&(id, address)| symbols.frames(id, module, address, &mut problem)).collect();
        if !symbols.is_intact() {
            return Err("the file was overwritten while it was being read".to_owned());
        }
        problem.inspect(|problem| self.note(module, problem));
        Ok(frames)
    }

    fn load(&mut self, module: &Module, binary: &Arc<Binary>) -> Arc<Symbols> {
        let path = Path::new(&module.path);
        let debug_file = self.files.debug_file(binary, path);
        let (holder, holder_path) = debug_file.as_ref().map_or((binary, path), |(file, path)| (file, path));
        let shared = self.files.shared_file(holder, holder_path);
        let stamps = [binary.stamp, holder.stamp, shared.as_ref().ok().and_then(|file| file.as_ref()?.stamp)];
        let key = SymbolsKey(stamps, self.files.folders().to_vec());
        if let Some(known) = self.cache.symbols.find(|known, _| *known == key && binary.stamp.is_some()) {
            return known;
        }
        let table = SymbolTable::of(binary, holder, module.kind == module_kind::VDSO);
        let mut problem = shared.clone().err();
        let dwarf = Dwarf::load(holder, shared.ok().flatten().as_deref(), path, self.files.folders(), &self.cache)
            .unwrap_or_else(|broken| {
                problem = Some(broken);
                None
            });
        self.log.debug(format_args!(
            "{}: {} symbols, debug information {}",
            module.path,
            table.len(),
            if dwarf.is_some() { format!("in {}", holder_path.display()) } else { "not found".to_owned() }
        ));
        let bytes = table.bytes() + dwarf.as_ref().map_or(0, Dwarf::bytes);
        // Split DWARF that is missing now may be there for the next run.
        let is_reusable = binary.stamp.is_some() && dwarf.as_ref().is_none_or(|dwarf| !dwarf.is_split());
        let debug_file = debug_file.map(|(file, _)| file);
        let symbols = Arc::new(Symbols {
            binary: binary.clone(),
            debug_file,
            table,
            dwarf: dwarf.map(Mutex::new),
            twins: OnceLock::new(),
            problem,
        });
        if is_reusable {
            self.cache.symbols.insert(key, symbols.clone(), bytes.max(256 << 10));
        }
        symbols
    }

    fn note(&mut self, module: &Module, problem: &str) {
        if self.problems.iter().all(|(name, _)| *name != module.name) {
            self.log.warn(format_args!("{}: {problem}", module.path));
            self.problems.push((module.name.clone(), problem.to_owned()));
        }
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let broken = self.problems.first().map(|(module, problem)| {
            let others = match self.problems.len() - 1 {
                0 => String::new(),
                more => format!(" The run's log names {more} more."),
            };
            let message = format!("Some names or lines of {module} are missing: {problem}.{others}");
            let fix = "Put intact debug files into a folder, and run `fathom finalize RUN --search-dir FOLDER`.";
            Diagnostic::warning("debug_file_unusable", message, fix).times(self.problems.len() as u64)
        });
        broken.into_iter().chain(self.files.diagnostic()).collect()
    }
}
