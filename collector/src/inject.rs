//! What a launch adds to its target: a few variables, and flags for `java`.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs, io};

use fathom_agent_journal::SOCKET_VARIABLE;
pub use fathom_agent_trace::HEAP_AGENT;
use fathom_agent_trace::{SOURCE_VARIABLE, sandbox};
use fathom_schemas::daemon::Injection;

use crate::procfs;

pub const AGENT_VARIABLES: [&str; 2] = ["INTEL_JIT_PROFILER64", "INTEL_LIBITTNOTIFY64"];
/// The first makes a perf map, and unlike `--perf-basic-prof` no log. The second gives interpreted functions a frame.
const NODE_FLAGS: &str = "--perf-basic-prof-only-functions --interpreted-frames-native-stack";
const ASAN_OPTION: &str = "verify_asan_link_order=0";
pub(crate) const JAVA_FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";
/// Java has the last since version 16. The first lets an older one start.
const JAVA_EXIT_MAP: [&str; 3] =
    ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UnlockDiagnosticVMOptions", JAVA_DUMP_AT_EXIT];
const JAVA_DUMP_AT_EXIT: &str = "-XX:+DumpPerfMapAtExit";

pub const AGENT: &str = "libfathom_agent.so";

pub(crate) fn is_agent(module: &str) -> bool {
    [AGENT, HEAP_AGENT].contains(&module)
}

/// None if the process has ended, or is in the middle of its exec.
fn environment(pid: u32) -> Option<String> {
    procfs::read(format!("/proc/{pid}/environ")).filter(|variables| !variables.is_empty())
}

/// Whether a running process has inherited this launch's variables.
pub(crate) fn is_of_launch(injection: &Injection, pid: u32) -> bool {
    environment(pid).is_some_and(|variables| variables.contains(injection.socket.as_deref().unwrap_or(NODE_FLAGS)))
}

/// Whether a Node of this launch writes its map only because of us. One that cannot be looked at is taken to.
pub(crate) fn causes_node_map(injection: &Injection, pid: u32) -> bool {
    let Some(variables) = environment(pid) else { return injection.causes_node_maps };
    let options = variables.split('\0').find(|variable| variable.starts_with("NODE_OPTIONS=")).unwrap_or_default();
    let arguments = procfs::arguments(pid).unwrap_or_default().concat();
    let users_flags = (options.replace(NODE_FLAGS, "") + &arguments).replace('_', "-");
    injection.causes_node_maps && options.contains(NODE_FLAGS) && !users_flags.contains("--perf-basic-prof")
}

/// The same for the map that a JVM writes at its exit.
pub(crate) fn causes_java_exit_map(injection: &Injection, pid: u32) -> bool {
    let is_injected = injection.additions.iter().any(|flag| flag == JAVA_DUMP_AT_EXIT);
    is_injected && procfs::arguments(pid).is_none_or(|words| has_only_our_exit_map(&words))
}

fn has_only_our_exit_map(command: &[impl PartialEq<str>]) -> bool {
    let has_ours = (1..).zip(JAVA_EXIT_MAP).all(|(index, flag)| command.get(index).is_some_and(|word| word == flag));
    has_ours && command.iter().filter(|word| *word == JAVA_DUMP_AT_EXIT).count() == 1
}

/// A script or a setuid program may go on as another user, who could not open a private file of ours.
fn is_plain_binary(program: &Path) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    let path = match program.components().count() {
        1 => env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file()),
        _ => Some(program.to_owned()),
    };
    let Some(Ok((mut file, metadata))) = path.as_deref().map(crate::binary::open_regular) else { return false };
    let mut magic = [0; 4];
    file.read_exact(&mut magic).is_ok() && magic == object::elf::ELFMAG && metadata.mode() & libc::S_ISUID == 0
}

/// A command as it will be executed.
#[derive(Debug, Default)]
pub struct Prepared {
    pub command: Vec<OsString>,
    /// Set over this process's own.
    pub variables: Vec<(OsString, OsString)>,
    pub injection: Injection,
}

impl Prepared {
    pub fn untouched(command: &[OsString]) -> Prepared {
        Prepared { command: command.to_vec(), ..Prepared::default() }
    }

    pub fn injected(command: &[OsString], agent: Option<&Path>) -> Prepared {
        let mut prepared = Prepared::untouched(command);
        if let Some(agent) = agent {
            let socket = format!("fathom-{}", uuid::Uuid::new_v4().simple());
            AGENT_VARIABLES.iter().for_each(|name| prepared.set(name, agent.into(), &agent.to_string_lossy()));
            prepared.set(&SOCKET_VARIABLE.to_string_lossy(), socket.clone().into(), &socket);
            prepared.injection.socket = Some(socket);
            // The filters that Fathom itself lives under, such as a container's, allow what an agent needs.
            let filters = sandbox::filter_count(&fs::read("/proc/self/status").unwrap_or_default());
            if filters > 0 {
                let count = filters.to_string();
                prepared.set(&sandbox::FILTERS_VARIABLE.to_string_lossy(), count.clone().into(), &count);
            }
        }
        // A user who has asked for a map or a dump keeps theirs.
        let mut options = env::var_os("NODE_OPTIONS").unwrap_or_default();
        if !command.iter().chain([&options]).any(|word| word.to_string_lossy().contains("--perf-")) {
            options.push(if options.is_empty() { "" } else { " " });
            options.push(NODE_FLAGS);
            prepared.set("NODE_OPTIONS", options, NODE_FLAGS);
            prepared.injection.causes_node_maps = true;
        }
        // The variables that could carry these to any JVM make it print a line.
        if command.first().is_some_and(|program| Path::new(program).file_name() == Some("java".as_ref())) {
            let flags = || JAVA_EXIT_MAP.into_iter().chain([JAVA_FRAME_POINTERS]);
            prepared.command.splice(1..1, flags().map(OsString::from));
            prepared.injection.additions.extend(flags().map(str::to_owned));
        }
        prepared
    }

    /// Whether the launched process is itself a runtime that writes a perf map because of us.
    pub(crate) fn program_will_write_map(&self) -> bool {
        let Some(program) = self.command.first().map(Path::new) else { return false };
        let is_told_to = match program.file_name().and_then(|name| name.to_str()) {
            Some("node" | "nodejs") => self.injection.causes_node_maps,
            Some("java") => has_only_our_exit_map(&self.command),
            _ => false,
        };
        is_told_to && is_plain_binary(program)
    }

    /// Lists a library first in a variable. The loaders know no quoting, so a path that they would split is reached
    /// through a descriptor of this process.
    fn put_first(&mut self, variable: &str, library: &Path) -> io::Result<()> {
        let mut list = OsString::from(library);
        if library.to_string_lossy().contains([' ', ':']) {
            list = format!("/proc/{}/fd/{}", std::process::id(), fs::File::open(library)?.into_raw_fd()).into();
        }
        let addition = list.to_string_lossy().into_owned();
        env::var_os(variable)
            .filter(|others| !others.is_empty())
            .into_iter()
            .for_each(|others| list.extend([":".into(), others]));
        self.set(variable, list, &addition);
        self.injection.is_traced = true;
        Ok(())
    }

    pub fn sample_heap(&mut self, library: &Path) -> io::Result<()> {
        self.put_first("LD_PRELOAD", library)?;
        // AddressSanitizer would refuse to start, only because it is not the first library.
        let mut options = OsString::from(ASAN_OPTION);
        env::var_os("ASAN_OPTIONS").into_iter().for_each(|own| options.extend([":".into(), own]));
        self.set("ASAN_OPTIONS", options, ASAN_OPTION);
        Ok(())
    }

    pub fn trace_opencl(&mut self, agent: &Path, shows_source: bool) -> io::Result<()> {
        if shows_source {
            self.set(SOURCE_VARIABLE, "1".into(), "1");
        }
        self.put_first("OPENCL_LAYERS", agent)
    }

    /// The run records `addition` and not `value`, which may have the user's own text in it.
    fn set(&mut self, name: &str, value: OsString, addition: &str) {
        self.variables.push((name.into(), value));
        self.injection.additions.push(format!("{name}={addition}"));
    }
}
