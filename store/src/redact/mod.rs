//! Keeps secrets out of what leaves the results folder.
//!
//! A run is stored whole. Whoever passes it on reads it through a redacted [`Run`], whose manifest, tables and log come
//! with their credentials masked, and which has no output. So no view, query or exporter masks anything itself.
//!
//! This file says which fields are masked. The masking of a text starts at `command`, which splits it with `shell` and
//! applies the rules in `names`, `programs` and `values`.

mod command;
mod names;
mod programs;
mod shell;
mod values;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};

use fathom_schemas::api::RunFacts;
use fathom_schemas::history::Provenance;
use fathom_schemas::manifest::{Manifest, RecordedTarget};
use fathom_schemas::stored::{IoOp, Mark, Process, Thread};
use fathom_schemas::text::printable;

pub use command::mask_credentials;

use crate::run::{LOG_FILE, omission};
use crate::{Result, Run, TaskTables};

/// A value with texts that may quote a command line.
pub trait Redact {
    /// Masks the credentials in them.
    fn redact(&mut self);
}

impl Redact for String {
    fn redact(&mut self) {
        *self = mask_credentials(self);
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self) {
        if let Some(value) = self {
            value.redact();
        }
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        for value in self {
            value.redact();
        }
    }
}

impl Redact for Provenance {
    fn redact(&mut self) {
        for value in self.labels.values_mut() {
            value.redact();
        }
    }
}

impl Redact for Manifest {
    fn redact(&mut self) {
        self.command.redact();
        self.name.redact();
        self.note.redact();
        self.provenance.redact();
        self.injected.redact();
        if let Some(RecordedTarget::Process(name)) = &mut self.target {
            name.redact();
        }
        if let Some(load) = &mut self.load {
            load.command.redact();
        }
        for diagnostic in &mut self.tally.diagnostics {
            diagnostic.message.redact();
            diagnostic.fix.redact();
        }
    }
}

impl Redact for RunFacts {
    fn redact(&mut self) {
        self.command.redact();
        self.name.redact();
        self.note.redact();
        self.provenance.redact();
    }
}

impl Redact for Process {
    fn redact(&mut self) {
        self.command.redact();
        // Other tools' profiles name a process or a thread by its command line.
        self.name.redact();
    }
}

impl Redact for Thread {
    fn redact(&mut self) {
        self.name.redact();
    }
}

impl Redact for Mark {
    fn redact(&mut self) {
        self.name.redact();
    }
}

impl Redact for IoOp {
    fn redact(&mut self) {
        let Some(file) = &mut self.file else { return };
        // Programs try their arguments as paths, and a URL that is made absolute loses one of its two slashes.
        if file.contains(":/") {
            let as_url = file.replace("://", ":/").replace(":/", "://");
            let masked = mask_credentials(&as_url);
            if masked != as_url {
                *file = masked;
            }
        }
        file.redact();
    }
}

impl Redact for TaskTables {
    fn redact(&mut self) {
        self.processes.redact();
        self.threads.redact();
        self.marks.redact();
    }
}

impl Run {
    /// `value` as the readers of this run may see it.
    pub(crate) fn redact_if_required<T: Redact>(&self, mut value: T) -> T {
        if self.is_redacted() {
            value.redact();
        }
        value
    }

    /// The whole lines in the last `limit` bytes of the recorder's log, with their credentials masked.
    pub(crate) fn redacted_log(&self, limit: u64) -> Result<String> {
        // The log escapes the line ends of a script, which hides its commands from `mask_credentials`. So the command
        // is masked first, and replaced as a whole.
        let command = self.clone().with_redaction(false).manifest()?.command;
        let logged_command = printable(&command).into_owned();
        let masked_command = printable(&mask_credentials(&command)).into_owned();
        let path = self.local_file(LOG_FILE)?;
        let read = || -> io::Result<String> {
            let mut file = File::open(path)?;
            let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
            let mut lines = BufReader::new(file).split(b'\n');
            let mut log = String::new();
            if start > 0 {
                log = omission(start, LOG_FILE);
                // The first line is cut, and may have lost the option that marks its password.
                lines.next();
            }
            for line in lines {
                let line = String::from_utf8_lossy(&line?).replace(&logged_command, &masked_command);
                log += &mask_credentials(&line);
                log.push('\n');
            }
            Ok(log)
        };
        read().map_err(|cause| self.unreadable(LOG_FILE, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_was_tried_as_a_path_loses_its_password() {
        let masked = |file: &str| {
            let mut op = IoOp { file: Some(file.to_owned()), ..IoOp::default() };
            op.redact();
            op.file.unwrap()
        };
        assert_eq!(masked("/srv/postgres:/bob:hunter2@db/x"), "/srv/postgres://bob:***@db/x");
        assert_eq!(masked("/srv/https:/host/x"), "/srv/https:/host/x");
    }
}
