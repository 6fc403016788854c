//! What the patterns share: the sums that they compare with, and when a cost is worth a finding.

use fathom_schemas::api::Finding;
use fathom_schemas::events::IO_TIME;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{file_name, shorten};
use fathom_schemas::units::{counted, percent, seconds, share};
use rustc_hash::FxHashMap;

use crate::analyses::io::kept::{Calls, KeptCalls, Totals};
use crate::analyses::reporting::{Scope, SourceLine, WeightByKey, linked_finding};
use crate::model::ProcessId;

/// No cost under this part of the elapsed time is worth a change, if the program sleeps for the rest.
const MIN_ELAPSED_SHARE: f64 = 0.05;
/// A server's clients decide how long it idles, so there a cost need only be this large.
const MIN_SERVER_COST_NS: i64 = 20_000_000;
/// A server that does something this often for each of its replies does it in a loop. Less often, it is its job.
const MIN_FOR_EACH_REPLY: i64 = 10;
const NAME_CHARS: usize = 60;

pub struct Found {
    pub cost_ns: i64,
    pub finding: Finding,
}

pub struct Context<'s, 'a> {
    pub scope: &'s Scope<'a>,
    pub kept: &'s KeptCalls<'a>,
    pub elapsed_ns: i64,
    /// The part of that in which the target did something, and did not wait for work.
    active_ns: i64,
    is_server: bool,
    pub by_process: FxHashMap<ProcessId, Totals>,
    pub by_process_and_file: FxHashMap<(ProcessId, &'a str), Totals>,
}

/// A file without its folders, or a socket or pipe, as part of a sentence.
fn short_name(file: &str) -> String {
    let is_special = ["/dev/", "/proc/", "/sys/"].iter().any(|folder| file.starts_with(folder));
    let name = match file.split_once(" to ") {
        _ if file.starts_with(['/', '.']) && !is_special => file_name(file),
        _ if file == "pipe" => "a pipe",
        Some(("tcp" | "udp" | "unix" | "socket", server)) => server,
        _ => file,
    };
    shorten(name, NAME_CHARS)
}

/// The file that has most of the weight, or else how many there are.
pub fn main_file(files: WeightByKey<&str>) -> String {
    let files = files.into_ranked();
    let total = files.iter().fold(0, |sum: i64, (_, weight)| sum.saturating_add(*weight));
    match files.first() {
        Some(&(file, weight)) if weight >= total / 3 => short_name(file),
        Some((file, _)) => counted(files.len() as i64, if file.starts_with(['/', '.']) { "file" } else { "socket" }),
        None => "memory-mapped files".to_owned(),
    }
}

impl<'s, 'a> Context<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>, kept: &'s KeptCalls<'a>) -> Context<'s, 'a> {
        let range = scope.range();
        let pauses = scope.profile.pauses().into_iter().filter_map(|pause| pause.within(range));
        let elapsed_ns = range.length_ns() - pauses.map(TimeRange::length_ns).sum::<i64>();
        let waited_ns =
            kept.totals(|calls| calls.are_on_path()).io_ns.saturating_add(kept.totals(|_| true).round_trip_ns);
        Context {
            scope,
            kept,
            elapsed_ns,
            active_ns: elapsed_ns.min(waited_ns.saturating_add(scope.primary().total())),
            is_server: kept.rows.iter().any(|calls| calls.op.replies > 0),
            by_process: kept.totals_by(|calls| Some(calls.process)),
            by_process_and_file: kept.totals_by(|calls| Some((calls.process, calls.file()?))),
        }
    }

    /// Whether a cost is at least `min_share` of the target's active time.
    pub fn matters(&self, cost_ns: i64, min_share: f64) -> bool {
        let is_felt =
            share(cost_ns, self.elapsed_ns) >= MIN_ELAPSED_SHARE || (self.is_server && cost_ns >= MIN_SERVER_COST_NS);
        is_felt && share(cost_ns, self.active_ns) >= min_share
    }

    /// Whether something that was done `times` was done in a loop, by processes that made so many replies.
    pub fn is_in_loop(times: i64, replies: i64) -> bool {
        times >= replies.saturating_mul(MIN_FOR_EACH_REPLY)
    }

    /// A time with its part of the elapsed time.
    pub fn time_text(&self, ns: i64) -> String {
        if ns > self.elapsed_ns {
            return format!("{} over all threads", seconds(ns));
        }
        format!("{}, {} of the elapsed time", seconds(ns), percent(share(ns, self.elapsed_ns)))
    }

    /// The `main_file` of a line's calls that pass, by their cost.
    pub fn main_file_of(&self, line: SourceLine, is_wanted: impl Fn(Calls) -> bool) -> String {
        let mut files = WeightByKey::default();
        for (file, totals) in
            self.kept.totals_by(|calls| calls.file().filter(|_| calls.caller == line && is_wanted(calls)))
        {
            files.add(file, totals.cost_ns());
        }
        main_file(files)
    }

    pub fn finding_at(&self, line: SourceLine, code: &str, text: String) -> Finding {
        let link_text = if line.line.is_some() { "See the line" } else { "See its callers" };
        linked_finding(code, text, link_text, self.scope.view_of_call(line, Some(IO_TIME)).query().to_string())
    }
}
