//! Turns the frames that `perf script` has printed into the run's locations and stacks.

use std::sync::Arc;

use fathom_core::{LocationId, Module, Result, StackId};
use fathom_schemas::stored::{Frame, module_kind};
use fathom_schemas::text::file_name;
use fathom_symbols::demangle;
use rustc_hash::FxHashMap;

use super::syntax::{FrameLine, SourceLine, split_first_word};
use crate::builder::{ModuleTable, ProfileBuilder, UNKNOWN, named_frame, unnamed_frame};

/// A frame as text, which is parsed only the first time that it is seen.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PrintedFrame {
    pub text: String,
    pub source: Option<SourceLine>,
}

impl PrintedFrame {
    pub fn new(text: &str) -> PrintedFrame {
        PrintedFrame { text: text.trim().to_owned(), source: None }
    }

    /// Whether this frame is inlined into `outer`, the one printed after it. Both then have one address.
    fn is_inlined_into(&self, outer: &PrintedFrame) -> bool {
        self.text.ends_with("(inlined)") && self.address_text() == outer.address_text()
    }

    fn address_text(&self) -> &str {
        let (address, _) = split_first_word(&self.text);
        address
    }

    fn memory_bytes(&self) -> usize {
        size_of::<PrintedFrame>() + self.text.len() + self.source.as_ref().map_or(0, |source| source.file.len())
    }

    fn to_row(&self, module: &Module, is_module_known: bool) -> Frame {
        let FrameLine { address, symbol, .. } = FrameLine::parse(&self.text).unwrap_or_default();
        if is_module_known && matches!(symbol, "" | UNKNOWN) {
            return unnamed_frame(module, address);
        }
        let name = if symbol.contains(' ') { symbol.to_owned() } else { demangle(symbol).name };
        let file = self.source.as_ref().map(|source| source.file.as_str());
        let line = self.source.as_ref().map(|source| source.line);
        // The file is that of the line, which may be inlined code's.
        Frame { defined_in: None, ..named_frame(&name, file, line) }
    }
}

#[derive(Default)]
pub struct Locations {
    /// By the frames at one address, innermost first.
    known: FxHashMap<Vec<PrintedFrame>, LocationId>,
}

impl Locations {
    /// The stack of a sample's `frames`, which are innermost first.
    pub fn stack(&mut self, frames: &[PrintedFrame], builder: &mut ProfileBuilder) -> Result<StackId> {
        let mut locations = Vec::new();
        for at_one_address in frames.chunk_by(PrintedFrame::is_inlined_into) {
            locations.push(self.location(at_one_address, builder)?);
        }
        builder.stack(locations.into_iter().rev())
    }

    fn location(&mut self, frames: &[PrintedFrame], builder: &mut ProfileBuilder) -> Result<LocationId> {
        if let Some(&known) = self.known.get(frames) {
            return Ok(known);
        }
        builder.charge_name_memory(frames.iter().map(PrintedFrame::memory_bytes).sum())?;
        let path = match frames.last().and_then(|outermost| FrameLine::parse(&outermost.text)?.module) {
            None | Some("inlined") => UNKNOWN,
            Some(path) => path,
        };
        let module = module_at(path, &mut builder.modules);
        let rows = frames.iter().map(|frame| frame.to_row(&module, path != UNKNOWN)).collect();
        let location = builder.add_named_location(&module, rows)?;
        self.known.insert(frames.to_vec(), location);
        Ok(location)
    }
}

fn module_at(path: &str, modules: &mut ModuleTable) -> Arc<Module> {
    let path = path.trim_end_matches(" (deleted)");
    if is_kernel(path) {
        modules.kernel()
    } else if file_name(path).starts_with("jitted-") || path.ends_with(".map") {
        modules.jit()
    } else {
        modules.named(path, module_kind::IMPORTED)
    }
}

/// The kernel's image, or one of its modules, which may be compressed.
fn is_kernel(path: &str) -> bool {
    let name = file_name(path);
    let is_module = [".ko", ".ko.gz", ".ko.xz", ".ko.zst", ".ko.debug"].iter().any(|ending| name.ends_with(ending));
    path.starts_with("[kernel") || name.starts_with("vmlinux") || is_module
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_files_own_name_makes_it_the_kernels() {
        for path in ["[kernel.kallsyms]", "/usr/lib/debug/boot/vmlinux-6.1.0", "/lib/modules/6.1/fs/xfs.ko.xz"] {
            assert!(is_kernel(path), "{path}");
        }
        for path in ["/home/me/.konan/bin/app", "/opt/org.kotlin/libjvm.so", "/src/vmlinux-tools/dump"] {
            assert!(!is_kernel(path), "{path}");
        }
    }
}
