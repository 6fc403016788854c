//! The rows of I/O calls that a filter keeps, and their sums.

use std::hash::Hash;

use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::lack;
use fathom_schemas::stored::{IoKind, IoOp};
use rustc_hash::FxHashMap;

use crate::analyses::reporting::{Measured, Scope, SourceLine};
use crate::model::{ProcessId, StackId, ThreadId};

/// A row, with what is worked out for it.
#[derive(Clone, Copy)]
pub struct Calls<'a> {
    pub op: &'a IoOp,
    pub kind: IoKind,
    pub caller: SourceLine<'a>,
    pub process: ProcessId,
}

impl<'a> Calls<'a> {
    pub fn file(self) -> Option<&'a str> {
        self.op.file.as_deref()
    }

    /// Whether they are on a path. Time on anything else may be a wait for another program.
    pub fn are_on_path(self) -> bool {
        let is_terminal = |path: &str| path.starts_with("/dev/pts/") || path.starts_with("/dev/tty");
        self.file().is_some_and(|file| file.starts_with(['/', '.']) && !is_terminal(file))
    }
}

pub struct KeptCalls<'a> {
    pub rows: Vec<Calls<'a>>,
}

impl<'a> KeptCalls<'a> {
    pub fn of(scope: &Scope<'a>) -> Measured<KeptCalls<'a>> {
        if scope.manifest.analysis != Analysis::Io {
            return Err(Scope::not_recorded(Analysis::Io));
        }
        scope.fail_on_diagnostic(lack::IO)?;
        let profile = scope.profile;
        let rows = profile.io_ops.iter().filter(|&op| scope.keeps(op)).map(|op| Calls {
            op,
            kind: op.kind.parse().unwrap_or(IoKind::Control),
            caller: scope.caller(StackId(op.stack)),
            process: profile.process_of(ThreadId(op.thread)),
        });
        Ok(KeptCalls { rows: rows.collect() })
    }

    /// The sums of the rows that pass.
    pub fn totals(&self, is_wanted: impl Fn(Calls) -> bool) -> Totals {
        let mut totals = Totals::default();
        for &calls in self.rows.iter().filter(|&&calls| is_wanted(calls)) {
            totals.add(calls);
        }
        totals
    }

    /// The sums for each key. Rows without one are left out.
    pub fn totals_by<K: Hash + Eq>(&self, key_of: impl Fn(Calls<'a>) -> Option<K>) -> FxHashMap<K, Totals> {
        let mut groups = FxHashMap::<K, Totals>::default();
        for &calls in &self.rows {
            if let Some(key) = key_of(calls) {
                groups.entry(key).or_default().add(calls);
            }
        }
        groups
    }
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub calls: i64,
    pub errors: i64,
    pub io_ns: i64,
    pub longest_ns: i64,
    /// The reads and writes that succeeded.
    pub reads: i64,
    pub writes: i64,
    /// A copy counts as a read, as its file is its source.
    pub read_bytes: i64,
    pub written_bytes: i64,
    pub opens: i64,
    pub closes: i64,
    pub seeks: i64,
    pub syncs: i64,
    pub sync_ns: i64,
    pub round_trips: i64,
    pub round_trip_ns: i64,
    pub replies: i64,
}

impl Totals {
    pub fn add(&mut self, Calls { op, kind, .. }: Calls) {
        self.calls += op.count;
        self.errors += op.errors;
        self.io_ns = self.io_ns.saturating_add(op.duration_ns);
        self.longest_ns = self.longest_ns.max(op.longest_ns);
        self.round_trips += op.round_trips;
        self.round_trip_ns = self.round_trip_ns.saturating_add(op.round_trip_ns);
        self.replies += op.replies;
        let succeeded = op.count - op.errors;
        match kind {
            IoKind::Read | IoKind::Copy => {
                self.reads += succeeded;
                self.read_bytes += op.bytes;
            }
            IoKind::Write => {
                self.writes += succeeded;
                self.written_bytes += op.bytes;
            }
            IoKind::Open => self.opens += succeeded,
            IoKind::Close => self.closes += succeeded,
            IoKind::Seek => self.seeks += succeeded,
            _ => {}
        }
        if op.is_sync() {
            self.syncs += op.count;
            self.sync_ns = self.sync_ns.saturating_add(op.duration_ns);
        }
    }

    pub fn bytes(&self) -> i64 {
        self.read_bytes + self.written_bytes
    }

    /// The time that it held a thread up. A round trip's wait may lie in no call, or in one that is counted already.
    pub fn cost_ns(&self) -> i64 {
        self.io_ns.max(self.round_trip_ns)
    }
}
