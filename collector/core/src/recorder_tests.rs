//! What probes and runtimes are told, and in which order.

use std::cell::RefCell;
use std::rc::Rc;

use fathom_unwind::{Processor, Registers};

use super::*;
use crate::testing::{FakeSystem, mapping};
use crate::{ProcessEnd, Region, Settings, SwitchKind, UserStack};

const PID: Pid = Pid(10);

/// A probe and a runtime that write down their calls.
#[derive(Clone, Default)]
struct Calls(Rc<RefCell<Vec<String>>>);

impl Calls {
    fn add(&self, call: impl Into<String>) {
        self.0.borrow_mut().push(call.into());
    }
}

impl Probe for Calls {
    fn handle(&mut self, _: &Event, time: RunNs, context: &mut Context, stacks: &mut StackResolver) {
        let registers = Registers::at(Processor::HOST, 0x1000, 0);
        let stack = UserStack::Asleep { reports_mappings: false };
        stacks.resolve(&Sample::stack_only(Task::main_thread_of(PID), registers, stack), time, context);
        stacks.add_unreported_child(PID, Pid(11), time, context);
        context.pause(time, PausedBy::Target);
        self.add("handled");
    }

    fn mapped(&mut self, region: &Region, _: &mut Context) {
        self.add(format!("mapped {}", region.module.row.name));
    }

    fn forked(&mut self, _: Task, child: Task, _: RunNs, _: &mut Context) {
        self.add(format!("forked {}", child.pid));
    }

    fn paused(&mut self, _: RunNs) {
        self.add("paused");
    }
}

impl Runtime for Calls {
    fn process_ended(&mut self, pid: Pid, end: ProcessEnd, _: MonotonicNs, _: &mut Context) {
        self.add(format!("{pid} {end:?}"));
    }

    fn forget(&mut self, pid: Pid) {
        self.add(format!("forget {pid}"));
    }
}

fn context_on(system: &Rc<FakeSystem>) -> Context {
    Context::new(system.clone(), Settings { records_stacks: true, ..Settings::default() })
}

#[test]
fn a_probe_hears_afterwards_of_what_it_has_itself_caused() {
    let system = Rc::new(FakeSystem::default());
    system.mappings.borrow_mut().push(mapping(0x1000..0x2000, "/lib/libnew.so"));
    let calls = Calls::default();
    let mut recorder = Recorder::new(context_on(&system), vec![Box::new(calls.clone())], Vec::new());
    recorder.handle(MonotonicNs(1), Event::Switch(Task::main_thread_of(PID), SwitchKind::In));
    assert_eq!(calls.0.take(), ["handled", "mapped libnew.so", "forked 11", "paused"]);
}

#[test]
fn a_runtime_hears_once_of_each_programs_end_even_if_the_engine_missed_it() {
    let system = Rc::new(FakeSystem::default());
    let calls = Calls::default();
    let mut recorder = Recorder::new(context_on(&system), Vec::new(), vec![Box::new(calls.clone())]);
    for pid in [10, 11, 12].map(Pid) {
        system.programs.borrow_mut().insert(pid, "sh".into());
        recorder.add_running_process(pid);
    }

    system.programs.borrow_mut().remove(&Pid(12));
    recorder.resynchronize();
    recorder.handle(MonotonicNs(1), Event::Exit(Task::main_thread_of(Pid(12))));
    assert_eq!(calls.0.take(), ["12 Gone"]);

    system.programs.borrow_mut().insert(Pid(11), "make".into());
    recorder.resynchronize();
    assert_eq!(calls.0.take(), ["11 Gone", "forget 11"]);

    recorder.handle(MonotonicNs(5_000_000_000), Event::Exit(Task::main_thread_of(Pid(11))));
    recorder.take_update();
    recorder.finish(RunNs(6_000_000_000), LostRecords::default());
    assert_eq!(calls.0.take(), ["11 Gone", "forget 12", "10 StillRunning"]);
}

#[test]
fn a_program_that_has_changed_its_title_has_not_ended() {
    let system = Rc::new(FakeSystem::default());
    system.programs.borrow_mut().insert(PID, "server".into());
    system.mappings.borrow_mut().push(mapping(0x1000..0x2000, "/bin/server"));
    let calls = Calls::default();
    let mut recorder = Recorder::new(context_on(&system), Vec::new(), vec![Box::new(calls.clone())]);
    recorder.add_running_process(PID);

    system.programs.borrow_mut().insert(PID, "worker 3".into());
    recorder.resynchronize();
    assert_eq!(calls.0.take(), [""; 0]);

    system.mappings.borrow_mut().clear();
    recorder.resynchronize();
    assert_eq!(calls.0.take(), ["10 Gone", "forget 10"]);
}
