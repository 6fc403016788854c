//! The flags with which a launch makes Node write a perf map. Every Node that the program starts inherits them.

use std::env;
use std::path::Path;

use fathom_core::Pid;
use fathom_linux::launch::LaunchCommand;
use fathom_linux::proc;
use fathom_schemas::daemon::Injection;

/// The first makes a perf map, and unlike `--perf-basic-prof` no log. The second gives interpreted functions a frame.
const FLAGS: &str = "--perf-basic-prof-only-functions --interpreted-frames-native-stack";

pub fn add_flags(launch: &mut LaunchCommand, _agent: Option<&Path>) {
    let mut options = env::var_os("NODE_OPTIONS").unwrap_or_default();
    // A user who has asked for a map or a dump keeps theirs.
    if launch.command.iter().chain([&options]).any(|word| word.to_string_lossy().contains("--perf-")) {
        return;
    }
    if !options.is_empty() {
        options.push(" ");
    }
    options.push(FLAGS);
    launch.set("NODE_OPTIONS", options, FLAGS);
    launch.injection.causes_node_maps = true;
}

pub fn will_write_map(launch: &LaunchCommand) -> bool {
    let program = launch.command.first().and_then(|program| Path::new(program).file_name());
    launch.injection.causes_node_maps && program.is_some_and(|name| name == "node" || name == "nodejs")
}

/// The variables, with a zero after each. None if the process has ended, or is in the middle of its exec.
fn environment(pid: Pid) -> Option<String> {
    proc::read(format!("/proc/{pid}/environ")).filter(|variables| !variables.is_empty())
}

/// Whether a running process has inherited this launch's variables.
pub fn is_of_launch(injection: &Injection, pid: Pid) -> bool {
    let trace_of_launch = injection.socket.as_deref().unwrap_or(FLAGS);
    environment(pid).is_some_and(|variables| variables.contains(trace_of_launch))
}

/// Whether a Node writes its map only because of this launch. One whose environment cannot be read is taken to.
pub fn has_caused_map(injection: &Injection, pid: Pid) -> bool {
    if !injection.causes_node_maps {
        return false;
    }
    let Some(variables) = environment(pid) else { return true };
    let options = variables.split('\0').find(|variable| variable.starts_with("NODE_OPTIONS=")).unwrap_or_default();
    let arguments = proc::arguments(pid.main_thread()).unwrap_or_default().concat();
    // V8 takes underscores for hyphens.
    let users_flags = (options.replace(FLAGS, "") + &arguments).replace('_', "-");
    options.contains(FLAGS) && !users_flags.contains("--perf-basic-prof")
}
