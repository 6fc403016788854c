//! Gives generated code and Python functions their modules and locations in a run.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use fathom_schemas::stored::{self, Frame, module_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

use crate::binary::Stamp;
use crate::jit::{CodeMap, Method};
use crate::python;
use crate::record::interner::Interner;
use crate::record::modules::{Module, Modules};
use crate::sys::memory;

pub const DEFAULT_MODULE: &str = "[jit]";
/// No process has an address from here up.
pub const USE_SHIFT: u32 = 48;
/// Code is kept from this many samples.
const HOT_HITS: u32 = 4;
const MAX_CODE_BYTES: u64 = 64 << 10;
/// Code without a name is kept in pieces of this size, from the lowest address that was sampled in each.
const BLOCK_BYTES: u64 = 256;
const BLOCK_HITS: u32 = 16;

/// The shifted addresses of a sampled method.
struct Taken {
    end: u64,
    method: Weak<Method>,
    /// When the last segment with a sample of it ended. None if that is the current one.
    used_until_ns: Option<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PythonKey {
    module: u64,
    name: String,
    first_line: u32,
}

struct PythonFunction {
    module: Arc<Module>,
    /// Whether the current segment has a sample of it.
    is_used: bool,
}

#[derive(Default)]
pub struct Catalog {
    jit_modules: FxHashMap<String, Arc<Module>>,
    /// By shifted start.
    taken: BTreeMap<u64, Taken>,
    lowest_in_block: FxHashMap<u64, u64>,
    /// By file.
    python_modules: FxHashMap<String, Arc<Module>>,
    python_numbers: FxHashMap<PythonKey, u32>,
    /// By number.
    python_functions: FxHashMap<u32, PythonFunction>,
    next_python_number: u32,
}

pub fn jit_row(name: &str) -> stored::Module {
    stored::Module {
        name: name.to_owned(),
        path: name.to_owned(),
        kind: module_kind::JIT.to_owned(),
        ..Default::default()
    }
}

/// A script that was started by a relative path has that for its file.
fn python_row(file: &str, tid: u32) -> stored::Module {
    let folder = (!file.starts_with(['/', '<'])).then(|| std::fs::read_link(format!("/proc/{tid}/cwd")).ok()).flatten();
    let found = folder.map(|folder| folder.join(file.trim_start_matches("./"))).filter(|path| path.is_file());
    let path = found.map_or(file.to_owned(), |path| path.to_string_lossy().into_owned());
    // Every package has these.
    let package = path.rsplit('/').nth(1).filter(|_| matches!(file_name(&path), "__init__.py" | "__main__.py"));
    let name = package.map_or(file_name(&path).to_owned(), |package| format!("{package}.{}", file_name(&path)));
    let stamp = Path::new(&path).metadata().ok().map(|found| Stamp::of(&found).text());
    stored::Module { name, path, stamp, kind: module_kind::PYTHON.to_owned(), ..Default::default() }
}

impl Catalog {
    /// The method's own shift while it has one, or else the least under which no other sampled method lies there.
    fn shift_for(&mut self, method: &Rc<Method>) -> u64 {
        let range = &method.range;
        if let Some(shift) = method.shift.get()
            && let Some(taken) = self.taken.get_mut(&(range.start | shift))
            && taken.method.as_ptr() == Rc::as_ptr(method)
        {
            taken.used_until_ns = None;
            return shift;
        }
        let is_free = |shift: &u64| {
            self.taken.range(..range.end | shift).next_back().is_none_or(|(_, taken)| taken.end <= range.start | shift)
        };
        let shift = (0..=u64::from(u16::MAX)).map(|uses| uses << USE_SHIFT).find(is_free).unwrap_or(0);
        let taken = Taken { end: range.end | shift, method: Rc::downgrade(method), used_until_ns: None };
        self.taken.insert(range.start | shift, taken);
        method.shift.set(Some(shift));
        shift
    }

    /// `sampled_in` is the thread, if this is its innermost frame.
    pub fn method(
        &mut self,
        (map, method): (&CodeMap, &Rc<Method>),
        address: u64,
        sampled_in: Option<u32>,
        modules: &mut Modules,
        interner: &mut Interner,
    ) -> u32 {
        let shift = self.shift_for(method);
        let name = method.module.as_deref().unwrap_or(DEFAULT_MODULE);
        if !self.jit_modules.contains_key(name) {
            self.jit_modules.insert(name.to_owned(), modules.invent(jit_row(name)));
        }
        let (module, start) = (&self.jit_modules[name], method.range.start);
        let (location, is_new) = interner.bare_location(module, address | shift);
        if is_new {
            interner.describe(location, map.frames(method, address));
        }
        if let Some(tid) = sampled_in.filter(|_| interner.count_hit(module, start | shift) == HOT_HITS) {
            let size = Some(method.range.end - start).filter(|&size| size <= MAX_CODE_BYTES).unwrap_or(0) as usize;
            interner.keep_code(
                module,
                start | shift,
                method.code.get(..size).map_or_else(|| memory::bytes(tid, start, size), <[u8]>::to_vec),
            );
        }
        location
    }

    /// Keeps the hot parts of code that has no name, so that its assembly can be shown.
    pub fn nameless(&mut self, module: &Module, address: u64, tid: u32, interner: &mut Interner) {
        let block = address / BLOCK_BYTES * BLOCK_BYTES;
        // Only a sampled address is known to begin an instruction.
        let lowest =
            *self.lowest_in_block.entry(block).and_modify(|lowest| *lowest = address.min(*lowest)).or_insert(address);
        if interner.count_hit(module, block) == BLOCK_HITS {
            interner.keep_code(module, lowest, memory::bytes(tid, lowest, (block + BLOCK_BYTES - lowest) as usize));
        }
    }

    /// The function's number in the run, and the module of its file.
    fn python_function(&mut self, function: &python::Function, tid: u32, modules: &mut Modules) -> (u32, Arc<Module>) {
        if let Some(number) = function.number.get()
            && let Some(known) = self.python_functions.get_mut(&number)
        {
            known.is_used = true;
            return (number, known.module.clone());
        }
        let module = self
            .python_modules
            .entry(function.file.clone())
            .or_insert_with(|| modules.invent(python_row(&function.file, tid)));
        let key = PythonKey { module: module.key, name: function.name.clone(), first_line: function.first_line };
        let number = *self.python_numbers.entry(key).or_insert_with(|| {
            self.next_python_number = self.next_python_number.wrapping_add(1);
            self.next_python_number
        });
        self.python_functions.insert(number, PythonFunction { module: module.clone(), is_used: true });
        function.number.set(Some(number));
        (number, module.clone())
    }

    pub fn python(
        &mut self,
        python::Frame { function, line }: &python::Frame,
        tid: u32,
        modules: &mut Modules,
        interner: &mut Interner,
    ) -> u32 {
        let (number, module) = self.python_function(function, tid, modules);
        let address = u64::from(number) << 32 | u64::from(line.unwrap_or(0));
        let (location, is_new) = interner.bare_location(&module, address);
        if is_new {
            let (file, language) = (Some(module.row.path.clone()), Some("python".to_owned()));
            interner.describe(
                location,
                vec![Frame {
                    function: function.name.clone(),
                    named: true,
                    file,
                    line: *line,
                    language,
                    defined_at: Some(function.first_line),
                    ..Frame::default()
                }],
            );
        }
        location
    }

    /// Forgets the Python functions that the last segment did not have, and the methods that no kept segment has.
    /// Times are the run's.
    pub fn begin_segment(&mut self, now_ns: i64, kept_from_ns: i64) {
        self.lowest_in_block.clear();
        self.jit_modules.clear();
        self.taken.retain(|_, taken| *taken.used_until_ns.get_or_insert(now_ns) >= kept_from_ns);
        self.python_functions.retain(|_, function| std::mem::take(&mut function.is_used));
        self.python_numbers.retain(|_, number| self.python_functions.contains_key(number));
        self.python_modules.retain(|_, module| Arc::strong_count(module) > 1);
    }
}

#[cfg(test)]
mod tests {
    use fathom_store::journal::Commit;

    use super::*;
    use fathom_store::Log;

    struct Recording {
        catalog: Catalog,
        modules: Modules,
        interner: Interner,
    }

    impl Recording {
        fn new() -> Recording {
            let modules = Modules::new(Arc::default(), Log::default());
            Recording { catalog: Catalog::default(), modules, interner: Interner::default() }
        }

        fn sample_python(&mut self, function: &Rc<python::Function>) {
            let frame = python::Frame { function: function.clone(), line: Some(1) };
            self.catalog.python(&frame, 0, &mut self.modules, &mut self.interner);
        }

        fn sample_method(&mut self, method: &Rc<Method>) {
            let map = CodeMap::default();
            self.catalog.method((&map, method), method.range.start, None, &mut self.modules, &mut self.interner);
        }

        /// Returns the functions that the segment has named. The window is two segments long.
        fn end_segment(&mut self) -> Vec<String> {
            let mut commit = Commit::default();
            self.interner.drain_into(&mut commit);
            self.interner.begin_segment();
            let now_ns = i64::from(self.interner.segment());
            self.catalog.begin_segment(now_ns, now_ns - 1);
            commit.frames.into_iter().map(|frame| frame.function).collect()
        }
    }

    fn function(name: &str) -> Rc<python::Function> {
        let file = format!("<{name}>");
        Rc::new(python::Function { name: name.into(), file, first_line: 1, lines: Vec::new(), number: None.into() })
    }

    fn method(name: &str, start: u64) -> Rc<Method> {
        Rc::new(Method { name: name.into(), range: start..start + 8, ..Method::default() })
    }

    #[test]
    fn ever_new_code_does_not_add_up_and_what_was_evicted_is_named_again() {
        let mut recording = Recording::new();
        let (old_function, old_method) = (function("old_function"), method("old_method", 0));
        recording.sample_python(&old_function);
        recording.sample_method(&old_method);
        recording.end_segment();
        for round in 1..50 {
            recording.sample_python(&function(&format!("f{round}")));
            recording.sample_method(&method("new", round * 8));
            recording.end_segment();
            let Catalog { taken, python_modules, python_numbers, python_functions, .. } = &recording.catalog;
            assert_eq!([taken.len(), python_modules.len(), python_numbers.len(), python_functions.len()], [2, 1, 1, 1]);
        }
        // This one gets the shift that the old method had.
        recording.sample_method(&method("successor", 0));
        recording.sample_method(&old_method);
        recording.sample_python(&old_function);
        assert_eq!(recording.end_segment(), ["successor", "old_method", "old_function"]);
    }
}
