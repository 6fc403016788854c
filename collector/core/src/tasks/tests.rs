use super::*;
use crate::testing::FakeSystem;

const MAKE: Pid = Pid(10);
const COMPILER: Pid = Pid(11);

fn tasks() -> Tasks {
    Tasks::new(Rc::new(FakeSystem::default()), None)
}

/// Each process row's name, parent, start and end.
fn rows(tasks: &mut Tasks) -> Vec<(String, Option<u32>, i64, Option<i64>)> {
    let mut commit = Commit::default();
    tasks.drain_into(&mut commit, RunNs::START);
    commit.processes.into_iter().map(|row| (row.name, row.parent, row.start_ns, row.end_ns)).collect()
}

#[test]
fn a_fork_and_an_exec_each_start_a_row() {
    let mut tasks = tasks();
    tasks.exec(MAKE, "make".into(), RunNs(1));
    tasks.fork(Task::main_thread_of(MAKE), Task::main_thread_of(COMPILER), RunNs(2), MonotonicNs(2));
    tasks.exec(COMPILER, "cc".into(), RunNs(3));
    tasks.exit(Task::main_thread_of(COMPILER), RunNs(4));
    let expected =
        [("make".into(), None, 1, None), ("make".into(), Some(0), 2, Some(3)), ("cc".into(), Some(1), 3, Some(4))];
    assert_eq!(rows(&mut tasks), expected);
}

#[test]
fn a_process_outlives_its_main_thread() {
    let mut tasks = tasks();
    let worker = Task { pid: MAKE, tid: Tid(12) };
    tasks.exec(MAKE, "server".into(), RunNs(1));
    tasks.fork(Task::main_thread_of(MAKE), worker, RunNs(2), MonotonicNs(2));
    tasks.exit(Task::main_thread_of(MAKE), RunNs(3));
    assert!(tasks.is_running(MAKE));
    tasks.exit(worker, RunNs(9));
    assert_eq!(rows(&mut tasks), [("server".into(), None, 1, Some(9))]);
}
