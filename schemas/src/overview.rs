//! A run's tracks, and the lanes that a request names them by.

use serde::{Deserialize, Serialize};

use crate::filter::TimeRange;
use crate::manifest::Manifest;
use crate::units::Unit;

/// What a run's screens need once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub id: String,
    pub manifest: Manifest,
    pub span: TimeRange,
    /// The modules that samples fell in, heaviest first.
    pub modules: Vec<String>,
    pub processes: Vec<ProcessTrack>,
    pub marks: Vec<MarkSpan>,
    pub task_tracks: Vec<TaskTrack>,
    pub counter_tracks: Vec<CounterTrack>,
    /// The names that the filter can keep, the longest in all first.
    pub task_names: Vec<String>,
    pub has_python: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessTrack {
    pub id: u32,
    pub pid: u32,
    pub parent: Option<u32>,
    pub name: String,
    pub command: String,
    pub life: TimeRange,
    pub threads: Vec<ThreadTrack>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadTrack {
    pub id: u32,
    pub tid: u32,
    pub name: String,
    pub life: TimeRange,
    pub cpu_ns: i64,
}

/// A level over time. Its lane is its place in the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterTrack {
    pub title: String,
    pub unit: Unit,
    pub highest: f64,
}

/// A row of tasks that do not overlap, of one domain's frames, or of a GPU queue. Its lane is its place in the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskTrack {
    pub process: u32,
    /// None for frames and queues.
    pub thread: Option<u32>,
    pub title: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MarkSpan {
    pub kind: String,
    pub name: String,
    pub range: TimeRange,
}

/// A row of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    All,
    Process(u32),
    Thread(u32),
    Tasks(u32),
    Counter(u32),
}

impl std::fmt::Display for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Lane::All => f.write_str("all"),
            Lane::Process(id) => write!(f, "p{id}"),
            Lane::Thread(id) => write!(f, "t{id}"),
            Lane::Tasks(id) => write!(f, "k{id}"),
            Lane::Counter(id) => write!(f, "c{id}"),
        }
    }
}

impl std::str::FromStr for Lane {
    type Err = String;

    fn from_str(text: &str) -> Result<Lane, String> {
        match text.split_at_checked(1).map(|(kind, id)| (kind, id.parse())) {
            Some(("p", Ok(id))) => Ok(Lane::Process(id)),
            Some(("t", Ok(id))) => Ok(Lane::Thread(id)),
            Some(("k", Ok(id))) => Ok(Lane::Tasks(id)),
            Some(("c", Ok(id))) => Ok(Lane::Counter(id)),
            _ if text == "all" => Ok(Lane::All),
            _ => Err(format!("`{text}` is not a lane")),
        }
    }
}
