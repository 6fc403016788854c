//! The reports of a threading run, as text and as tables.

use anyhow::Result;
use fathom_backend::analysis::threading;
use fathom_backend::profile::Selection;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{file_name, printable, shorten};
use fathom_schemas::units::{count, counted, duration, percent, seconds, share};
use fathom_schemas::waits::{Band, Concurrency, Holder, Lock, Waiter};

use crate::output::{Printing, columns, tell};

const NAME_CHARS: usize = 50;
const BAR_CHARS: f64 = 30.0;
/// The histogram has a line for each number of CPUs up to this many, and else one for each band.
const MAX_BARS: usize = 17;
/// Text opens this many of the worst locks to their waiters.
const OPENED_LOCKS: usize = 3;
const CALLERS: usize = 4;

fn histogram(figures: &Concurrency) -> String {
    let bars: Vec<_> =
        (0..).zip(&figures.histogram).map(|(busy, &ns)| (busy, Band::of(busy, figures.usable_cpus), ns)).collect();
    let all_ns = figures.histogram.iter().sum();
    let line = |bars: &[(u32, Band, i64)]| {
        let ((first, band, _), (last, ..), ns) = (bars[0], bars[bars.len() - 1], bars.iter().map(|bar| bar.2).sum());
        let busy = if first == last { first.to_string() } else { format!("{first}-{last}") };
        vec![busy, band.label().to_owned(), seconds(ns), "#".repeat((share(ns, all_ns) * BAR_CHARS).round() as usize)]
    };
    columns(
        &[">Busy CPUs", "Band", ">Elapsed", ""],
        bars.chunk_by(|a, b| bars.len() > MAX_BARS && a.1 == b.1).map(line),
    )
}

/// The lines that follow the elapsed time in a summary.
pub fn metrics(figures: &Concurrency) -> Vec<String> {
    let (busy, cpus) = (figures.effective_cpus(), figures.usable_cpus);
    let utilization = format!("    Effective CPU Utilization: {} ({busy:.2} out of {cpus} CPUs)", percent(busy / cpus));
    let line = |(depth, name, key, value): (usize, &str, &str, i64)| {
        format!(
            "{}{name}: {}",
            "    ".repeat(depth + 1),
            if key.ends_with("_ns") { seconds(value) } else { count(value) }
        )
    };
    std::iter::once(utilization).chain(figures.metrics().into_iter().map(line)).collect()
}

/// The sections that a summary has for a threading run.
pub fn sections(figures: &Concurrency, locks: &[Lock]) -> String {
    let path = figures.critical_path.iter().filter(|path| !path.is_empty()).map(|path| {
        let rows = path.iter().map(|found| {
            vec![shorten(&found.label.name, NAME_CHARS), seconds(found.own), seconds(found.total - found.own)]
        });
        format!("\nCritical Path\n{}", columns(&["Function", ">Running", ">Waiting"], rows))
    });
    let locks =
        if locks.is_empty() { String::new() } else { format!("\nTop Waiting Objects\n{}", lock_columns(locks)) };
    format!("\nEffective CPU Utilization Histogram\n{}{locks}{}", histogram(figures), path.collect::<String>())
}

fn lock_columns(locks: &[Lock]) -> String {
    let cells = |Lock { object, cost, function, holder }: &Lock| {
        let names = [shorten(&object.title(), NAME_CHARS), object.kind.name().to_owned()];
        let figures = [seconds(cost.idle_ns), seconds(cost.wait_ns), count(cost.count), count(cost.threads.into())];
        let functions = [shorten(function, NAME_CHARS), holder.text(NAME_CHARS).unwrap_or_default()];
        names.into_iter().chain(figures).chain(functions).collect()
    };
    columns(
        &["Sync Object", "Kind", ">Idle Core Time", ">Wait Time", ">Wait Count", ">Threads", "Function", "Holder"],
        locks.iter().map(cells),
    )
}

fn waiter_line(Waiter { function, line, cost, stack, .. }: &Waiter) -> String {
    let place = function
        .file
        .as_deref()
        .zip(*line)
        .map(|(file, line)| format!(" at {}:{line}", file_name(file)))
        .unwrap_or_default();
    let callers = stack.frames.iter().skip_while(|frame| frame.name != function.name).skip(1).take(CALLERS);
    let callers: String = callers.map(|frame| format!(" < {}", shorten(&frame.name, NAME_CHARS))).collect();
    let text = format!("{}{place}{callers}", shorten(&function.name, NAME_CHARS));
    format!(
        "    {} in {}, the longest {}: {}\n",
        seconds(cost.wait_ns),
        counted(cost.count, "wait"),
        duration(cost.longest_ns / 1000 * 1000),
        printable(&text)
    )
}

fn say_left_out(count: u32, printed: usize) {
    if count as usize > printed {
        tell(&format!("{} more rows; --limit 0 prints all.\n", count as usize - printed));
    }
}

pub fn print_locks(selection: &Selection, printing: Printing, limit: usize) -> Result<()> {
    let top = threading::locks(selection, limit)?;
    let names = [
        "object",
        "kind",
        "idle_ns",
        "wait_ns",
        "poor_wait_ns",
        "estimated_ns",
        "wait_count",
        "longest_ns",
        "threads",
        "function",
        "holder",
        "holder_file",
        "holder_line",
        "is_holder_hidden",
    ];
    let exact = top.rows.iter().map(|Lock { object, cost, function, holder }| {
        let (held_in, file, line) = match holder {
            Holder::Found { function, file, line } => (Some(function), file.clone(), *line),
            Holder::None | Holder::Hidden => (None, None, None),
        };
        let name = Some(&object.name).filter(|name| !name.is_empty());
        row![
            name,
            object.kind.name(),
            cost.idle_ns,
            cost.wait_ns,
            cost.poor_ns,
            cost.estimated_ns,
            cost.count,
            cost.longest_ns,
            cost.threads,
            function,
            held_in,
            file,
            line,
            *holder == Holder::Hidden
        ]
    });
    printing.print(&Table::new(&names, exact), || {
        let opened = top.rows.iter().take(OPENED_LOCKS).map(|lock| {
            let waiters = threading::waiters(selection, &lock.object).unwrap_or_default().rows;
            format!(
                "\nWaiters on {}\n{}",
                printable(&lock.object.title()),
                waiters.iter().take(OPENED_LOCKS).map(waiter_line).collect::<String>()
            )
        });
        lock_columns(&top.rows) + &opened.collect::<String>()
    })?;
    say_left_out(top.count, top.rows.len());
    Ok(())
}

pub fn print_threads(selection: &Selection, printing: Printing, limit: usize) -> Result<()> {
    let top = threading::threads(selection, limit)?;
    let names = [
        "thread",
        "tid",
        "process",
        "wall_ns",
        "effective_ns",
        "spin_ns",
        "overhead_ns",
        "sync_wait_ns",
        "sync_wait_count",
        "preempted_ns",
        "preempted_count",
        "critical_path_ns",
    ];
    let exact = top.rows.iter().map(|thread| {
        let times = &thread.times;
        row![
            &thread.name,
            thread.tid,
            &thread.process,
            times.wall_ns(),
            times.effective_ns,
            times.spin_ns,
            times.overhead_ns,
            times.sync_ns,
            times.sync_count,
            times.preempted_ns,
            times.preempted_count,
            thread.critical_ns
        ]
    });
    printing.print(&Table::new(&names, exact), || {
        let headings = [
            "Thread",
            ">Wall Time",
            ">Effective",
            ">Spin",
            ">Overhead",
            ">Sync Wait",
            ">Preempted",
            ">Wait Count",
            ">Critical Path",
        ];
        let rows = top.rows.iter().map(|thread| {
            let times = &thread.times;
            let parts = [
                times.wall_ns(),
                times.effective_ns,
                times.spin_ns,
                times.overhead_ns,
                times.sync_ns,
                times.preempted_ns,
            ];
            let rest = [count(times.sync_count), thread.critical_ns.map_or("not measured".to_owned(), seconds)];
            std::iter::once(format!("{} ({})", thread.name, thread.tid)).chain(parts.map(seconds)).chain(rest).collect()
        });
        columns(&headings, rows)
    })?;
    say_left_out(top.count, top.rows.len());
    Ok(())
}
