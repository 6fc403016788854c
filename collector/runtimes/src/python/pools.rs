//! Says which pools of memory hide a Python program's blocks from the heap sampler, and how to open them.

use fathom_core::{Context, Pid, Task};
use fathom_linux::agents::HEAP_AGENT;
use fathom_linux::proc;
use fathom_schemas::manifest::Diagnostic;

use super::layout::Layout;

fn has_module(task: Task, context: &mut Context, is_wanted: impl Fn(&str) -> bool) -> bool {
    context.tasks.process(task).space.regions().iter().any(|region| is_wanted(&region.module.row.name))
}

/// The settings with which a process has started.
#[derive(Clone, Default)]
pub struct PoolSettings {
    python_allocator: Option<String>,
    arrow_pool: Option<String>,
}

impl PoolSettings {
    pub fn of(pid: Pid) -> PoolSettings {
        let variables = proc::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let value = |prefix| variables.split('\0').find_map(|entry| entry.strip_prefix(prefix)).map(str::to_owned);
        PoolSettings { python_allocator: value("PYTHONMALLOC="), arrow_pool: value("ARROW_DEFAULT_MEMORY_POOL=") }
    }

    /// Call it at the end of a process that the heap sampler has given Python frames.
    pub fn describe(&self, task: Task, layout: &Layout, context: &mut Context) {
        if !has_module(task, context, |name| name == HEAP_AGENT) {
            return;
        }
        let allocator = self.python_allocator.as_deref().unwrap_or_default();
        let hides_objects = if layout.is_free_threaded() { !allocator.is_empty() } else { allocator.starts_with("mi") };
        if hides_objects {
            let message =
                "Python's objects are missing from the heap, as PYTHONMALLOC has put them into mimalloc's pools.";
            context.warn("python_pools", message, "Unset PYTHONMALLOC.");
        } else if !layout.is_free_threaded() && !allocator.starts_with("malloc") {
            let message = "Python keeps objects of up to 512 bytes in arenas. Each arena counts as one block, of the line \
                           that needed it, so objects that reuse freed room are not seen.";
            context.tally.note(Diagnostic::info(
                "python_arenas",
                message,
                "To sample each object, set PYTHONMALLOC=malloc.",
            ));
        }
        if self.arrow_pool.as_deref() != Some("system")
            && has_module(task, context, |name| name.starts_with("libarrow.so"))
        {
            let message =
                "Any buffers of Arrow's, such as the strings of pandas, lie in its own pool and are not seen.";
            context.tally.note(Diagnostic::info("arrow_pool", message, "Set ARROW_DEFAULT_MEMORY_POOL=system."));
        }
    }
}
