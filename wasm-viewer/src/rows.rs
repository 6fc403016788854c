//! The timeline's rows, from a run's tracks and the user's arrangement.
//!
//! Pinned tracks come first. Then come the processes and the chart of commands, the counters, and the folds of what is
//! idle, short-lived or hidden.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use fathom_calls::CompactSort;
use fathom_schemas::api::TrackId;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::track_state::{Fold, TrackOrder, TrackState};
use fathom_schemas::units::{count, counted};

use crate::commands::{CommandChart, Slice};
use crate::tracks::{ProcessGroup, Track, Tracks};

pub const MIN_HEIGHT: u32 = 14;
pub const MAX_HEIGHT: u32 = 240;
const ACTIVITY_HEIGHT: u32 = 24;
/// A run with up to `FEW_TRACKS` processes and threads in sight has room for taller ones.
const TALL_ACTIVITY_HEIGHT: u32 = 36;
const FEW_TRACKS: usize = 3;
const OTHER_HEIGHT: u32 = 18;
const LANE_HEIGHT: u32 = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// An index of `Tracks::all`.
    Track(usize),
    /// A lane of the chart of commands. Only the first has a title.
    Lane { lane: usize, title: String },
    /// The head of a fold, with its tracks' lives in the order of their starts.
    Fold { title: String, lives: Vec<TimeRange> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub content: Content,
    /// The fold that it opens and closes.
    pub fold: Option<Fold>,
    pub is_open: bool,
    pub is_pinned: bool,
    pub is_hidden: bool,
    pub indent: u32,
    /// From the top of the first row.
    pub top: f64,
    pub height: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub tracks: Arc<Tracks>,
    chart: Option<Arc<CommandChart>>,
    pub all: Vec<Row>,
    /// How many of the first rows are pinned.
    pub pinned: usize,
    /// The height of a process or thread that has none of its own.
    pub activity_height: u32,
    /// For each thread id, its own row, or else the one that stands for it.
    thread_rows: Vec<Option<usize>>,
}

/// Orders names with their last numbers as numbers, so that `worker 9` comes before `worker 10`.
fn by_name(a: &str, b: &str) -> Ordering {
    fn key(name: &str) -> (&str, usize, &str) {
        (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
    }
    key(a).cmp(&key(b))
}

/// Rows as they are added, before they have their heights.
struct Builder<'a> {
    tracks: &'a Tracks,
    state: &'a TrackState,
    /// The tracks that the filter keeps. No fold hides them.
    kept: &'a [TrackId],
    /// In lower case.
    search: String,
    rows: Vec<Row>,
    /// The tracks that are in a closed fold, each with that fold's row.
    folded: Vec<(usize, usize)>,
}

impl<'a> Builder<'a> {
    fn track(&self, index: usize) -> &'a Track {
        &self.tracks.all[index]
    }

    fn push(&mut self, content: Content, fold: Option<Fold>, indent: u32) {
        let id = if let Content::Track(index) = content { Some(self.track(index).id) } else { None };
        self.rows.push(Row {
            content,
            fold,
            is_open: fold.is_some_and(|fold| self.state.is_open(fold)),
            is_pinned: id.is_some_and(|id| self.state.pinned.contains(&id)),
            is_hidden: id.is_some_and(|id| self.state.hidden.contains(&id)),
            indent,
            top: 0.0,
            height: 0.0,
        });
    }

    fn is_hidden(&self, index: usize) -> bool {
        self.state.hidden.contains(&self.track(index).id)
    }

    fn is_pinned(&self, index: usize) -> bool {
        self.state.pinned.contains(&self.track(index).id)
    }

    fn matches(&self, index: usize) -> bool {
        let track = self.track(index);
        self.search.is_empty()
            || track.detail.to_lowercase().contains(&self.search)
            || track.title.to_lowercase().contains(&self.search)
            || track.pid_or_tid.is_some_and(|id| id.to_string().starts_with(&self.search))
    }

    /// A live run's weights count only by their power of two, or its rows would change places at every refresh.
    fn rank(&self, weight: i64) -> Reverse<i64> {
        Reverse(if self.tracks.is_live { weight.checked_ilog2().map_or(-1, i64::from) } else { weight })
    }

    fn compare(&self, a: usize, b: usize) -> Ordering {
        match self.state.order {
            TrackOrder::Busiest => self.rank(self.track(a).weight).cmp(&self.rank(self.track(b).weight)),
            TrackOrder::Tree => Ordering::Equal,
            TrackOrder::Name => by_name(&self.track(a).title, &self.track(b).title),
        }
    }

    /// Splits off what goes into a fold. The tree and a search show everything, and a fold of one would save nothing.
    fn split_minor<T>(&self, mut items: Vec<T>, track_of: impl Fn(&T) -> usize) -> (Vec<T>, Vec<T>) {
        items.compact_sort_by(|a, b| self.compare(track_of(a), track_of(b)));
        let is_minor = |item: &T| self.track(track_of(item)).is_minor && !self.is_pinned(track_of(item));
        let shows_all = self.state.order == TrackOrder::Tree || !self.search.is_empty();
        if shows_all || items.iter().filter(|item| is_minor(item)).count() < 2 {
            return (items, Vec::new());
        }
        items.into_iter().partition(|item| !is_minor(item))
    }

    /// Adds a fold's head, and returns whether it is open.
    fn push_fold(&mut self, fold: Fold, title: String, members: &[usize], indent: u32) -> bool {
        let mut lives: Vec<_> = members.iter().map(|&member| self.track(member).life).collect();
        lives.compact_sort_by_key(|life| life.start_ns);
        let is_open = self.state.is_open(fold);
        if !is_open {
            self.folded.extend(members.iter().map(|&member| (member, self.rows.len())));
        }
        self.push(Content::Fold { title, lives }, Some(fold), indent);
        is_open
    }

    /// Adds a track, unless it has moved to the pinned or the hidden ones.
    fn push_track(&mut self, index: usize, indent: u32) {
        if !self.is_pinned(index) && !self.is_hidden(index) {
            self.push(Content::Track(index), None, indent);
        }
    }

    fn push_tasks(&mut self, owner: usize, indent: u32) {
        for &tasks in &self.track(owner).tasks {
            self.push_track(tasks, indent);
        }
    }

    fn matches_with_tasks(&self, index: usize) -> bool {
        self.matches(index) || self.track(index).tasks.iter().any(|&tasks| self.matches(tasks))
    }

    fn push_threads(&mut self, process: u32, threads: Vec<usize>, indent: u32) {
        let (major, minor) = self.split_minor(threads, |&thread| thread);
        for thread in major {
            self.push_track(thread, indent);
            self.push_tasks(thread, indent + 1);
        }
        if !minor.is_empty() {
            let title = format!("{} idle or short threads", count(minor.len() as i64));
            let is_open = self.push_fold(Fold::IdleThreads(process), title, &minor, indent);
            for thread in minor {
                if is_open || self.kept.contains(&self.track(thread).id) {
                    self.push_track(thread, indent + 1);
                }
            }
        }
    }

    fn push_process(&mut self, group: &ProcessGroup, indent: u32) {
        let track = self.track(group.track);
        let is_match = self.matches(group.track);
        let is_shown = |&thread: &usize| !self.is_hidden(thread) && (is_match || self.matches_with_tasks(thread));
        let threads: Vec<usize> = group.threads.iter().copied().filter(is_shown).collect();
        if threads.is_empty() && !self.matches_with_tasks(group.track) {
            return;
        }
        if threads.is_empty() && track.tasks.is_empty() {
            return self.push_track(group.track, indent);
        }
        // A pinned process stays here too, as the head of its threads.
        let fold = Fold::Threads(track.process);
        self.push(Content::Track(group.track), Some(fold), indent);
        if self.state.is_open(fold) || !is_match {
            self.push_tasks(group.track, indent + 1);
            self.push_threads(track.process, threads, indent + 1);
        }
    }

    fn push_chart(&mut self, lanes: &[Vec<Slice>]) {
        let title = counted(lanes.iter().map(Vec::len).sum::<usize>() as i64, "command");
        if !self.state.is_open(Fold::Commands) {
            let members: Vec<_> = lanes.iter().flatten().map(|slice| slice.track).collect();
            self.push_fold(Fold::Commands, title, &members, 0);
            return;
        }
        self.push(Content::Lane { lane: 0, title }, Some(Fold::Commands), 0);
        for lane in 1..lanes.len() {
            self.push(Content::Lane { lane, title: String::new() }, None, 0);
        }
    }

    fn push_counters(&mut self) {
        for &counter in &self.tracks.counters {
            if self.matches(counter) {
                self.push_track(counter, 0);
            }
        }
    }

    fn push_unpinned(&mut self, chart: Option<&CommandChart>) {
        let tracks = self.tracks;
        let order = self.state.order;
        // A snapshot's counters are all that it has to show.
        let counters_lead = order == TrackOrder::Tree || tracks.all.iter().all(|track| track.weight == 0);
        if counters_lead {
            self.push_counters();
        }
        let groups = tracks.processes.iter().filter(|group| !self.is_hidden(group.track)).collect();
        let (major, minor) = self.split_minor(groups, |group| group.track);
        let mut chart = chart.filter(|_| order != TrackOrder::Tree && self.search.is_empty());
        for group in major {
            let weight = self.track(group.track).weight;
            if let Some(chart) = chart.take_if(|chart| order == TrackOrder::Name || chart.weight > weight) {
                self.push_chart(&chart.lanes);
            }
            self.push_process(group, if order == TrackOrder::Tree { group.depth } else { 0 });
        }
        if let Some(chart) = chart {
            self.push_chart(&chart.lanes);
        }
        if !counters_lead {
            self.push_counters();
        }
        if !minor.is_empty() {
            let title = format!("{} idle or short processes", count(minor.len() as i64));
            let members: Vec<_> = minor.iter().map(|group| group.track).collect();
            let is_open = self.push_fold(Fold::Processes, title, &members, 0);
            for group in minor {
                let is_kept = |&index: &usize| self.kept.contains(&self.track(index).id);
                if is_open || is_kept(&group.track) || group.threads.iter().any(is_kept) {
                    self.push_process(group, 1);
                }
            }
        }
    }

    /// The indexes of those of these tracks that the run has.
    fn indexes(&self, ids: &[TrackId]) -> Vec<usize> {
        ids.iter().filter_map(|&id| self.tracks.all.iter().position(|track| track.id == id)).collect()
    }

    fn push_hidden(&mut self) {
        let mut hidden = self.indexes(&self.state.hidden);
        hidden.retain(|&index| self.matches(index));
        if !hidden.is_empty() && self.push_fold(Fold::Hidden, counted(hidden.len() as i64, "hidden track"), &hidden, 0)
        {
            for index in hidden {
                self.push(Content::Track(index), None, 1);
            }
        }
    }
}

impl Rows {
    /// `kept` has the processes and threads that the filter keeps.
    pub fn new(tracks: Arc<Tracks>, state: &TrackState, kept: &[TrackId]) -> Rows {
        let search = state.search.trim().to_lowercase();
        let mut builder = Builder { tracks: &tracks, state, kept, search, rows: Vec::new(), folded: Vec::new() };
        for index in builder.indexes(&state.pinned) {
            builder.push(Content::Track(index), None, 0);
        }
        let pinned = builder.rows.len();
        let chart = CommandChart::of(&tracks).map(Arc::new);
        builder.push_unpinned(chart.as_deref());
        builder.push_hidden();

        let Builder { rows: all, folded, .. } = builder;
        let mut rows = Rows { tracks, chart, all, pinned, activity_height: 0, thread_rows: Vec::new() };
        rows.set_heights(state);
        rows.thread_rows = rows.find_thread_rows(&folded);
        rows
    }

    /// Takes the heights of `state`, and keeps the order.
    pub fn set_heights(&mut self, state: &TrackState) {
        let mut major = self.tracks.all.iter().filter(|track| track.has_activity() && !track.is_minor);
        let roomy_height = if major.nth(FEW_TRACKS).is_none() { TALL_ACTIVITY_HEIGHT } else { ACTIVITY_HEIGHT };
        let chosen_height = state.height_of(TrackId::All);
        self.activity_height = chosen_height.unwrap_or(roomy_height).clamp(MIN_HEIGHT, MAX_HEIGHT);
        let mut top = 0.0;
        for row in &mut self.all {
            let height = match row.content {
                Content::Track(index) => {
                    let track = &self.tracks.all[index];
                    let activity_height = match chosen_height {
                        None if track.is_minor => ACTIVITY_HEIGHT,
                        _ => self.activity_height,
                    };
                    let usual = if track.has_activity() { activity_height } else { OTHER_HEIGHT };
                    state.height_of(track.id).unwrap_or(usual)
                }
                Content::Lane { .. } => LANE_HEIGHT,
                Content::Fold { .. } => OTHER_HEIGHT,
            };
            row.top = top;
            row.height = height.clamp(MIN_HEIGHT, MAX_HEIGHT).into();
            top += row.height;
        }
    }

    fn find_thread_rows(&self, folded: &[(usize, usize)]) -> Vec<Option<usize>> {
        let mut track_rows = vec![None; self.tracks.all.len()];
        for &(track, row) in folded {
            track_rows[track] = Some(row);
        }
        // A slice replaces a fold, and a track's own row replaces both. Of two own rows, the pinned one counts.
        for row in 0..self.all.len() {
            for slice in self.lane(row).unwrap_or_default() {
                track_rows[slice.track] = Some(row);
            }
        }
        for (row, Row { content, .. }) in self.all.iter().enumerate().rev() {
            if let Content::Track(track) = *content {
                track_rows[track] = Some(row);
            }
        }
        let highest_id = self.tracks.processes.iter().flat_map(|group| &group.thread_ids).max();
        let mut thread_rows = vec![None; highest_id.map_or(0, |&id| id as usize + 1)];
        for group in &self.tracks.processes {
            for (place, &id) in group.thread_ids.iter().enumerate() {
                let own_row = group.threads.get(place).and_then(|&track| track_rows[track]);
                thread_rows[id as usize] = own_row.or(track_rows[group.track]);
            }
        }
        thread_rows
    }

    pub fn height(&self) -> f64 {
        self.all.last().map_or(0.0, |last| last.top + last.height)
    }

    /// The row that has this distance from the top of the first. Beyond the last, it is the number of rows.
    pub fn row_at(&self, y: f64) -> usize {
        self.all.partition_point(|row| row.top + row.height <= y)
    }

    pub fn track(&self, row: usize) -> Option<&Track> {
        let Content::Track(index) = self.all.get(row)?.content else { return None };
        self.tracks.all.get(index)
    }

    pub fn lane(&self, row: usize) -> Option<&[Slice]> {
        let Content::Lane { lane, .. } = self.all.get(row)?.content else { return None };
        Some(self.chart.as_ref()?.lanes.get(lane)?)
    }

    pub fn title(&self, row: usize) -> &str {
        match self.all.get(row).map(|row| &row.content) {
            Some(&Content::Track(index)) => &self.tracks.all[index].title,
            Some(Content::Lane { title, .. } | Content::Fold { title, .. }) => title,
            None => "",
        }
    }

    pub fn row_of(&self, id: TrackId) -> Option<usize> {
        (0..self.all.len()).find(|&row| self.track(row).is_some_and(|track| track.id == id))
    }

    pub fn row_of_thread(&self, thread: u32) -> Option<usize> {
        *self.thread_rows.get(thread as usize)?
    }
}
