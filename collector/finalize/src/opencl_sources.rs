//! Gives the frames of OpenCL kernels their source. PoCL's line tables name a file that it has already deleted.

use std::collections::BTreeMap;

use fathom_schemas::stored::Source;
use fathom_store::CodeTables;

/// The most text of OpenCL programs that a run keeps.
const BUDGET_BYTES: usize = 4 << 20;

/// The distinct programs that the target has built.
#[derive(Default)]
pub struct OpenClSources {
    sources: Vec<Source>,
    /// An index into `sources` for each kernel's name. None if two programs have a kernel of that name.
    source_of_kernel: BTreeMap<String, Option<usize>>,
}

impl OpenClSources {
    /// Adds a program. In the journal, its `file` holds the names of its kernels, between semicolons.
    pub fn add(&mut self, program: Source) {
        let Some(index) = self.intern(program.text) else { return };
        for kernel in program.file.split(';') {
            let source = self.source_of_kernel.entry(kernel.to_owned()).or_insert(Some(index));
            if *source != Some(index) {
                *source = None;
            }
        }
    }

    /// Points the frames that name PoCL's temporary file to the stored source.
    pub fn rename_files(&self, code: &mut CodeTables) {
        if self.sources.is_empty() {
            return;
        }
        for frame in &mut code.frames {
            let Some(file) = &mut frame.file else { continue };
            if !file.ends_with(".cl") || !file.contains("tempfile") {
                continue;
            }
            // PoCL compiles each kernel into a library of its name.
            let module = &code.modules[code.locations[frame.location as usize].module as usize];
            if let Some(kernel) = module.name.strip_suffix(".so")
                && let Some(&Some(index)) = self.source_of_kernel.get(kernel)
            {
                file.clone_from(&self.sources[index].file);
            }
        }
    }

    pub fn into_sources(self) -> Vec<Source> {
        self.sources
    }

    /// The index of the source with this text. None if it is new and beyond the budget.
    fn intern(&mut self, text: String) -> Option<usize> {
        if let Some(known) = self.sources.iter().position(|source| source.text == text) {
            return Some(known);
        }
        let used_bytes: usize = self.sources.iter().map(|source| source.text.len()).sum();
        if used_bytes + text.len() > BUDGET_BYTES {
            return None;
        }
        let index = self.sources.len();
        self.sources.push(Source { file: format!("program-{}.cl", index + 1), text });
        Some(index)
    }
}
