//! A sample's user frames as locations, with generated code named and Python's frames between the native ones.

use std::sync::Arc;

use fathom_schemas::stored::StackState;

use super::generated::Nameless;
use super::{Host, Runtimes};
use crate::engine::{Extra, Sample, UserStack};
use crate::python::interleave::{Native, hosts};
use crate::python::{self, Group};
use crate::record::address_space::{AddressSpace, Region};
use crate::record::interner::SegmentLocation;
use crate::record::modules::Module;
use crate::record::recorder::Recorder;

/// A process's interpreter, and how reading it has gone.
pub struct Python {
    pub module: Arc<Module>,
    pub interpreter: python::Interpreter,
    /// Whether the module is nothing but Python, and not a program that has it inside.
    pub is_whole_module: bool,
    pub reads: u64,
    pub failures: u64,
    /// The samples at which its threads did not stand still.
    pub unread: u64,
}

impl Python {
    /// Whether the code is the interpreter's own, and whether it is the function that evaluates frames.
    fn role(&self, region: Option<&Region>, address: u64) -> (bool, bool) {
        let found = region.filter(|region| region.module.row.path == self.module.row.path);
        let found =
            found.and_then(|region| Some((region.module.binary.as_ref()?.python()?, region.module_address(address))));
        found
            .map_or((false, false), |(build, own)| (self.is_whole_module || build.is_own(own), build.is_evaluator(own)))
    }

    fn groups(&mut self, sample: &Sample, is_in_python: bool, recorder: &mut Recorder) -> Vec<Group> {
        if !matches!(sample.stack, UserStack::Stopped { .. } | UserStack::Asleep { .. }) {
            let is_of_cpu_time = sample.event == 0 && !matches!(sample.extra, Extra::InAgent);
            self.unread += u64::from(is_in_python && is_of_cpu_time);
            return Vec::new();
        }
        let read =
            self.interpreter.stack(sample.task.tid, is_in_python, recorder.unwinder.still.by_pages(sample.task.tid));
        self.reads += 1;
        self.failures += u64::from(read.is_err());
        read.unwrap_or_default()
    }
}

/// A location, and whether it is one of the interpreter's own frames.
pub type Located = (u32, bool);

impl Runtimes {
    /// The location of code that is in no binary.
    fn generated(
        &mut self,
        sample: &Sample,
        (address, is_leaf): (u64, bool),
        monotonic_ns: i64,
        space: &AddressSpace,
        recorder: &mut Recorder,
    ) -> u32 {
        let task = sample.task;
        if self.host(task.pid).generated.map.find(address).is_none() && monotonic_ns > self.polled_ns {
            self.poll(recorder);
        }
        let Host { generated, .. } = self.hosts.entry(task.pid).or_default();
        let Recorder { modules, interner, .. } = recorder;
        generated.consult(address, (task.pid, task.tid), monotonic_ns, space);
        if let Some(method) = generated.map.find(address) {
            return self.catalog.method(
                (&generated.map, method),
                address,
                is_leaf.then_some(task.tid),
                modules,
                interner,
            );
        }
        match (&mut generated.java, space.find(address)) {
            (Some(java), Some(region)) if !region.file.is_file() => {
                let (location, is_new) = interner.bare_location(&java.module, address | java.shift);
                if is_new && java.problem.is_none() {
                    let location = SegmentLocation { segment: interner.segment(), id: location };
                    java.nameless.push(Nameless { location, address, sampled_ns: monotonic_ns });
                }
                location
            }
            (_, Some(region)) if region.file.is_file() => {
                interner.location(&region.module, region.module_address(address))
            }
            _ => {
                if is_leaf {
                    self.catalog.nameless(&modules.anonymous, address, task.tid, interner);
                }
                interner.location(&modules.anonymous, address)
            }
        }
    }

    /// The frames in the recorder's unwinder, outermost first.
    pub fn locate(
        &mut self,
        sample: &Sample,
        state: StackState,
        monotonic_ns: i64,
        recorder: &mut Recorder,
    ) -> Vec<Located> {
        let (space, frames) =
            (recorder.tasks.process(sample.task).space.clone(), std::mem::take(&mut recorder.unwinder.frames));
        let mut located = Vec::with_capacity(frames.len());
        for (depth, frame) in frames.iter().enumerate() {
            let location = match space.find(frame.address).filter(|region| region.module.binary.is_some()) {
                Some(region) => recorder.interner.location(&region.module, region.module_address(frame.address)),
                None => self.generated(
                    sample,
                    (frame.address, depth == 0 && sample.kernel.is_empty()),
                    monotonic_ns,
                    &space,
                    recorder,
                ),
            };
            located.push((location, false));
        }
        if let Some(python) = self.hosts.get_mut(&sample.task.pid).and_then(|host| host.python.as_mut()) {
            let mut roles: Vec<_> =
                frames.iter().map(|frame| python.role(space.find(frame.address), frame.address)).collect();
            // Under `-X perf`, the interpreter enters its evaluator through a trampoline that it has generated.
            for depth in 1..frames.len() {
                let is_generated = space.find(frames[depth].address).is_some_and(|region| !region.file.is_file());
                let is_between = roles[depth - 1].1 && roles.get(depth + 1).is_some_and(|(is_own, _)| *is_own);
                roles[depth].0 |= is_generated && is_between;
            }
            let is_in_python = state == StackState::Cut || roles.iter().any(|(is_own, _)| *is_own);
            let groups = python.groups(sample, is_in_python, recorder);
            let natives: Vec<_> =
                frames.iter().zip(&roles).map(|(frame, role)| Native { sp: frame.sp, is_evaluator: role.1 }).collect();
            let anchors: Vec<_> = groups.iter().map(|group| group.anchor).collect();
            located
                .iter_mut()
                .zip(&roles)
                .for_each(|((_, is_hidden), (is_own, _))| *is_hidden = *is_own && !groups.is_empty());
            for (group, host) in groups.iter().zip(hosts(&natives, &anchors, state != StackState::Cut)).rev() {
                let locate = |frame| {
                    (self.catalog.python(frame, sample.task.tid, &mut recorder.modules, &mut recorder.interner), false)
                };
                located.splice(host..host, group.frames.iter().map(locate).collect::<Vec<_>>());
            }
            if !recorder.records_stacks {
                located = Vec::from_iter(located.into_iter().find(|(_, is_hidden)| !is_hidden));
            }
        }
        recorder.unwinder.frames = frames;
        located.reverse();
        located
    }
}
