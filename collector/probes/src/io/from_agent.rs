//! Gives the I/O agent's records to the log.

use fathom_agent_trace::{Body, Record};
use fathom_core::{Context, MonotonicNs, ResolvedStack, StackResolver, Task};
use fathom_schemas::manifest::Diagnostic;

use super::log::CallLog;
use crate::agent_rings::{RecordHandler, left_out_warning, resolve_stack};

pub struct AgentCalls {
    pub log: CallLog,
}

#[derive(Default)]
pub struct ProcessCalls {
    has_reported_thinning: bool,
}

/// Adds the function that was called, which had returned when the agent took the stack. `text` has its address.
fn with_callee(callers: ResolvedStack, text: &[u8], task: Task, context: &mut Context) -> Option<ResolvedStack> {
    let address = u64::from_ne_bytes(*text.first_chunk().filter(|_| context.settings().records_stacks)?);
    let region = context.tasks.process(task).space.find(address)?;
    let location = context.interner.location(&region.module, region.module_address(address));
    Some(ResolvedStack { id: context.interner.stack(Some(callers.id), location), ..callers })
}

impl RecordHandler for AgentCalls {
    type Process = ProcessCalls;

    fn handle(
        &mut self,
        process: &mut ProcessCalls,
        mut record: Record,
        task: Task,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let call = match record.body {
            Body::Io(call) => call,
            Body::FileNamed { file, naming, base } => return self.log.names.define(file, naming, base, &record.text),
            _ => return,
        };
        if call.thinning > 1 && !process.has_reported_thinning {
            process.has_reported_thinning = true;
            let message = "For a while only some of the quick I/O calls were recorded, as they came faster than they \
                           could be read. They were scaled up to match, so counts are close, but not exact.";
            context.tally.note(Diagnostic::info("io_thinned", message, "Leave a CPU free for Fathom."));
        }
        let end = context.to_run(MonotonicNs(record.time_ns));
        let stack = record.stack.is_some().then(|| {
            let callers = resolve_stack(&mut record, task, end, context, stacks);
            with_callee(callers, &record.text, task, context).unwrap_or(callers)
        });
        self.log.stacks.sample_new_sites(&call, task.tid, end, stack);
        self.log.add(&call, task, end, stack, context);
    }

    fn child_left_out(&mut self, is_under_seccomp: bool, context: &mut Context) {
        let lead = "The I/O of a child program was not traced";
        context.tally.note(left_out_warning("io_left_out", lead, is_under_seccomp));
    }
}
