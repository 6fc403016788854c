//! Gives generated code and Python functions their modules and locations in a run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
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

#[derive(Default)]
pub struct Catalog {
    jit_modules: FxHashMap<String, Arc<Module>>,
    /// The ends of the sampled methods, by their shifted starts.
    taken: BTreeMap<u64, u64>,
    lowest_in_block: FxHashMap<u64, u64>,
    /// By file.
    python_modules: FxHashMap<String, Arc<Module>>,
    /// A function's number, by its module, name and first line, and the module of each number.
    python_numbers: FxHashMap<(u64, String, u32), u32>,
    python_functions: Vec<Arc<Module>>,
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
    /// The least shift under which no other sampled method lies there.
    fn shift_for(&mut self, range: &Range<u64>) -> u64 {
        let is_free = |shift: &u64| {
            self.taken.range(..range.end | shift).next_back().is_none_or(|(_, end)| *end <= range.start | shift)
        };
        let shift = (0..=u64::from(u16::MAX)).map(|uses| uses << USE_SHIFT).find(is_free).unwrap_or(0);
        self.taken.insert(range.start | shift, range.end | shift);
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
        let shift = method.shift.get().unwrap_or_else(|| self.shift_for(&method.range));
        method.shift.set(Some(shift));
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

    pub fn python(
        &mut self,
        python::Frame { function, line }: &python::Frame,
        tid: u32,
        modules: &mut Modules,
        interner: &mut Interner,
    ) -> u32 {
        let number = function.number.get().unwrap_or_else(|| {
            let module = self
                .python_modules
                .entry(function.file.clone())
                .or_insert_with(|| modules.invent(python_row(&function.file, tid)));
            *self.python_numbers.entry((module.key, function.name.clone(), function.first_line)).or_insert_with(|| {
                self.python_functions.push(module.clone());
                self.python_functions.len() as u32 - 1
            })
        });
        function.number.set(Some(number));
        let module = &self.python_functions[number as usize];
        let (location, is_new) = interner.bare_location(module, u64::from(number) << 32 | u64::from(line.unwrap_or(0)));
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
                    ..Frame::default()
                }],
            );
        }
        location
    }

    /// Forgets what only the ids of one journal segment needed.
    pub fn begin_segment(&mut self) {
        self.lowest_in_block.clear();
    }
}
