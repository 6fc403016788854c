//! Finds a line that asks a server many small questions, one after another, as an N+1 query does.

use fathom_schemas::units::{Unit, count, seconds, share};
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::{Context, Found, main_file};
use crate::analyses::reporting::{SourceLine, WeightByKey};
use crate::model::ProcessId;

const MIN_TRIPS: i64 = 100;
/// Larger answers are a transfer in parts, and slower ones the server's work. Asking less often would save neither.
const MAX_BYTES_A_TRIP: i64 = 32 << 10;
const MAX_MEAN_NS: i64 = 100_000_000;
/// A larger request is a batch or a pipeline already.
const MAX_BYTES_A_REQUEST: i64 = 4 << 10;
/// The least share of the trips together with the CPU time of their line, and the trips' least part of that sum.
const MIN_SHARE: f64 = 0.2;
const MIN_WAITING_SHARE: f64 = 0.05;

#[derive(Default)]
struct Trips<'a> {
    count: i64,
    ns: i64,
    servers: WeightByKey<&'a str>,
    processes: FxHashSet<ProcessId>,
    threads: FxHashSet<u32>,
}

fn small_trips_by_line<'a>(context: &Context<'_, 'a>) -> FxHashMap<SourceLine<'a>, Trips<'a>> {
    let mut lines = FxHashMap::<SourceLine, Trips>::default();
    for calls in context.kept.rows.iter().filter(|calls| calls.op.round_trips > 0) {
        let Some(server) = calls.file() else { continue };
        let connection = context.by_process_and_file[&(calls.process, server)];
        let is_batched = connection.written_bytes / connection.round_trips > MAX_BYTES_A_REQUEST;
        if !is_batched && connection.bytes() / connection.round_trips <= MAX_BYTES_A_TRIP {
            let trips = lines.entry(calls.caller).or_default();
            trips.count += calls.op.round_trips;
            trips.ns = trips.ns.saturating_add(calls.op.round_trip_ns);
            trips.servers.add(server, calls.op.round_trips);
            trips.processes.insert(calls.process);
            trips.threads.insert(calls.op.thread);
        }
    }
    lines
}

pub fn find(context: &Context) -> Vec<Found> {
    let scope = context.scope;
    let mut found = Vec::new();
    for (line, trips) in small_trips_by_line(context) {
        let replies = trips.processes.iter().map(|process| context.by_process[process].replies).sum();
        let mean_ns = trips.ns / trips.count;
        // Trips that last longer together than their threads did are overlapped already.
        let are_serial = trips.ns / trips.threads.len() as i64 <= context.elapsed_ns;
        if trips.count < MIN_TRIPS || mean_ns > MAX_MEAN_NS || !are_serial || !Context::is_in_loop(trips.count, replies)
        {
            continue;
        }
        // A database library often takes longer to make a query and read its answer than the server does to answer.
        let own_samples = scope.primary().by_stack().iter().filter(|(stack, _)| scope.caller(*stack) == line);
        let cpu_ns: i64 = own_samples.map(|(_, weight)| weight).sum();
        let cost_ns = trips.ns.saturating_add(cpu_ns);
        if !context.matters(cost_ns, MIN_SHARE) || share(trips.ns, cost_ns) < MIN_WAITING_SHARE {
            continue;
        }
        let for_each_reply = match trips.count.checked_div(replies) {
            Some(ratio) => format!(", {} for each request that it answered", count(ratio)),
            None => String::new(),
        };
        let text = format!(
            "Chatty round trips: {} made {} round trips to {}{for_each_reply}, of {} each. They took {}, and the line {} \
             of CPU time. Ask for many things at once, with a join, a batch or a pipeline.",
            scope.describe(line),
            count(trips.count),
            main_file(trips.servers),
            Unit::Time.text(mean_ns as f64),
            context.time_text(trips.ns),
            seconds(cpu_ns)
        );
        found.push(Found { cost_ns, finding: context.finding_at(line, "round_trips", text) });
    }
    found
}
