//! A run's log. Each line is on disk before the call returns, so it survives a crash.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use fathom_schemas::text::printable;

use crate::Run;

/// The log's size at which debug lines stop, so that a run of days stays bounded.
const MAX_DEBUG_BYTES: u64 = 8 << 20;

/// Appends lines to a run's log. Failures to write are ignored, so that they cannot end a recording.
#[derive(Clone, Debug, Default)]
pub struct Log {
    file: Option<Arc<File>>,
    is_debug: bool,
}

impl Log {
    pub fn open(run: &Run, is_debug: bool) -> Log {
        let file = File::options().append(true).create(true).open(run.log_path());
        Log { file: file.ok().map(Arc::new), is_debug }
    }

    pub fn info(&self, message: impl Display) {
        self.write("info", message);
    }

    pub fn warn(&self, message: impl Display) {
        self.write("warn", message);
    }

    pub fn debug(&self, message: impl Display) {
        let has_room = |file: &Arc<File>| file.metadata().is_ok_and(|metadata| metadata.len() < MAX_DEBUG_BYTES);
        if self.is_debug && self.file.as_ref().is_some_and(has_room) {
            self.write("debug", message);
        }
    }

    fn write(&self, level: &str, message: impl Display) {
        let Some(mut file) = self.file.as_deref() else { return };
        let now = chrono::Utc::now().format("%Y-%m-%dT%H:%M:%S%.3fZ");
        let line = format!("{now} {level:5} {}\n", printable(&message.to_string()));
        if file.write_all(line.as_bytes()).is_ok() {
            let _ = file.sync_data();
        }
    }
}
