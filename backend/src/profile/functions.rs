//! The distinct functions of a run. A function is a name within a module's name.

use std::ops::Range;

use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::stored::{Frame, Module, module_kind};
use fathom_store::CodeTables;
use rustc_hash::FxHashMap;

const SYSTEM_FOLDERS: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
/// Standard libraries that are compiled into the program itself.
const SYSTEM_SOURCES: [&str; 3] = ["/rustc/", "/usr/include/", "/usr/lib/"];

#[derive(Debug, Default)]
pub struct Functions {
    table: fathom_calls::Functions,
    /// The function of each row of the frames table.
    of_frame: Vec<u32>,
    /// Where each location's rows begin in the frames table, and one more for the end.
    first_frame: Vec<u32>,
}

/// CPython and its standard library's extensions, which pyenv, uv and conda keep outside the system's folders.
fn is_cpython(module: &Module) -> bool {
    let version = module.name.trim_start_matches("lib").strip_prefix("python3.");
    version.is_some_and(|version| version.starts_with(char::is_numeric)) || module.path.contains("/lib-dynload/")
}

fn kind_of(module: &Module, frame: &Frame) -> CodeKind {
    let is_system_library = is_cpython(module)
        || (module.name.contains(".so") && SYSTEM_FOLDERS.iter().any(|folder| module.path.starts_with(folder)));
    let is_system_source =
        frame.file.as_ref().is_some_and(|file| SYSTEM_SOURCES.iter().any(|folder| file.starts_with(folder)))
            || (frame.language.as_deref() == Some("go") && frame.function.starts_with("runtime."));
    match module.kind.as_str() {
        module_kind::KERNEL => CodeKind::Kernel,
        module_kind::ANONYMOUS | module_kind::MARKER => CodeKind::Unknown,
        module_kind::PYTHON => CodeKind::Python,
        module_kind::JIT => CodeKind::Jit,
        module_kind::VDSO => CodeKind::System,
        _ if is_system_library || is_system_source || frame.function == "_start" => CodeKind::System,
        _ => CodeKind::User,
    }
}

impl std::ops::Deref for Functions {
    type Target = fathom_calls::Functions;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Functions {
    pub fn of(code: &CodeTables) -> Functions {
        let mut functions = Functions::default();
        let mut ids: FxHashMap<(&str, Option<&str>), u32> = FxHashMap::default();
        for (row, frame) in (0..).zip(&code.frames) {
            functions.first_frame.resize(frame.location as usize + 1, row);
            let module = &code.modules[code.locations[frame.location as usize].module as usize];
            let mut add = |name: Option<&str>, library: Option<u32>| {
                let (file, kind) = (frame.file.clone().filter(|_| name.is_some()), Some(kind_of(module, frame)));
                let label =
                    Label { name: name.unwrap_or(&module.name).to_owned(), module: module.name.clone(), file, kind };
                functions.table.add(label, frame.named, library)
            };
            let library = *ids.entry((&module.name, None)).or_insert_with(|| add(None, None));
            let name = Some(frame.function.as_str()).filter(|name| *name != module.name);
            functions.of_frame.push(*ids.entry((&module.name, name)).or_insert_with(|| add(name, Some(library))));
        }
        functions.first_frame.resize(code.locations.len() + 1, code.frames.len() as u32);
        functions
    }

    /// The rows of the frames table at a location.
    #[inline]
    pub fn frame_rows(&self, location: u32) -> Range<usize> {
        self.first_frame[location as usize] as usize..self.first_frame[location as usize + 1] as usize
    }

    /// The functions at a location, innermost first. There is at least one.
    #[inline]
    pub fn at(&self, location: u32) -> &[u32] {
        &self.of_frame[self.frame_rows(location)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpython_is_the_systems_wherever_it_is_installed() {
        let kind_at = |path: &str| {
            let name = path.rsplit('/').next().unwrap().to_owned();
            kind_of(&Module { name, path: path.to_owned(), ..Module::default() }, &Frame::default())
        };
        for path in ["/usr/bin/python3.11", "/opt/py/lib/libpython3.13.so.1.0", "/opt/py/lib-dynload/_json.so"] {
            assert_eq!(kind_at(path), CodeKind::System, "{path}");
        }
        for path in ["/srv/python3.server", "/srv/libpythonic.so", "/opt/py/site-packages/shop/_price.so"] {
            assert_eq!(kind_at(path), CodeKind::User, "{path}");
        }
    }
}
