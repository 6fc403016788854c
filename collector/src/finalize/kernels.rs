//! Gives the frames of OpenCL kernels their source. PoCL's line tables name a file that it has already deleted.

use std::collections::BTreeMap;

use fathom_schemas::stored::Source;
use fathom_store::CodeTables;

const SOURCE_BUDGET: usize = 4 << 20;

#[derive(Default)]
pub struct Kernels {
    pub sources: Vec<Source>,
    /// The source of each kernel. None if two programs have a kernel of that name.
    by_name: BTreeMap<String, Option<usize>>,
}

impl Kernels {
    pub fn add(&mut self, Source { file: kernels, text }: Source) {
        let known = self.sources.iter().position(|source| source.text == text);
        if known.is_none()
            && self.sources.iter().map(|source| source.text.len()).sum::<usize>() + text.len() > SOURCE_BUDGET
        {
            return;
        }
        let index = known.unwrap_or_else(|| {
            self.sources.push(Source { file: format!("program-{}.cl", self.sources.len() + 1), text });
            self.sources.len() - 1
        });
        for name in kernels.split(';') {
            self.by_name.entry(name.to_owned()).or_insert(Some(index)).take_if(|known| *known != index);
        }
    }

    /// A kernel's code is in a library of its name.
    pub fn rename_files(&self, code: &mut CodeTables) {
        for frame in code.frames.iter_mut().filter(|_| !self.sources.is_empty()) {
            let module = &code.modules[code.locations[frame.location as usize].module as usize];
            let source = module.name.strip_suffix(".so").and_then(|kernel| *self.by_name.get(kernel)?);
            let is_deleted = |file: &&mut String| file.ends_with(".cl") && file.contains("tempfile");
            if let Some((file, source)) = frame.file.as_mut().filter(is_deleted).zip(source) {
                file.clone_from(&self.sources[source].file);
            }
        }
    }
}
