//! The overview of a run: its manifest and its timeline's tracks, and the ids by which a request names tracks.

use serde::{Deserialize, Serialize};

use crate::filter::TimeRange;
use crate::manifest::Manifest;
use crate::units::Unit;

/// What all of a run's screens share. No filter changes it.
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
    /// The task names that the filter can keep, those with the most time first.
    pub task_names: Vec<String>,
    pub has_hidden_frames: bool,
}

impl Overview {
    pub fn thread(&self, id: u32) -> Option<&ThreadTrack> {
        self.processes.iter().flat_map(|process| &process.threads).find(|thread| thread.id == id)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessTrack {
    /// Its row in the run. Unlike a pid, it is unique.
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
    /// Its row in the run. Unlike a tid, it is unique.
    pub id: u32,
    pub tid: u32,
    pub name: String,
    pub life: TimeRange,
    pub cpu_ns: i64,
    /// In a threading run, its time on locks, in I/O and without a CPU, unless it only waited for work.
    pub stalled_ns: i64,
}

/// A counter's value over time. Its id is its index in the overview.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterTrack {
    pub title: String,
    pub unit: Unit,
    pub highest: f64,
}

/// A row of tasks that do not overlap, of one domain's frames, or of a GPU queue. Its id is its index in the overview.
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

/// The id of a timeline track. In a request it is the parameter `lane`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TrackId {
    /// All threads together.
    All,
    Process(u32),
    Thread(u32),
    Tasks(u32),
    Counter(u32),
}

impl std::fmt::Display for TrackId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            TrackId::All => f.write_str("all"),
            TrackId::Process(id) => write!(f, "p{id}"),
            TrackId::Thread(id) => write!(f, "t{id}"),
            TrackId::Tasks(id) => write!(f, "k{id}"),
            TrackId::Counter(id) => write!(f, "c{id}"),
        }
    }
}

impl std::str::FromStr for TrackId {
    type Err = String;

    fn from_str(text: &str) -> Result<TrackId, String> {
        match text.split_at_checked(1).map(|(kind, id)| (kind, id.parse())) {
            Some(("p", Ok(id))) => Ok(TrackId::Process(id)),
            Some(("t", Ok(id))) => Ok(TrackId::Thread(id)),
            Some(("k", Ok(id))) => Ok(TrackId::Tasks(id)),
            Some(("c", Ok(id))) => Ok(TrackId::Counter(id)),
            _ if text == "all" => Ok(TrackId::All),
            _ => Err(format!("`{text}` is not a lane")),
        }
    }
}
