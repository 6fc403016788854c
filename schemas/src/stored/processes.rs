//! The processes and threads that were recorded.

use crate::rows::tables;

tables! {
    /// A row for each program that a process ran.
    Process in "processes" {
        /// The row's number.
        id: u32,
        /// The process id.
        pid: u32,
        /// The `id` of the process that forked it, or of the program before an exec.
        parent: Option<u32>,
        /// The program's short name.
        name: String,
        /// The command line.
        command: String,
        /// When it began; 0 if before the run.
        start_ns: i64,
        /// When it ended; null if it outlived the run.
        end_ns: Option<i64>,
    }

    /// A row for each thread of each row of `processes`.
    Thread in "threads" {
        /// The row's number.
        id: u32,
        /// The `id` in `processes`.
        process: u32,
        /// The thread id.
        tid: u32,
        /// The thread's last name.
        name: String,
        /// When it began; 0 if before the run.
        start_ns: i64,
        /// When it ended; null if it outlived the run.
        end_ns: Option<i64>,
    }
}
