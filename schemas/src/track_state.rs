//! How the user has arranged the timeline's tracks.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::filter::TimeRange;
use crate::named::named_enums;
use crate::overview::TrackId;

named_enums! {
    TrackOrder {
        Busiest = "busiest" "Busiest",
        Tree = "tree" "Tree",
        Name = "name" "Name",
    }
}

/// A group of tracks that opens and closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// The chart of short-lived processes.
    Commands,
    /// The idle and short-lived processes.
    Processes,
    /// All that is under this process.
    Threads(u32),
    /// The idle and short-lived threads of this process.
    IdleThreads(u32),
    /// The tracks that the user has hidden.
    Hidden,
}

impl Fold {
    pub fn starts_open(self) -> bool {
        matches!(self, Fold::Commands | Fold::Threads(_))
    }
}

impl Display for Fold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Fold::Commands => f.write_str("commands"),
            Fold::Processes => f.write_str("processes"),
            Fold::Threads(process) => write!(f, "threads.{process}"),
            Fold::IdleThreads(process) => write!(f, "idle.{process}"),
            Fold::Hidden => f.write_str("hidden"),
        }
    }
}

impl FromStr for Fold {
    type Err = String;

    fn from_str(text: &str) -> Result<Fold, String> {
        match (text, text.split_once('.').map(|(kind, process)| (kind, process.parse()))) {
            ("commands", _) => Ok(Fold::Commands),
            ("processes", _) => Ok(Fold::Processes),
            ("hidden", _) => Ok(Fold::Hidden),
            (_, Some(("threads", Ok(process)))) => Ok(Fold::Threads(process)),
            (_, Some(("idle", Ok(process)))) => Ok(Fold::IdleThreads(process)),
            _ => Err(format!("`{text}` is not a group of tracks")),
        }
    }
}

/// A value that belongs to one track. Its text is `TRACK.VALUE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OnTrack<T> {
    pub track: TrackId,
    pub value: T,
}

impl<T: Display> Display for OnTrack<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.track, self.value)
    }
}

impl<T: FromStr<Err: Display>> FromStr for OnTrack<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<OnTrack<T>, String> {
        let (track, value) = text.split_once('.').ok_or_else(|| format!("`{text}` is not TRACK.VALUE"))?;
        Ok(OnTrack { track: track.parse()?, value: value.parse().map_err(|why: T::Err| why.to_string())? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrackState {
    pub order: TrackOrder,
    /// Only the tracks that have this in their name, command line, pid or tid are shown.
    pub search: String,
    pub pinned: Vec<TrackId>,
    pub hidden: Vec<TrackId>,
    /// The folds that are not as they start.
    pub toggled: Vec<Fold>,
    /// In pixels. That of `TrackId::All` is for every process and thread that has none of its own.
    pub heights: Vec<OnTrack<u32>>,
    /// The height of the whole timeline, in pixels.
    pub pane_height: Option<u32>,
    /// The selected wait, which is the one that fills most of this time on its track.
    pub wait: Option<OnTrack<TimeRange>>,
}

fn toggle<T: PartialEq>(list: &mut Vec<T>, item: T) {
    match list.iter().position(|other| *other == item) {
        Some(index) => _ = list.remove(index),
        None => list.push(item),
    }
}

impl TrackState {
    pub fn is_open(&self, fold: Fold) -> bool {
        fold.starts_open() != self.toggled.contains(&fold)
    }

    pub fn toggle_fold(&mut self, fold: Fold) {
        toggle(&mut self.toggled, fold);
    }

    pub fn toggle_pin(&mut self, track: TrackId) {
        toggle(&mut self.pinned, track);
        self.hidden.retain(|other| *other != track);
    }

    pub fn toggle_hidden(&mut self, track: TrackId) {
        toggle(&mut self.hidden, track);
        self.pinned.retain(|other| *other != track);
    }

    pub fn height_of(&self, track: TrackId) -> Option<u32> {
        self.heights.iter().find(|height| height.track == track).map(|height| height.value)
    }

    /// The height of `TrackId::All` replaces those of single tracks.
    pub fn set_height(&mut self, track: TrackId, pixels: u32) {
        self.heights.retain(|height| height.track != track && track != TrackId::All);
        self.heights.push(OnTrack { track, value: pixels });
    }
}
