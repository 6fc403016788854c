//! The example queries.

use fathom_schemas::view::SqlDisplay;

#[derive(Clone, Copy)]
pub struct Example {
    pub title: &'static str,
    pub sql: &'static str,
    pub display: SqlDisplay,
}

/// The page opens with the first in its editor.
pub const EXAMPLES: [Example; 6] = [
    Example {
        title: "Hottest functions",
        sql: "select function, module, self_weight / 1e9 as self_s, total_weight / 1e9 as total_s\n\
              from functions\n\
              where event = 'cpu_time'\n\
              order by self_weight desc\n\
              limit 50",
        display: SqlDisplay::Table,
    },
    Example {
        title: "Hottest lines",
        sql: "select file, line, function, sum(weight) / 1e9 as cpu_s\n\
              from samples\n\
              where event = 'cpu_time' and line is not null\n\
              group by file, line, function\n\
              order by cpu_s desc\n\
              limit 50",
        display: SqlDisplay::Table,
    },
    Example {
        title: "CPU time by command",
        sql: "select command, sum(weight) / 1e9 as cpu_s\n\
              from samples join processes using (process_id)\n\
              where event = 'cpu_time'\n\
              group by command\n\
              order by cpu_s desc",
        display: SqlDisplay::Table,
    },
    Example {
        title: "Busy CPUs over time",
        sql: "select time_ns / 50000000 * 50 as time_ms, sum(weight) / 50e6 as busy_cpus\n\
              from samples\n\
              where event = 'cpu_time'\n\
              group by time_ms\n\
              order by time_ms",
        display: SqlDisplay::Chart,
    },
    Example {
        title: "Flame graph of one CPU",
        sql: "select stack_id, sum(weight) as weight\n\
              from samples\n\
              where event = 'cpu_time' and cpu = (select min(cpu) from samples)\n\
              group by stack_id",
        display: SqlDisplay::Flame,
    },
    Example {
        title: "Shortfalls and fixes",
        sql: "select run, severity, message, fix\n\
              from diagnostics",
        display: SqlDisplay::Table,
    },
];
