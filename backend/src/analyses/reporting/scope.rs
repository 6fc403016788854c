//! What every report is made from: a run under a filter, with a selection of each of its stored events.

use std::cell::RefCell;

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::{Analysis, Manifest};
use fathom_schemas::stored::Code;
use fathom_schemas::table::Value;
use fathom_schemas::text::sql_string;
use fathom_schemas::view::{Page, Query, ViewState};
use rustc_hash::FxHashMap;

use super::parts::{Measured, describe_line};
use super::ranking::WeightByKey;
use crate::Result;
use crate::model::{Callers, FrameRef, FunctionId, Origin, Profile, Selection, StackId};

/// The SQL table of a report's metrics.
pub const METRICS_TABLE: &str = "metrics";

/// The filter without its event and its lock. A report shows all its events, whichever one the other views are on.
pub fn without_event(filter: &Filter) -> Filter {
    let samples = SampleFilter { event: None, object: None, ..filter.samples.clone() };
    Filter { samples, shape: filter.shape.clone() }
}

/// The query that returns a table of a report.
pub fn table_query(profile: &Profile, filter: &Filter, table: &str) -> String {
    let keys = Query::default().with_filter(&without_event(filter)).to_string();
    let source = if keys.is_empty() { table.to_owned() } else { format!("kept_{table}({})", sql_string(&keys)) };
    format!("select *\nfrom {source}\nwhere run = {}", sql_string(profile.run_id()))
}

/// A line of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine<'a> {
    pub function: FunctionId,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// The heaviest line of the heaviest function.
pub fn main_line<'a>(lines: &WeightByKey<SourceLine<'a>>) -> Option<SourceLine<'a>> {
    let lines = lines.clone().into_ranked();
    let mut functions = WeightByKey::default();
    lines.iter().for_each(|(line, weight)| functions.add(line.function, *weight));
    let function = functions.heaviest()?;
    lines.into_iter().map(|(line, _)| line).find(|line| line.function == function)
}

pub struct Scope<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    pub manifest: &'a Manifest,
    /// The functions whose machine code the run has kept.
    pub machine_code: Vec<Code>,
    pub callers: Callers<'a>,
    /// By stored event.
    selections: Vec<Selection>,
    caller_lines: RefCell<FxHashMap<StackId, SourceLine<'a>>>,
}

impl<'a> Scope<'a> {
    pub fn new(profile: &'a Profile, filter: &'a Filter, selections: Vec<Selection>) -> Result<Scope<'a>> {
        Ok(Scope {
            profile,
            filter,
            manifest: profile.manifest(),
            machine_code: profile.machine_code()?,
            callers: Callers::new(profile),
            selections,
            caller_lines: RefCell::default(),
        })
    }

    /// The selection of CPU time, or of an import's default event.
    pub fn primary(&self) -> &Selection {
        &self.selections[0]
    }

    pub fn selection_of(&self, event: &str) -> Option<&Selection> {
        self.selections.get(self.manifest.sampling.index_of(event)?)
    }

    pub fn is_unfiltered(&self) -> bool {
        *self.filter == Filter::default()
    }

    /// The filter's range, cut to the run's span.
    pub fn range(&self) -> TimeRange {
        self.primary().span()
    }

    pub fn keeps(&self, origin: impl Into<Origin>) -> bool {
        let origin = origin.into();
        self.filter.samples.range.is_none_or(|range| range.contains(origin.time_ns))
            && self.primary().keeps_origin(origin)
    }

    /// The message and fix of the run's diagnostic with the first of `codes` that it has.
    pub fn diagnostic(&self, codes: &[&str]) -> Option<String> {
        let diagnostics = &self.manifest.tally.diagnostics;
        let diagnostic =
            codes.iter().find_map(|code| diagnostics.iter().find(|diagnostic| diagnostic.code == *code))?;
        Some(format!("{} {}", diagnostic.message, diagnostic.fix))
    }

    /// Fails with the run's diagnostic of this code, if it has one.
    pub fn fail_on_diagnostic(&self, code: &str) -> Measured<()> {
        self.diagnostic(&[code]).map_or(Ok(()), Err)
    }

    /// Why a table is missing from a run of another analysis.
    pub fn not_recorded(analysis: Analysis) -> String {
        format!("This run has not recorded that. Use `fathom collect {}`.", analysis.name())
    }

    pub fn line_of(&self, frame: FrameRef) -> SourceLine<'a> {
        let row = &self.profile.code.frames[frame.row];
        SourceLine { function: frame.function, file: row.file.as_deref(), line: row.line }
    }

    /// The line of a stack's innermost frame outside the libraries.
    pub fn caller(&self, stack: StackId) -> SourceLine<'a> {
        *self.caller_lines.borrow_mut().entry(stack).or_insert_with(|| self.line_of(self.callers.caller(stack)))
    }

    /// A line as text, such as `parse (lexer.c:12)`.
    pub fn describe(&self, line: SourceLine) -> String {
        describe_line(&self.profile.label(line.function).name, line.file, line.line.map(i64::from))
    }

    /// A row that begins with a function, file and line, and links to that line under `event`.
    pub fn row_at(&self, line: SourceLine, event: Option<&str>, more_cells: Vec<Value>) -> ReportRow {
        let mut cells = fathom_schemas::row![&self.profile.label(line.function).name, line.file, line.line];
        cells.extend(more_cells);
        ReportRow { cells, link: Some(self.link_to_line(line, event)) }
    }

    pub fn link(&self, page: Page, event: Option<&str>, function: Option<FunctionId>) -> String {
        self.view(page, event, function).query().to_string()
    }

    /// Source, with the line picked.
    pub fn link_to_line(&self, line: SourceLine, event: Option<&str>) -> String {
        let mut view = self.view(Page::Source, event, Some(line.function));
        view.tables.line = line.line;
        view.query().to_string()
    }

    /// The same for a line that calls something. Without a line number, the flame graph has more to show.
    pub fn view_of_call(&self, line: SourceLine, event: Option<&str>) -> ViewState {
        let page = if line.line.is_some() { Page::Source } else { Page::FlameGraph };
        let mut view = self.view(page, event, Some(line.function));
        view.tables.line = line.line;
        view
    }

    fn view(&self, page: Page, event: Option<&str>, function: Option<FunctionId>) -> ViewState {
        let mut view = ViewState { filter: self.filter.clone(), ..ViewState::of_run(&self.manifest.uuid, page) };
        let default = &self.manifest.sampling.events[self.manifest.sampling.default_event].name;
        view.filter.samples.event = event.filter(|event| event != default).map(str::to_owned);
        view.function = function.and_then(|function| self.profile.label(function).function());
        view
    }

    pub fn section(&self, listing: Listing, rows: Measured<Vec<ReportRow>>) -> Section {
        let sql = table_query(self.profile, self.filter, listing.name());
        Section { listing, rows, left_out: 0, sql, notes: Vec::new() }
    }
}
