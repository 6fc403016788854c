//! Gives each mapping its module, opening the file as soon as it is seen: later it may be gone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fathom_schemas::stored::{self, CUT_STACK, NO_STACK, module_kind};
use rustc_hash::FxHashMap;

use crate::binary::{self, Binary, Identity, MappedFile, Stamp, hex};
use crate::cache::Cache;
use fathom_store::Log;

#[derive(Debug)]
pub struct Module {
    /// Unique in the run.
    pub key: u64,
    /// Its `id` is set anew in each journal segment.
    pub row: stored::Module,
    pub binary: Option<Arc<Binary>>,
}

impl Module {
    /// The address that the module's own symbols use for a file offset, where that can be known.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.binary.as_ref().and_then(|binary| binary.address_of(offset)).unwrap_or(offset)
    }

    /// Whether the file that is mapped has the inode that this module was read from, but other contents.
    pub fn was_overwritten(&self, mapping: &MappedFile, tid: u32) -> bool {
        let stamp = self.binary.as_ref().and_then(|binary| binary.stamp);
        let (Identity::Inode(inode), Some(stamp)) = (&mapping.identity, stamp) else { return false };
        let now = mapping.path_through(tid).metadata().or_else(|_| mapping.plain_path().metadata());
        now.map(|found| Stamp::of(&found)).is_ok_and(|now| now.inode == *inode && now != stamp)
    }
}

pub struct Modules {
    pub kernel: Arc<Module>,
    pub cut_stack: Arc<Module>,
    pub no_stack: Arc<Module>,
    /// Kernels and transfers, as the innermost frames of the stacks that enqueued them.
    pub gpu: Arc<Module>,
    /// Memory that holds code but no file, such as a JIT compiler's.
    pub anonymous: Arc<Module>,
    vdso: Arc<Module>,
    files: FxHashMap<(PathBuf, Identity), Arc<Module>>,
    next_key: u64,
    cache: Arc<Cache>,
    log: Log,
}

impl Modules {
    pub fn new(cache: Arc<Cache>, log: Log) -> Modules {
        let special = |key, name: &str, kind: &str, binary: Option<Arc<Binary>>| {
            let build_id = binary.as_ref().and_then(|binary| binary.hex_id());
            let row = stored::Module {
                name: name.into(),
                path: name.into(),
                kind: kind.into(),
                build_id,
                ..Default::default()
            };
            Arc::new(Module { key, row, binary })
        };
        Modules {
            kernel: special(0, "[kernel]", module_kind::KERNEL, None),
            cut_stack: special(1, CUT_STACK, module_kind::MARKER, None),
            anonymous: special(2, "[anonymous]", module_kind::ANONYMOUS, None),
            vdso: special(3, "[vdso]", module_kind::VDSO, binary::vdso()),
            no_stack: special(4, NO_STACK, module_kind::MARKER, None),
            gpu: special(5, "[gpu]", module_kind::MARKER, None),
            files: FxHashMap::default(),
            next_key: 6,
            cache,
            log,
        }
    }

    pub fn of(&mut self, mapping: &MappedFile, tid: u32, parent_pid: Option<u32>, mapped_unix_ns: i64) -> Arc<Module> {
        // A 32-bit process has another vDSO than ours.
        if mapping.path == Path::new("[vdso]") && mapping.start > u64::from(u32::MAX) {
            return self.vdso.clone();
        }
        if !mapping.is_file() {
            return self.anonymous.clone();
        }
        let key = (mapping.plain_path().to_owned(), mapping.identity.clone());
        let known = self.files.get(&key).cloned();
        if let Some(known) = known.clone().filter(|known| is_current(known, mapping, tid)) {
            return known;
        }
        let binary = binary::locate(mapping, tid, parent_pid, mapped_unix_ns, &self.cache);
        if let Some(known) = known.filter(|known| known.binary.is_none() && binary.is_none()) {
            return known;
        }
        let path = mapping.plain_path();
        self.log.debug(format_args!(
            "{}: {}",
            path.display(),
            if binary.is_some() { "opened" } else { "cannot be read" }
        ));
        let build_id = match &mapping.identity {
            Identity::BuildId(id) => Some(id),
            Identity::Inode(_) => binary.as_ref().and_then(|binary| binary.build_id.as_ref()),
        };
        let row = stored::Module {
            id: 0,
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            build_id: build_id.map(|id| hex(id)),
            stamp: binary.as_ref().and_then(|binary| Some(binary.stamp?.text())),
            kind: if binary.is_some() { module_kind::FILE } else { module_kind::UNREADABLE }.to_owned(),
        };
        let module = Arc::new(Module { key: self.next_key, row, binary });
        self.next_key += 1;
        self.files.insert(key, module.clone());
        module
    }

    /// A module that is no binary.
    pub fn invent(&mut self, row: stored::Module) -> Arc<Module> {
        self.next_key += 1;
        Arc::new(Module { key: self.next_key - 1, row, binary: None })
    }

    /// Closes the files that no process maps any more.
    pub fn forget_unused(&mut self) {
        self.files.retain(|_, module| Arc::strong_count(module) > 1);
    }
}

/// Whether a module that was opened under the same path and identity still is that file.
fn is_current(known: &Module, mapping: &MappedFile, tid: u32) -> bool {
    known.binary.as_ref().is_some_and(|binary| binary.is_intact()) && !known.was_overwritten(mapping, tid)
}
