//! What language runtimes add to a run: Python's frames, names for generated code, and what targets announce.

mod announced;
mod catalog;
mod generated;
mod locate;
mod spans;

use std::collections::VecDeque;

use fathom_agent_journal::Event;
use fathom_schemas::daemon::Injection;
use fathom_schemas::manifest::Diagnostic;
use fathom_store::Results;
use rustc_hash::FxHashMap;

use super::address_space::Region;
use super::recorder::Recorder;
use super::traces::SentRing;
use crate::binary::Identity;
use crate::engine::Task;
use crate::inject::{self, JAVA_FRAME_POINTERS};
use crate::jit::agent::AgentJournal;
use crate::jit::announcer::{Announced, Announcer};
use crate::jit::jitdump::JitDump;
use crate::jit::jvm::{self, Jvm, Snapshot};
use crate::private_maps::{Ledger, PrivateMap};
use crate::python::Interpreter;
use crate::{procfs, sys};
use announced::Agent;
use catalog::{Catalog, USE_SHIFT, jit_row};
use generated::{Generated, Java};
use locate::Python;

/// Agents' journals are read no more often than this, unless a sample needs a name.
const POLL_NS: i64 = 1_000_000;
/// A sound interpreter is caught between two states now and then, and a few samples come before the first stop.
const NOTABLE_SHARE: u64 = 10;
const NOTABLE_SAMPLES: u64 = 50;
const NO_PYTHON_FRAMES: &str = "python_frames_missing";

/// One process, from its fork or exec to its end.
#[derive(Default)]
struct Host {
    generated: Generated,
    agent: Option<Agent>,
    python: Option<Python>,
    is_node: bool,
    /// The perf map that it writes because of our flags.
    caused_map: Option<PrivateMap>,
    has_ended: bool,
}

/// Times are on the clock of events.
#[derive(Default)]
pub struct Runtimes {
    hosts: FxHashMap<u32, Host>,
    catalog: Catalog,
    injection: Injection,
    ledger: Ledger,
    announcer: Option<Announcer>,
    /// Journals and their events wait for their turn, as the engine's events about their processes may still be coming.
    journals: Vec<Announced<AgentJournal>>,
    events: VecDeque<(u32, Event)>,
    /// They come the same way, and are for the recorder's traces.
    pub rings: Vec<Announced<SentRing>>,
    polled_ns: i64,
    pub has_agents: bool,
    /// The processes whose threads should be stopped for their samples.
    pub python_pids: Vec<u32>,
    jvms: u64,
}

impl Runtimes {
    pub fn new(injection: Injection, results: &Results) -> Runtimes {
        let announcer = injection.socket.as_ref().and_then(|name| Announcer::listen(name).ok());
        Runtimes { announcer, injection, ledger: Ledger::of(results), ..Runtimes::default() }
    }

    fn host(&mut self, pid: u32) -> &mut Host {
        self.hosts.entry(pid).or_default()
    }

    pub fn is_python(&self, pid: u32) -> bool {
        self.hosts.get(&pid).is_some_and(|host| host.python.is_some())
    }

    /// Whether nothing has named the generated code at `address`. A JVM's is named afterwards.
    pub fn lacks_name(&self, pid: u32, address: u64) -> bool {
        let generated = self.hosts.get(&pid).map(|host| &host.generated);
        generated.is_none_or(|generated| generated.java.is_none() && generated.map.find(address).is_none())
    }

    /// Looks at code that a process has mapped, for signs of a runtime.
    pub fn mapped(&mut self, task: Task, Region { file, module }: &Region, time_ns: i64, recorder: &mut Recorder) {
        if AgentJournal::is_mapped_by(file) {
            self.receive();
            let is_it = |journal: &AgentJournal| file.identity == Identity::Inode(journal.inode);
            let is_known = self.host(task.pid).agent.as_ref().is_some_and(|agent| is_it(&agent.journal));
            let sent = self.journals.extract_if(.., |sent| sent.pid == task.pid && is_it(&sent.what)).next();
            let found = sent
                .map(|sent| sent.what)
                .or_else(|| (!is_known).then(|| AgentJournal::from_mapping(file, task.tid))?);
            found.into_iter().for_each(|journal| self.adopt(task.pid, journal, recorder));
        } else if module.binary.is_none() && file.is_file() && self.host(task.pid).generated.jitdump.is_none() {
            self.host(task.pid).generated.jitdump = JitDump::open(file, task.tid);
        }
        let name = module.row.name.as_str();
        if module.binary.as_ref().is_some_and(|binary| binary.is_node()) && !self.host(task.pid).is_node {
            self.meet_node(task.pid, time_ns);
        } else if name == "libjvm.so" && self.host(task.pid).generated.java.is_none() {
            self.meet_jvm(task.pid, time_ns, recorder);
        }
        let Some((binary, build)) = module.binary.as_ref().and_then(|binary| Some((binary, binary.python()?))) else {
            return;
        };
        match (&build.layout, binary.load_bias(file)) {
            (Ok(layout), Some(bias)) if !self.is_python(task.pid) => {
                let interpreter = Interpreter::new(*layout, build.runtime.wrapping_add(bias));
                let is_whole_module = name.trim_start_matches("lib").starts_with("python");
                self.host(task.pid).python = Some(Python {
                    module: module.clone(),
                    interpreter,
                    is_whole_module,
                    reads: 0,
                    failures: 0,
                    unread: 0,
                });
                self.python_pids.push(task.pid);
            }
            (Err(why), _) => {
                let message =
                    format!("{name} has a Python whose frames are missing, as {why}. Its native stacks are there.");
                recorder.tally.note(Diagnostic::warning(
                    NO_PYTHON_FRAMES,
                    message,
                    "Use a release build of CPython 3.8 to 3.14.",
                ));
            }
            _ => {}
        }
    }

    fn meet_node(&mut self, pid: u32, time_ns: i64) {
        let host = self.hosts.entry(pid).or_default();
        host.is_node = true;
        let scratch = host.generated.scratch(pid, time_ns);
        if inject::causes_node_map(&self.injection, pid) {
            host.caused_map = Some(PrivateMap::claim(&self.ledger, pid, scratch));
        }
    }

    fn meet_jvm(&mut self, pid: u32, time_ns: i64, recorder: &mut Recorder) {
        let (module, shift) = (recorder.modules.invent(jit_row(jvm::MODULE)), self.jvms << USE_SHIFT);
        self.jvms += 1;
        let Host { generated, caused_map, .. } = self.hosts.entry(pid).or_default();
        let scratch = generated.scratch(pid, time_ns);
        let writes_at_exit = inject::causes_java_exit_map(&self.injection, pid);
        if writes_at_exit {
            *caused_map = Some(PrivateMap::claim(&self.ledger, pid, scratch.clone()));
        }
        let target = jvm::Target { pid, scratch, ledger: self.ledger.clone(), writes_at_exit };
        let watcher = recorder.may_touch.then(|| Jvm::watch(target)).flatten();
        let problem = watcher.is_none().then_some("Fathom was not to disturb it");
        generated.java = Some(Java { watcher, module, shift, nameless: Vec::new(), problem });
        let options =
            ["cmdline", "environ"].map(|file| procfs::read(format!("/proc/{pid}/{file}")).unwrap_or_default());
        if !options[0].is_empty() && !options.concat().contains(JAVA_FRAME_POINTERS) {
            let message = "This JVM keeps no frame pointers, so most Java methods are there without their callers.";
            recorder.tally.note(Diagnostic::warning(
                "java_callers_missing",
                message,
                format!("Start it with `{JAVA_FRAME_POINTERS}`."),
            ));
        }
    }

    fn receive(&mut self) {
        for sent in self.announcer.iter().flat_map(|announcer| announcer.announcements.try_iter()) {
            match SentRing::open(&sent.what) {
                Some(ring) => self.rings.push(sent.with(ring)),
                None => {
                    let sender = sent.with(());
                    self.journals.extend(AgentJournal::from_file(sent.what).map(|journal| sender.with(journal)));
                }
            }
        }
    }

    /// With the agent of release 0.1, a forked child may have its parent's journal and then its own, which has it all.
    fn adopt(&mut self, pid: u32, journal: AgentJournal, recorder: &mut Recorder) {
        let host = self.host(pid);
        if host.agent.as_ref().is_none_or(|known| known.journal.created_ns < journal.created_ns) {
            (host.agent, host.generated) = (Some(Agent::new(journal, pid)), host.generated.without_code());
            self.has_agents = true;
            self.poll(recorder);
        }
    }

    fn adopt_sent(&mut self, Announced { pid, is_own_users, what }: Announced<AgentJournal>, recorder: &mut Recorder) {
        if is_own_users || recorder.tasks.has(pid) {
            let started_ns = recorder.since_origin(what.created_ns);
            recorder.tasks.sighted(Task { pid, tid: pid }, started_ns);
            self.adopt(pid, what, recorder);
        }
    }

    fn poll(&mut self, recorder: &mut Recorder) {
        self.polled_ns = sys::now_ns();
        for (&pid, Host { generated, agent, .. }) in &mut self.hosts {
            let Some(agent) = agent else { continue };
            let news = agent.journal.read_new();
            generated.expect(news.code);
            for (tid, name) in news.thread_names {
                recorder.tasks.christen(agent.ids.task(tid), name);
            }
            self.events.extend(news.events.into_iter().map(|event| (pid, event)));
        }
    }

    /// Takes in what was announced up to a time before which the engine has no more events.
    pub fn advance(&mut self, time_ns: i64, recorder: &mut Recorder) {
        if self.announcer.is_some() {
            self.receive();
            let is_due =
                |sent: &mut Announced<AgentJournal>| recorder.is_ready_for(sent.pid, sent.what.created_ns, time_ns);
            for sent in self.journals.extract_if(.., is_due).collect::<Vec<_>>() {
                self.adopt_sent(sent, recorder);
            }
        }
        if self.has_agents && time_ns > self.polled_ns + POLL_NS {
            self.poll(recorder);
            for agent in self.hosts.values_mut().filter_map(|host| host.agent.as_mut()) {
                agent.journal.forks_are_known_until(time_ns);
            }
        }
        while let Some((pid, event)) = self.events.pop_front_if(|(_, event)| event.time_ns <= time_ns) {
            self.host(pid).agent.iter_mut().for_each(|agent| agent.follow(event, recorder));
        }
    }

    pub fn fork(&mut self, parent: u32, child: u32, time_ns: i64, recorder: &mut Recorder) {
        self.replace(child, time_ns, recorder);
        self.receive();
        let is_inherited = |sent: &mut Announced<AgentJournal>| sent.pid == parent && sent.what.created_ns <= time_ns;
        for sent in self.journals.extract_if(.., is_inherited).collect::<Vec<_>>() {
            self.adopt_sent(sent, recorder);
        }
        if self.hosts.get(&parent).is_some_and(|host| host.agent.is_some()) {
            self.poll(recorder);
        }
        let Some(Host { generated, python, agent, .. }) = self.hosts.get_mut(&parent) else { return };
        let python = python.as_ref().map(|python| Python {
            module: python.module.clone(),
            interpreter: python.interpreter.for_child(),
            reads: 0,
            failures: 0,
            unread: 0,
            ..*python
        });
        let agent = agent.as_ref().map(|agent| agent.for_child(child));
        let host = Host { generated: generated.for_child(time_ns), python, agent, ..Host::default() };
        self.hosts.insert(child, host);
    }

    /// For an exec, or a pid that is used again.
    pub fn replace(&mut self, pid: u32, time_ns: i64, recorder: &mut Recorder) {
        self.end(pid, time_ns, false, recorder);
        self.hosts.remove(&pid);
    }

    pub fn exit(&mut self, task: Task, time_ns: i64, recorder: &mut Recorder) {
        self.hosts
            .get_mut(&task.pid)
            .and_then(|host| host.python.as_mut())
            .into_iter()
            .for_each(|python| python.interpreter.forget(task.tid));
        if !recorder.tasks.knows(task.pid) {
            self.end(task.pid, time_ns, false, recorder);
        }
    }

    /// Its names stay for the samples that come after its end.
    fn end(&mut self, pid: u32, time_ns: i64, is_running: bool, recorder: &mut Recorder) {
        if let Some(agent) = self.hosts.get_mut(&pid).and_then(|host| host.agent.as_mut()) {
            agent.journal.stop_waiting();
            self.poll(recorder);
        }
        let Some(host) = self.hosts.get_mut(&pid).filter(|host| !host.has_ended) else { return };
        host.has_ended = true;
        if let Some(mut agent) = host.agent.take() {
            // An exit that the engine has missed comes with the time of the last event that was followed.
            let until_ns = if is_running || !recorder.is_polling { time_ns } else { i64::MAX };
            self.events
                .iter()
                .filter(|(of, event)| *of == pid && event.time_ns <= until_ns)
                .for_each(|(_, event)| agent.follow(*event, recorder));
            self.events.retain(|(of, _)| *of != pid);
            agent.finish(time_ns, recorder);
        }
        // A process that runs on still writes to its map, and a later attach needs it.
        let finished_map = host.caused_map.take().filter(|_| !is_running);
        if let Some(java) = &mut host.generated.java {
            let mut snapshots = java
                .watcher
                .take()
                .map(|watcher| watcher.finish(is_running && !java.nameless.is_empty()))
                .unwrap_or_default();
            if finished_map.is_some() {
                snapshots.extend(Snapshot::take(&host.generated.scratch(pid, time_ns), time_ns));
            }
            host.generated.take_snapshots(snapshots, &mut recorder.interner);
        }
        if let Some(map) = finished_map {
            map.remove();
        }
        if let Some(why) = host.generated.java.as_ref().and_then(|java| java.problem) {
            let message = format!("A JVM's methods have no names, as {why}.");
            recorder.tally.note(Diagnostic::warning(
                "java_names_missing",
                message,
                "Use Java 16 or later, and leave attaching to it allowed.",
            ));
        }
        let is_notable = |count: u64, others: u64| count >= NOTABLE_SAMPLES && count * NOTABLE_SHARE >= others;
        match &host.python {
            Some(python) if is_notable(python.failures, python.reads) => {
                let message = format!(
                    "Python's frames are missing for {}, as its structures are not those of its version. Native stacks are there.",
                    python.module.row.name
                );
                recorder.tally.note(Diagnostic::warning(
                    NO_PYTHON_FRAMES,
                    message,
                    "Use a release build of CPython 3.8 to 3.14.",
                ));
            }
            Some(python) if is_notable(python.unread, python.reads) => {
                let message =
                    "Python's frames are missing from some samples, as its threads could not be stopped to read them.";
                let fix = "Record without --no-stops and --system, end any debugger, and under Yama use `--engine ptrace` or sudo.";
                recorder.tally.note(Diagnostic::warning(NO_PYTHON_FRAMES, message, fix));
            }
            _ => {}
        }
    }

    pub fn prepare_commit(&mut self, recorder: &mut Recorder) {
        self.hosts.retain(|&pid, host| !host.has_ended || recorder.tasks.has(pid));
        for Host { generated, .. } in self.hosts.values_mut() {
            let snapshots = generated.java.as_ref().and_then(|java| java.watcher.as_ref()).map(Jvm::arrived);
            generated.take_snapshots(snapshots.unwrap_or_default(), &mut recorder.interner);
        }
    }

    /// Forgets what would otherwise grow with the length of a run. The events up to `time_ns` have been handled.
    pub fn begin_segment(&mut self, time_ns: i64, recorder: &mut Recorder) {
        self.catalog.begin_segment(recorder.tally.elapsed_ns, recorder.tally.kept_from_ns);
        for (&pid, host) in &mut self.hosts {
            host.generated.begin_segment(pid, time_ns, &recorder.interner);
            if let Some(python) = &mut host.python {
                python.interpreter.evict_unused();
            }
        }
    }

    pub fn finish(&mut self, time_ns: i64, recorder: &mut Recorder) {
        self.advance(time_ns, recorder);
        for sent in std::mem::take(&mut self.journals) {
            self.adopt_sent(sent, recorder);
        }
        for pid in self.hosts.keys().copied().collect::<Vec<_>>() {
            self.end(pid, time_ns, procfs::Stat::is_alive(pid, pid), recorder);
        }
    }
}
