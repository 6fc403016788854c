//! Calls a recording's runtimes in their order, and tells each once of a process's end.

use fathom_unwind::Frame;
use rustc_hash::FxHashSet;

use crate::{
    CodeQuery, Context, Coroutine, CoroutineState, ListLimit, Listing, ManagedCode, MonotonicNs, NativeStack, Pid,
    ProcessEnd, Region, Runtime, Sample, SampledIn, StackEntry, Task,
};

pub struct Runtimes {
    all: Vec<Box<dyn Runtime>>,
    /// The processes that have had `process_ended`, but not yet `forget`.
    ended: FxHashSet<Pid>,
}

impl Runtimes {
    pub fn new(all: Vec<Box<dyn Runtime>>) -> Runtimes {
        Runtimes { all, ended: FxHashSet::default() }
    }

    pub fn mapped(&mut self, task: Task, region: &Region, time: MonotonicNs, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.mapped(task, region, time, context);
        }
    }

    pub fn forking(&mut self, parent: Pid, child: Pid, time: MonotonicNs, context: &mut Context) {
        // An earlier process may have had the child's pid.
        self.forget(child, time, context);
        for runtime in &mut self.all {
            runtime.forking(parent, child, time, context);
        }
    }

    /// Also ends the process, if that was its last thread. `context.tasks` already has the exit.
    pub fn thread_exited(&mut self, task: Task, time: MonotonicNs, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.thread_exited(task);
        }
        if !context.tasks.is_running(task.pid) {
            self.end(task.pid, ProcessEnd::Gone, time, context);
        }
    }

    fn end(&mut self, pid: Pid, end: ProcessEnd, time: MonotonicNs, context: &mut Context) {
        if context.tasks.is_known(pid) && self.ended.insert(pid) {
            for runtime in &mut self.all {
                runtime.process_ended(pid, end, time, context);
            }
        }
    }

    /// Has the runtimes end a process and drop its state. Call it just before `context.tasks` drops or replaces it.
    pub fn forget(&mut self, pid: Pid, time: MonotonicNs, context: &mut Context) {
        self.end(pid, ProcessEnd::Gone, time, context);
        self.ended.remove(&pid);
        for runtime in &mut self.all {
            runtime.forget(pid);
        }
    }

    pub fn advance(&mut self, until: MonotonicNs, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.advance(until, context);
        }
    }

    /// Brings the process's generated code up to the time of a sample, reading no more than it must.
    pub fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {
        let code = &mut context.tasks.process(query.task).generated;
        code.catch_up(query.sampled);
        if !code.is_stale(query.address, query.sampled) {
            return;
        }
        code.mark_refreshed(context.system.now());
        for runtime in &mut self.all {
            runtime.refresh_code(query, context);
            context.tasks.process(query.task).generated.catch_up(query.sampled);
        }
    }

    pub fn managed_code(&mut self, sample: &Sample, time: MonotonicNs) -> Option<&mut (dyn ManagedCode + 'static)> {
        self.all.iter_mut().find_map(|runtime| runtime.managed_code(sample, time))
    }

    pub fn remove_frames(&mut self, task: Task, frames: &mut Vec<Frame>, context: &mut Context) -> SampledIn {
        let mut sampled_in = SampledIn::Target;
        for runtime in &mut self.all {
            if runtime.remove_frames(task, frames, context) == SampledIn::Fathom {
                sampled_in = SampledIn::Fathom;
            }
        }
        sampled_in
    }

    pub fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.add_frames(native, entries, context);
        }
    }

    pub fn name_of_lock(&self, variable: &str) -> Option<&'static str> {
        self.all.iter().find_map(|runtime| runtime.name_of_lock(variable))
    }

    pub fn list_coroutines(
        &mut self,
        task: Task,
        limit: ListLimit,
        context: &mut Context,
    ) -> Option<Listing<Coroutine>> {
        let listings = self.all.iter_mut().map(|runtime| runtime.list_coroutines(task, limit, context));
        let listings: Vec<Listing<u64>> = listings.collect::<Option<_>>()?;
        let parts = listings.iter().map(|listing| listing.parts).max().unwrap_or(1);
        let mut coroutines = Vec::new();
        for (runtime, listing) in listings.into_iter().enumerate() {
            // Where a process has two runtimes, each coroutine must stand for equally many.
            let stride = (parts + listing.parts / 2) / listing.parts;
            let handles = listing.coroutines.into_iter().skip(limit.turn / listing.parts % stride).step_by(stride);
            coroutines.extend(handles.map(|handle| Coroutine { runtime, handle }));
        }
        Some(Listing { coroutines, parts })
    }

    pub fn fingerprint_coroutines(&mut self, task: Task, coroutines: &[Coroutine]) -> Vec<u64> {
        let mut fingerprints = Vec::with_capacity(coroutines.len());
        for of_one_runtime in coroutines.chunk_by(|a, b| a.runtime == b.runtime) {
            let handles = Vec::from_iter(of_one_runtime.iter().map(|coroutine| coroutine.handle));
            let mut found = self.all[of_one_runtime[0].runtime].fingerprint_coroutines(task, &handles);
            found.resize(handles.len(), 0);
            fingerprints.extend(found);
        }
        fingerprints
    }

    pub fn read_coroutine(&mut self, task: Task, coroutine: Coroutine, context: &mut Context) -> CoroutineState {
        self.all[coroutine.runtime].read_coroutine(task, coroutine.handle, context)
    }

    pub fn before_commit(&mut self, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.before_commit(context);
        }
    }

    pub fn begin_segment(&mut self, sampled_until: MonotonicNs, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.begin_segment(sampled_until, context);
        }
    }

    pub fn finish(&mut self, time: MonotonicNs, context: &mut Context) {
        for runtime in &mut self.all {
            runtime.finishing(time, context);
        }
        for pid in context.tasks.known_pids() {
            if self.ended.contains(&pid) {
                continue;
            }
            let is_alive = context.system.is_alive(Task::main_thread_of(pid));
            let end = if is_alive { ProcessEnd::StillRunning } else { ProcessEnd::Gone };
            self.end(pid, end, time, context);
        }
    }
}
