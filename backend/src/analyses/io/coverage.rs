//! Compares the recorded reads and writes with the kernel's own count, so that calls which were not seen are stated.

use fathom_schemas::manifest::{Manifest, Status};
use fathom_schemas::stored::IoOp;

use crate::analyses::reporting::Measured;
use crate::model::Profile;

/// The loader reads each library before the agent runs, and the agent reads a few files itself.
const STARTUP_CALLS_A_PROCESS: i64 = 20;
const STARTUP_CALLS_A_MODULE: i64 = 2;
/// Fewer unseen calls, or a smaller part of all, change no conclusion.
const MIN_NOTABLE_CALLS: i64 = 200;
const MIN_NOTABLE_SHARE: f64 = 0.1;

pub struct Coverage {
    /// The reads and writes in `/proc/PID/io`.
    pub counted: i64,
    pub unseen: i64,
    startup_calls: i64,
}

/// How often the kernel has counted each call of a row. It leaves out those that only sockets take.
fn times_counted(op: &IoOp) -> i64 {
    match op.call.as_str() {
        "sendfile" | "copy_file_range" => 2,
        call if call.trim_start_matches('p').starts_with("write") => 1,
        call if call.trim_start_matches('p').starts_with("read") && !call.starts_with("readlink") => 1,
        _ => 0,
    }
}

fn counted_calls(manifest: &Manifest) -> Measured<i64> {
    if manifest.status != Status::Complete || manifest.tally.kept_from_ns > 0 {
        return Err("The kernel's count can be compared only with a finished run that was kept whole.".to_owned());
    }
    let calls = manifest.tally.usage.and_then(|usage| usage.calls);
    let [reads, writes] = calls.ok_or("The kernel's count of the target's calls could not be read.")?;
    Ok(reads.saturating_add(writes))
}

impl Coverage {
    /// It is of the whole run, whatever the filter.
    pub fn of(profile: &Profile) -> Measured<Coverage> {
        let counted = counted_calls(profile.manifest())?;
        let seen: i64 = profile.io_ops.iter().map(|op| op.count * times_counted(op)).sum();
        let startup_calls = STARTUP_CALLS_A_PROCESS * profile.tasks.processes.len() as i64
            + STARTUP_CALLS_A_MODULE * profile.code.modules.len() as i64;
        Ok(Coverage { counted, unseen: counted.saturating_sub(seen).max(0), startup_calls })
    }

    /// Whether too many calls are missing for the tables to be taken as they are.
    pub fn is_short(&self) -> bool {
        let unexplained = self.unseen - self.startup_calls;
        unexplained >= MIN_NOTABLE_CALLS && unexplained as f64 >= MIN_NOTABLE_SHARE * self.counted as f64
    }
}
