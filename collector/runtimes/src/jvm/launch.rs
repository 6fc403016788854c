//! The flags that a launch adds to a `java` command.

use std::ffi::OsString;
use std::path::Path;

use fathom_core::Pid;
use fathom_linux::launch::LaunchCommand;
use fathom_linux::proc;
use fathom_schemas::daemon::Injection;

pub const FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";
const DUMP_AT_EXIT: &str = "-XX:+DumpPerfMapAtExit";
/// The flags for a perf map at exit. Java has the last since version 16. The first lets an older one start.
const EXIT_MAP_FLAGS: [&str; 3] = ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UnlockDiagnosticVMOptions", DUMP_AT_EXIT];

fn is_java(launch: &LaunchCommand) -> bool {
    launch.command.first().is_some_and(|program| Path::new(program).file_name() == Some("java".as_ref()))
}

/// Adds the flags to the command line. The variables that could carry them to any JVM make it print a line.
pub fn add_flags(launch: &mut LaunchCommand, _agent: Option<&Path>) {
    if is_java(launch) {
        let flags = || EXIT_MAP_FLAGS.into_iter().chain([FRAME_POINTERS]);
        launch.command.splice(1..1, flags().map(OsString::from));
        launch.injection.additions.extend(flags().map(str::to_owned));
    }
}

pub fn will_write_map(launch: &LaunchCommand) -> bool {
    is_java(launch) && has_only_our_exit_map(&launch.command)
}

/// Whether a JVM writes a map at its exit only because of this launch. One that has already gone is taken to.
pub fn has_caused_exit_map(injection: &Injection, pid: Pid) -> bool {
    let is_injected = injection.additions.iter().any(|flag| flag == DUMP_AT_EXIT);
    is_injected && proc::arguments(pid.main_thread()).is_none_or(|command| has_only_our_exit_map(&command))
}

/// Whether the command has our flags where `add_flags` puts them, and the user has not asked for the map too.
fn has_only_our_exit_map(command: &[impl PartialEq<str>]) -> bool {
    let Some(first_flags) = command.get(1..=EXIT_MAP_FLAGS.len()) else { return false };
    let has_ours = first_flags.iter().zip(EXIT_MAP_FLAGS).all(|(word, flag)| word == flag);
    has_ours && command.iter().filter(|word| *word == DUMP_AT_EXIT).count() == 1
}

/// Whether a running JVM has `flag` in its command line or in a variable. None if it has gone.
pub fn has_flag(pid: Pid, flag: &str) -> Option<bool> {
    let command_line = proc::read(format!("/proc/{pid}/cmdline")).filter(|line| !line.is_empty())?;
    let environment = proc::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    Some(command_line.contains(flag) || environment.contains(flag))
}

pub fn lacks_frame_pointers(pid: Pid) -> bool {
    has_flag(pid, FRAME_POINTERS) == Some(false)
}
