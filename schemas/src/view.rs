//! All that decides what the browser shows, and its form as a URL's query. Requests to the API use the same form.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::compare::{Baseline, Presentation, Subject};
use crate::filter::{Filter, FunctionName, MAX_TRANSFORMS, SampleFilter, Shape, TimeRange};
use crate::named::named_enums;
use crate::provenance::RunLabel;
use crate::sync_object::SyncObject;
use crate::track_state::{TrackOrder, TrackState};
use crate::what_if::Changes;

pub const URL_VERSION: u32 = 1;
/// How many threads the flame chart shows unless the link says otherwise, and at most.
pub const DEFAULT_CHART_THREADS: u32 = 8;
pub const MAX_CHART_THREADS: u32 = 32;

named_enums! {
    Page {
        Runs = "runs" "Runs",
        History = "history" "History",
        Collect = "collect" "Collect",
        Doctor = "doctor" "Self-check",
        Summary = "summary" "Summary",
        Analysis = "analysis" "Analysis",
        Threading = "threading" "Threading",
        WhatIf = "what-if" "What If",
        Commands = "commands" "Commands",
        BottomUp = "bottom-up" "Bottom-up",
        TopDown = "top-down" "Top-down Tree",
        CallerCallee = "caller-callee" "Caller/Callee",
        FlameGraph = "flame-graph" "Flame Graph",
        FlameChart = "flame-chart" "Flame Chart",
        Source = "source" "Source",
        Compare = "compare" "Compare",
        Sql = "sql" "SQL",
        Log = "log" "Log",
    }

    Grouping {
        Function = "function" "Function",
        Module = "module" "Module",
        Package = "package" "Package",
        Thread = "thread" "Thread",
        Process = "process" "Process",
        Command = "command" "Command",
        File = "file" "Source file",
        Cpu = "cpu" "CPU",
        Task = "task" "Task",
        Frame = "frame" "Frame",
    }

    Colouring {
        Kind = "kind" "Kind of code",
        Module = "module" "Module",
        Package = "package" "Package",
        Language = "language" "Language",
    }

    /// `Natural` is each table's own order, heaviest first.
    SortKey {
        Natural = "natural" "",
        Own = "self" "Self",
        Total = "total" "Total",
        Name = "name" "Name",
        Module = "module" "Module",
    }

    /// How the answer to a query is shown.
    SqlDisplay {
        Table = "table" "Table",
        Flame = "flame" "Flame graph",
        Chart = "chart" "Chart",
    }

    TimelineMode {
        Tracks = "tracks" "Tracks",
        HeatMap = "heat-map" "Heat map",
        Hidden = "hidden" "Hide",
    }
}

impl Grouping {
    /// Whether a sample's group follows from its stack alone.
    pub fn is_by_code(self) -> bool {
        matches!(self, Grouping::Function | Grouping::Module | Grouping::Package | Grouping::File)
    }
}

/// A call path, by its length and a hash of its names. It holds across filters, and is short for any depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathKey {
    pub depth: u32,
    pub hash: u64,
}

impl Display for PathKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:x}", self.depth, self.hash)
    }
}

impl FromStr for PathKey {
    type Err = String;

    fn from_str(text: &str) -> Result<PathKey, String> {
        let parts = text
            .split_once('.')
            .and_then(|(depth, hash)| Some((depth.parse().ok()?, u64::from_str_radix(hash, 16).ok()?)));
        parts.map(|(depth, hash)| PathKey { depth, hash }).ok_or_else(|| format!("`{text}` is not a call path"))
    }
}

/// What the user has opened, sorted and picked in the tables of the view on screen. Each table makes up its own ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableState {
    /// The rows that were opened, and the tables that show more than their first rows.
    pub opened: Vec<String>,
    /// The rows that are open at first, and were closed.
    pub closed: Vec<String>,
    /// The row under the cursor. A function may have several.
    pub row: Option<String>,
    /// The column that a report's table is sorted by, as `TABLE:COLUMN`.
    pub orders: Vec<String>,
    /// The line that was picked in Source.
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ViewState {
    pub page: Page,
    /// A run's UUID. The server also takes an id or a name.
    pub run: Option<String>,
    pub filter: Filter,
    pub baseline: Baseline,
    /// History keeps the runs that have all of these.
    pub labels: Vec<RunLabel>,
    /// The selected function, which every view shares.
    pub function: Option<FunctionName>,
    /// Whether Source shows that function as the base has it.
    pub shows_base_source: bool,
    /// The row that is open in the table of locks.
    pub lock: Option<SyncObject>,
    /// What the What If view predicts the effect of.
    pub changes: Changes,
    /// The flame graph's zoom.
    pub zoom: Option<PathKey>,
    pub is_inverted: bool,
    /// Whether the flame graph shows each frame of its trunk, which is otherwise folded into one row.
    pub shows_trunk: bool,
    /// How many threads the flame chart shows.
    pub chart_threads: Option<u32>,
    pub colouring: Colouring,
    pub grouping: Grouping,
    pub sort: SortKey,
    pub is_sort_reversed: bool,
    pub tables: TableState,
    pub timeline: TimelineMode,
    pub tracks: TrackState,
    /// The span that the timeline shows; None is the whole run.
    pub viewport: Option<TimeRange>,
    pub sql: String,
    pub sql_display: SqlDisplay,
}

/// The keys and values of a URL's query, percent-decoded exactly once.
#[derive(Clone, Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Query {
        Query(form_urlencoded::parse(query.strip_prefix('?').unwrap_or(query).as_bytes()).into_owned().collect())
    }

    /// Every value of the key.
    pub fn all<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Vec<T>, String> {
        let values = self.0.iter().filter(|(name, _)| name == key);
        values.map(|(_, value)| value.parse().map_err(|why| format!("`{key}` in the link is wrong: {why}"))).collect()
    }

    /// The last value of the key.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, String> {
        Ok(self.all(key)?.pop())
    }

    fn get_or_default<T: FromStr<Err: Display> + Default>(&self, key: &str) -> Result<T, String> {
        Ok(self.get(key)?.unwrap_or_default())
    }

    /// Adds the key once for each value, so an empty list or None adds nothing.
    pub fn with(mut self, key: &str, values: impl IntoIterator<Item: Display>) -> Query {
        self.0.extend(values.into_iter().map(|value| (key.to_owned(), value.to_string())));
        self
    }

    pub fn pairs(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter()
    }

    pub fn without(mut self, key: &str) -> Query {
        self.0.retain(|(name, _)| name != key);
        self
    }

    /// Adds an enum's value by its name. Defaults are left out, which keeps links short.
    fn with_choice<T: Default + PartialEq + Copy>(self, key: &str, value: T, name: fn(T) -> &'static str) -> Query {
        self.with(key, (value != T::default()).then(|| name(value)))
    }

    fn with_text(self, key: &str, text: &str) -> Query {
        self.with(key, Some(text).filter(|text| !text.is_empty()))
    }

    fn with_flag(self, key: &str, is_set: bool) -> Query {
        self.with(key, is_set.then_some(true))
    }

    pub fn with_shape(self, shape: &Shape) -> Query {
        self.with("module", &shape.modules)
            .with_text("search", &shape.search)
            .with_choice("stacks", shape.stack_mode, crate::filter::StackMode::name)
            .with_flag("hide-inlined", shape.hides_inlined)
            .with("transform", &shape.transforms)
    }

    pub fn with_filter(self, filter: &Filter) -> Query {
        let SampleFilter {
            event,
            range,
            processes,
            threads,
            busy_cpus,
            object,
            task,
            shows_interpreter,
            shows_waits_for_work,
        } = &filter.samples;
        self.with("event", event)
            .with("range", range)
            .with("process", processes)
            .with("thread", threads)
            .with("busy-cpus", busy_cpus)
            .with("object", object)
            .with("task", task)
            .with_flag("interpreter", *shows_interpreter)
            .with_flag("waits-for-work", *shows_waits_for_work)
            .with_shape(&filter.shape)
    }

    pub fn with_baseline(self, baseline: &Baseline) -> Query {
        self.with("base", &baseline.run)
            .with("base-range", baseline.range)
            .with_choice("by", baseline.subject, Subject::name)
            .with("base-work", &baseline.base_work)
            .with("work", &baseline.new_work)
            .with_flag("normalised", baseline.is_normalised)
            .with_choice("show", baseline.presentation, Presentation::name)
    }

    pub fn with_changes(self, changes: &Changes) -> Query {
        self.with("faster", &changes.faster).with("without-lock", &changes.removed_locks)
    }

    fn with_tracks(self, tracks: &TrackState) -> Query {
        self.with_choice("track-order", tracks.order, TrackOrder::name)
            .with_text("track-search", &tracks.search)
            .with("pin", &tracks.pinned)
            .with("hide", &tracks.hidden)
            .with("track-group", &tracks.toggled)
            .with("track-height", &tracks.heights)
            .with("timeline-height", tracks.pane_height)
            .with("wait", tracks.wait)
    }

    fn tracks(&self) -> Result<TrackState, String> {
        Ok(TrackState {
            order: self.get("track-order")?.unwrap_or_default(),
            search: self.get("track-search")?.unwrap_or_default(),
            pinned: self.all("pin")?,
            hidden: self.all("hide")?,
            toggled: self.all("track-group")?,
            heights: self.all("track-height")?,
            pane_height: self.get("timeline-height")?,
            wait: self.get("wait")?,
        })
    }

    pub fn shape(&self) -> Result<Shape, String> {
        let transforms = self.all("transform")?;
        if transforms.len() > MAX_TRANSFORMS {
            return Err(format!("there are more than {MAX_TRANSFORMS} transforms, which is the limit"));
        }
        Ok(Shape {
            modules: self.all("module")?,
            search: self.get_or_default("search")?,
            stack_mode: self.get_or_default("stacks")?,
            hides_inlined: self.get_or_default("hide-inlined")?,
            transforms,
        })
    }

    /// Parses the view's state. Keys that it does not know are ignored.
    pub fn view(&self) -> Result<ViewState, String> {
        if let Some(version) = self.get::<u32>("v")?.filter(|&version| version > URL_VERSION) {
            return Err(format!("this link has version {version}, and needs a newer Fathom"));
        }
        let run = self.get("run")?;
        let samples = SampleFilter {
            event: self.get("event")?,
            range: self.get("range")?,
            processes: self.all("process")?,
            threads: self.all("thread")?,
            busy_cpus: self.all("busy-cpus")?,
            object: self.get("object")?,
            task: self.get("task")?,
            shows_interpreter: self.get_or_default("interpreter")?,
            shows_waits_for_work: self.get_or_default("waits-for-work")?,
        };
        Ok(ViewState {
            page: self.get("view")?.unwrap_or(if run.is_some() { Page::Summary } else { Page::Runs }),
            run,
            filter: Filter { samples, shape: self.shape()? },
            baseline: Baseline {
                run: self.get("base")?,
                range: self.get("base-range")?,
                base_work: self.get("base-work")?,
                new_work: self.get("work")?,
                subject: self.get_or_default("by")?,
                is_normalised: self.get_or_default("normalised")?,
                presentation: self.get_or_default("show")?,
            },
            labels: self.all("label")?,
            function: self.get("function")?,
            shows_base_source: self.get_or_default("base-source")?,
            lock: self.get("lock")?,
            changes: Changes { faster: self.all("faster")?, removed_locks: self.all("without-lock")? },
            zoom: self.get("zoom")?,
            is_inverted: self.get_or_default("inverted")?,
            shows_trunk: self.get_or_default("trunk")?,
            chart_threads: self.get("chart-threads")?,
            colouring: self.get_or_default("colour")?,
            grouping: self.get_or_default("group")?,
            sort: self.get_or_default("sort")?,
            is_sort_reversed: self.get_or_default("reversed")?,
            tables: TableState {
                opened: self.all("open")?,
                closed: self.all("closed")?,
                row: self.get("row")?,
                orders: self.all("order")?,
                line: self.get("line")?,
            },
            timeline: self.get_or_default("timeline")?,
            tracks: self.tracks()?,
            viewport: self.get("viewport")?,
            sql: self.get_or_default("sql")?,
            sql_display: self.get_or_default("as")?,
        })
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish())
    }
}

impl ViewState {
    pub fn of_run(run: &str, page: Page) -> ViewState {
        ViewState { run: Some(run.to_owned()), page, ..ViewState::default() }
    }

    pub fn chart_thread_limit(&self) -> u32 {
        self.chart_threads.unwrap_or(DEFAULT_CHART_THREADS).clamp(1, MAX_CHART_THREADS)
    }

    pub fn query(&self) -> Query {
        Query::default()
            .with("v", [URL_VERSION])
            .with("run", &self.run)
            .with("view", [self.page.name()])
            .with_filter(&self.filter)
            .with_baseline(&self.baseline)
            .with("label", &self.labels)
            .with("function", &self.function)
            .with_flag("base-source", self.shows_base_source)
            .with("lock", &self.lock)
            .with_changes(&self.changes)
            .with("zoom", self.zoom)
            .with_flag("inverted", self.is_inverted)
            .with_flag("trunk", self.shows_trunk)
            .with("chart-threads", self.chart_threads)
            .with_choice("colour", self.colouring, Colouring::name)
            .with_choice("group", self.grouping, Grouping::name)
            .with_choice("sort", self.sort, SortKey::name)
            .with_flag("reversed", self.is_sort_reversed)
            .with("open", &self.tables.opened)
            .with("closed", &self.tables.closed)
            .with("row", &self.tables.row)
            .with("order", &self.tables.orders)
            .with("line", self.tables.line)
            .with_choice("timeline", self.timeline, TimelineMode::name)
            .with_tracks(&self.tracks)
            .with("viewport", self.viewport)
            .with_text("sql", &self.sql)
            .with_choice("as", self.sql_display, SqlDisplay::name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::filter::{StackMode, Transform, TransformKind};
    use crate::overview::TrackId;
    use crate::track_state::{Fold, OnTrack};
    use crate::what_if::Speedup;
    use crate::work::Work;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn any_view_survives_its_link(
            text in "(%20|[%+&=#?/: <>]|\\PC)*",
            module in "[^/]*",
            (page, kind, stack_mode) in (select(Page::ALL), select(TransformKind::ALL), select(StackMode::ALL)),
            (start_ns, hash, flag, threads) in (0..i64::MAX - 1, any::<u64>(), any::<bool>(), any::<Vec<u32>>()),
        ) {
            let function = FunctionName { module: module.clone(), name: text.clone() };
            let range = Some(TimeRange { start_ns, end_ns: start_ns + 1 });
            let transforms = vec![Transform { kind, function: function.clone() }];
            let object = Some(SyncObject { name: text.clone(), ..SyncObject::default() });
            let view = ViewState {
                filter: Filter {
                    samples: SampleFilter { event: Some(text.clone()), range, processes: vec![3], threads, busy_cpus: vec![0, 2], object: object.clone(), task: Some(text.clone()), shows_interpreter: flag, shows_waits_for_work: !flag },
                    shape: Shape { modules: vec![module], search: text.clone(), stack_mode, hides_inlined: flag, transforms },
                },
                baseline: Baseline { run: Some(text.clone()), range, base_work: Some(Work::Count(17)), new_work: Some(Work::Task("GET /?a=%20".into())), subject: Subject::Line, is_normalised: flag, presentation: Presentation::SideBySide },
                function: Some(function),
                labels: vec![RunLabel { key: "flags".into(), value: text.chars().take(200).collect() }],
                shows_base_source: flag,
                lock: object,
                changes: Changes { faster: vec![Speedup { function: format!("f{text}"), factor: 1.1 }], removed_locks: vec![text.clone()] },
                zoom: Some(PathKey { depth: 50_000, hash }),
                is_inverted: !flag,
                shows_trunk: flag,
                chart_threads: Some(3),
                tables: TableState { opened: vec![text.clone()], closed: vec!["a1".into()], row: Some(text.clone()), orders: vec!["heap:file".into()], line: Some(9) },
                viewport: range,
                sql: text,
                ..ViewState::of_run("r", page)
            };
            prop_assert_eq!(Query::parse(&view.query().to_string()).view(), Ok(view));
        }
    }

    #[test]
    fn an_arrangement_survives_its_link_and_a_wrong_one_names_its_key() {
        let tracks = TrackState {
            order: TrackOrder::Name,
            search: "a&b %20".into(),
            pinned: vec![TrackId::Thread(4), TrackId::Counter(0)],
            hidden: vec![TrackId::Process(2)],
            toggled: vec![Fold::Commands, Fold::Processes, Fold::Threads(1), Fold::IdleThreads(2), Fold::Hidden],
            heights: vec![OnTrack { track: TrackId::All, value: 40 }],
            pane_height: Some(300),
            wait: Some(OnTrack { track: TrackId::Thread(4), value: TimeRange::between(5, 9) }),
        };
        let view = ViewState { tracks, ..ViewState::default() };
        assert_eq!(Query::parse(&view.query().to_string()).view(), Ok(view));
        for key in ["pin", "track-group", "track-height", "wait"] {
            assert!(Query::parse(&format!("{key}=t1.x")).view().unwrap_err().contains(key));
        }
    }

    #[test]
    fn a_wrong_or_newer_link_says_what_is_wrong() {
        assert!(Query::parse("range=9-3").view().unwrap_err().contains("`range`"));
        assert!(Query::parse("v=2").view().unwrap_err().contains("newer Fathom"));
        assert_eq!(Query::parse("?run=a&later=1").view(), Ok(ViewState::of_run("a", Page::Summary)));
    }
}
