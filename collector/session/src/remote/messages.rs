//! What a client and its relay say to each other. Both are of one release.

use fathom_schemas::daemon::{Control, Failure};
use fathom_store::stream::Piece;
use serde::{Deserialize, Serialize};

use crate::self_check::{Problem, SampleReport};

/// Begins each line that is meant for the client, among whatever the host's login scripts print.
pub const MARKER: &str = "fathom-ssh:";

/// The relay's first line, after the marker. Messages follow it.
pub fn greeting() -> String {
    format!("ready {}", env!("CARGO_PKG_VERSION"))
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// Sent by either side when it has nothing else to say.
    Heartbeat,
    Pipe(Stream, PipeEvent),

    /// The client's first message: record, with these options of `fathom-record`.
    Record(serde_json::Value),
    /// Or else: record the self-check's sample in every way.
    Check,
    /// The client has received this signal.
    Signal(i32),
    Control(Control),
    /// The client's last message.
    Goodbye,

    Run(Piece),
    Notice(RemoteNotice),
    /// What came of the oldest `Control` that has no answer yet. The run's pieces up to its effect come first.
    Answer(Result<(), Failure>),
    /// What came of the next check. Its run's pieces come first.
    Checked(Result<SampleReport, Problem>),
    /// The relay's last message. An error means that there is no run.
    Ended(Result<Ending, Failure>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Input,
    Output,
    Errors,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PipeEvent {
    /// From the sender, with bytes.
    Data,
    /// From the sender: there is no more.
    End,
    /// From the receiver: one `Data` has been written, so another may come.
    Written,
    /// From the receiver: nothing reads the stream any more.
    Closed,
}

/// A `client::Notice` without its run's id, which differs on each side.
#[derive(Debug, Serialize, Deserialize)]
pub enum RemoteNotice {
    Attached,
    Progress { elapsed_ns: i64, samples: u64, is_paused: bool },
    SavedBeforeExit,
    Finalizing,
    Warning(String),
}

/// A `client::Outcome` without its run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    pub errors: Vec<Failure>,
    pub exit_code: Option<i32>,
    pub load_status: Option<i32>,
}
