//! The distinct functions of a run. A function is a name and a definition within a module.

use std::ops::Range;

use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::stored::{Frame, Module, module_kind};
use fathom_store::CodeTables;
use rustc_hash::FxHashMap;

use super::identity::{Definition, add_variants, distinct_ends, representatives};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
/// Standard libraries that are compiled into the program itself.
const SYSTEM_SOURCES: [&str; 3] = ["/rustc/", "/usr/include/", "/usr/lib/"];

#[derive(Debug, Default)]
pub struct Functions {
    table: fathom_calls::Functions,
    /// By function.
    pub definitions: Vec<Definition>,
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

fn is_system_library(module: &Module) -> bool {
    is_cpython(module)
        || (module.name.contains(".so") && SYSTEM_FOLDERS.iter().any(|folder| module.path.starts_with(folder)))
}

/// Puts their folders before the names that several files have, as in `shop.views.py`. Copies of one build are one.
fn tell_apart(modules: &mut [Module]) {
    let (mut first_paths, mut by_name) = (FxHashMap::default(), FxHashMap::<&str, Vec<(usize, &str)>>::default());
    for (index, module) in modules.iter().enumerate().filter(|(_, module)| !is_system_library(module)) {
        let build = (&module.name, module.build_id.as_ref().unwrap_or(&module.path));
        let path = *first_paths.entry(build).or_insert(&module.path);
        by_name.entry(&module.name).or_default().push((index, path));
    }
    let mut names = Vec::new();
    for alike in by_name.values().filter(|alike| alike.iter().any(|(_, path)| *path != alike[0].1)) {
        let ends = distinct_ends(alike.iter().map(|(_, path)| *path));
        names.extend(alike.iter().map(|(index, path)| (*index, ends[path].trim_start_matches('/').replace('/', "."))));
    }
    names.into_iter().for_each(|(index, name)| modules[index].name = name);
}

/// A function as one frame describes it.
struct Sighting<'a> {
    /// Names are told apart within this. It is the module's name, which for a script is the one that was stored.
    scope: &'a str,
    module: &'a Module,
    frame: &'a Frame,
    definition: Definition,
}

impl Sighting<'_> {
    fn label(&self) -> Label {
        let Sighting { module, frame, definition, .. } = self;
        let file = definition.file.clone().filter(|file| file.starts_with('/')).or(frame.file.clone());
        let (name, kind) = (frame.function.clone(), Some(kind_of(module, frame)));
        Label { name, variant: None, module: module.name.clone(), file, kind }
    }
}

/// The distinct sightings, and the index of each frame's.
fn sightings<'a>(code: &'a CodeTables, stored_names: &'a [String]) -> (Vec<Sighting<'a>>, Vec<u32>) {
    let (mut all, mut ids) = (Vec::new(), FxHashMap::default());
    let of_frame = |frame: &'a Frame| {
        let module = &code.modules[code.locations[frame.location as usize].module as usize];
        let file = frame.defining_file(module);
        *ids.entry((&module.name, &frame.function, file, &frame.parameters, frame.defined_at)).or_insert_with(|| {
            let scope = if file == Some(&module.path) { &stored_names[module.id as usize] } else { &module.name };
            let (file, parameters) = (file.map(str::to_owned), frame.parameters.clone());
            all.push(Sighting {
                scope,
                module,
                frame,
                definition: Definition { file, parameters, line: frame.defined_at },
            });
            all.len() as u32 - 1
        })
    };
    let of_frames = code.frames.iter().map(of_frame).collect();
    (all, of_frames)
}

/// For each sighting, the one that stands for it, and the label of each that stands for itself.
fn identify(all: &[Sighting]) -> (Vec<usize>, Vec<Option<Label>>) {
    let (mut by_name, mut chosen) = (FxHashMap::<_, Vec<usize>>::default(), Vec::from_iter(0..all.len()));
    all.iter().enumerate().for_each(|(id, it)| by_name.entry((it.scope, &it.frame.function)).or_default().push(id));
    let mut labels = vec![None; all.len()];
    for mut alike in by_name.into_values() {
        if alike.len() > 1 {
            alike.sort_by_key(|&id| &all[id].definition);
            let places = representatives(&Vec::from_iter(alike.iter().map(|&id| &all[id].definition)));
            alike.iter().zip(places).for_each(|(&id, place)| chosen[id] = alike[place]);
            alike.retain(|&id| chosen[id] == id);
        }
        let mut own: Vec<Label> = alike.iter().map(|&id| all[id].label()).collect();
        add_variants(own.iter_mut().zip(alike.iter().map(|&id| &all[id].definition)).collect());
        alike.into_iter().zip(own).for_each(|(id, label)| labels[id] = Some(label));
    }
    (chosen, labels)
}

fn kind_of(module: &Module, frame: &Frame) -> CodeKind {
    let is_system_source =
        frame.file.as_ref().is_some_and(|file| SYSTEM_SOURCES.iter().any(|folder| file.starts_with(folder)))
            || (frame.language.as_deref() == Some("go") && frame.function.starts_with("runtime."));
    match module.kind.as_str() {
        module_kind::KERNEL => CodeKind::Kernel,
        module_kind::ANONYMOUS | module_kind::MARKER => CodeKind::Unknown,
        module_kind::PYTHON => CodeKind::Python,
        module_kind::JIT => CodeKind::Jit,
        module_kind::VDSO => CodeKind::System,
        _ if is_system_library(module) || is_system_source || frame.function == "_start" => CodeKind::System,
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
    /// It also gives new names to the modules that share one.
    pub fn of(code: &mut CodeTables) -> Functions {
        let stored_names: Vec<String> = code.modules.iter().map(|module| module.name.clone()).collect();
        tell_apart(&mut code.modules);
        let (all, sighting_of_frame) = sightings(code, &stored_names);
        let (chosen, mut labels) = identify(&all);
        let (mut functions, mut libraries, mut ids) = (Functions::default(), FxHashMap::default(), vec![0; all.len()]);
        for (id, sighting) in all.iter().enumerate() {
            let Some(label) = labels[id].take() else { continue };
            let Sighting { module, frame, definition, .. } = sighting;
            let library = *libraries.entry(&module.name).or_insert_with(|| {
                let whole = Label { name: module.name.clone(), variant: None, file: None, ..label.clone() };
                functions.add(whole, Definition::default(), frame.named, None)
            });
            ids[id] = match label.name == module.name {
                true => library,
                false => functions.add(label, definition.clone(), frame.named, Some(library)),
            };
        }
        functions.of_frame = sighting_of_frame.into_iter().map(|sighting| ids[chosen[sighting as usize]]).collect();
        for (row, frame) in (0..).zip(&code.frames) {
            functions.first_frame.resize(frame.location as usize + 1, row);
        }
        functions.first_frame.resize(code.locations.len() + 1, code.frames.len() as u32);
        functions
    }

    fn add(&mut self, label: Label, definition: Definition, is_named: bool, library: Option<u32>) -> u32 {
        self.definitions.push(definition);
        self.table.add(label, is_named, library)
    }

    /// The function of a row of the frames table.
    #[inline]
    pub fn of_frame(&self, row: usize) -> u32 {
        self.of_frame[row]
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
