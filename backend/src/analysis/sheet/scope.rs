//! What every part of a sheet works from: a run under a filter, with each of its events at hand.

use std::cell::{OnceCell, RefCell};
use std::hash::Hash;
use std::sync::Arc;

use fathom_schemas::analysis_report::{Part, ReportRow, Section, Tone};
use fathom_schemas::api::{Finding, Label};
use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::{Analysis, Manifest};
use fathom_schemas::stored::Code;
use fathom_schemas::table::Value;
use fathom_schemas::text::{file_name, shorten};
use fathom_schemas::view::{Page, ViewState};
use rustc_hash::FxHashMap;

use super::Measured;
use super::vectors::Decoded;
use crate::Result;
use crate::profile::{Moments, Profile, Selection};
use crate::threading::Reader;

const NAME_CHARS: usize = 70;

/// A line of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site<'a> {
    pub function: u32,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

pub struct Scope<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    pub manifest: &'a Manifest,
    /// By stored event. The first is CPU time, or an import's default.
    selections: Vec<Selection>,
    pub code: Vec<Code>,
    pub reader: Reader<'a>,
    callers: RefCell<FxHashMap<u32, Site<'a>>>,
    pub decoded: OnceCell<Decoded<'a>>,
    heap_moments: OnceCell<Moments>,
}

impl<'a> Scope<'a> {
    pub async fn select(profile: &Arc<Profile>, filter: &Filter) -> Result<Vec<Selection>> {
        let mut selections = Vec::new();
        for (index, event) in profile.manifest().sampling.events.iter().enumerate() {
            let busy_cpus = if index == 0 { filter.samples.busy_cpus.clone() } else { Vec::new() };
            let samples = SampleFilter { event: Some(event.name.clone()), busy_cpus, ..filter.samples.clone() };
            selections.push(Selection::new(profile, &Filter { samples, ..filter.clone() }).await?);
        }
        Ok(selections)
    }

    pub fn new(profile: &'a Profile, filter: &'a Filter, selections: Vec<Selection>) -> Result<Scope<'a>> {
        let mut code: Vec<Code> = profile.snapshot.published_rows()?;
        code.extend(profile.code.generated.iter().cloned());
        let (reader, callers, decoded) = (Reader::new(profile, &[]), RefCell::default(), OnceCell::new());
        let (manifest, heap_moments) = (profile.manifest(), OnceCell::new());
        Ok(Scope { profile, filter, manifest, selections, code, reader, callers, decoded, heap_moments })
    }

    pub fn heap_moments(&self) -> &Moments {
        self.heap_moments.get_or_init(|| self.first().heap_moments())
    }

    pub fn first(&self) -> &Selection {
        &self.selections[0]
    }

    pub fn of(&self, event: &str) -> Option<&Selection> {
        self.selections.get(self.manifest.sampling.index_of(event)?)
    }

    pub fn is_whole(&self) -> bool {
        *self.filter == Filter::default()
    }

    pub fn range(&self) -> TimeRange {
        let span = self.profile.span();
        self.filter.samples.range.map_or(span, |range| range.within(span).unwrap_or_default())
    }

    pub fn keeps(&self, time_ns: i64, thread: u32, stack: u32) -> bool {
        self.filter.samples.range.is_none_or(|range| range.contains(time_ns))
            && self.first().has_row(time_ns, thread, stack)
    }

    /// What the run has said under one of these codes, or else `otherwise`.
    pub fn lack(&self, codes: &[&str], otherwise: &str) -> String {
        let said =
            codes.iter().find_map(|code| self.manifest.tally.diagnostics.iter().find(|found| found.code == *code));
        said.map_or(otherwise.to_owned(), |found| format!("{} {}", found.message, found.fix))
    }

    pub fn needs(&self, is_there: bool, analysis: Analysis) -> Measured<()> {
        is_there
            .then_some(())
            .ok_or_else(|| format!("This run has not recorded that. Use `fathom collect {}`.", analysis.name()))
    }

    /// Of a row of the frames table.
    pub fn site(&self, (row, function): (usize, u32)) -> Site<'a> {
        let frame = &self.profile.code.frames[row];
        Site { function, file: frame.file.as_deref(), line: frame.line }
    }

    /// The innermost frame outside the libraries.
    pub fn caller(&self, stack: u32) -> Site<'a> {
        *self.callers.borrow_mut().entry(stack).or_insert_with(|| self.site(self.reader.caller(stack)))
    }

    pub fn label(&self, function: u32) -> &'a Label {
        &self.profile.functions.get(function).label
    }

    /// Such as `parse (lexer.c:12)`.
    pub fn describe(&self, site: Site) -> String {
        place(&self.label(site.function).name, site.file, site.line.map(i64::from))
    }

    /// A row that begins with a site's function, file and line, and links to its source under `event`.
    pub fn row_at(&self, site: Site, event: Option<&str>, rest: Vec<Value>) -> ReportRow {
        let first = fathom_schemas::row![&self.label(site.function).name, site.file, site.line];
        ReportRow { cells: [first, rest].concat(), link: Some(self.link(Page::Source, event, Some(site.function))) }
    }

    pub fn link(&self, page: Page, event: Option<&str>, function: Option<u32>) -> String {
        let mut view = ViewState { filter: self.filter.clone(), ..ViewState::of_run(&self.manifest.uuid, page) };
        let default = &self.manifest.sampling.events[self.manifest.sampling.default_event].name;
        view.filter.samples.event = event.filter(|event| event != default).map(str::to_owned);
        view.function = function.and_then(|function| self.label(function).function());
        view.query().to_string()
    }
}

fn place(function: &str, file: Option<&str>, line: Option<i64>) -> String {
    let at = file.zip(line).map(|(file, line)| format!(" ({}:{line})", file_name(file)));
    shorten(function, NAME_CHARS) + &at.unwrap_or_default()
}

pub fn finding(code: &str, text: String, link_text: &str, link: Option<String>) -> Finding {
    let link_text = if link.is_some() { link_text } else { "" }.to_owned();
    Finding { code: code.to_owned(), saving_ns: None, text, link_text, link: link.unwrap_or_default() }
}

pub fn part(label: &str, tone: Tone, value: f64) -> Part {
    Part { label: label.to_owned(), tone, value, parts: Vec::new() }
}

/// A row of a sheet, read by the names of its fields.
#[derive(Clone, Copy)]
pub struct Entry<'a>(Listing, pub &'a ReportRow);

impl<'a> Entry<'a> {
    pub fn all(sections: &'a [Section], listing: Listing) -> impl Iterator<Item = Entry<'a>> + Clone {
        let sections = sections.iter().filter(move |section| section.listing == listing);
        sections.flat_map(|section| section.rows.iter().flatten()).map(move |row| Entry(listing, row))
    }

    fn cell(self, name: &str) -> Option<&'a Value> {
        self.1.cells.get(self.0.fields().iter().position(|field| field.name == name)?)
    }

    /// 0 for null.
    pub fn number(self, name: &str) -> f64 {
        self.cell(name).and_then(Value::number).unwrap_or(0.0)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        if let Value::Text(text) = self.cell(name)? { Some(text) } else { None }
    }

    /// Its function, with its line if it has one.
    pub fn place(self) -> String {
        place(
            self.text("function").unwrap_or_default(),
            self.text("file"),
            Some(self.number("line") as i64).filter(|&line| line > 0),
        )
    }

    pub fn finding(self, code: &str, text: String, link_text: &str) -> Finding {
        finding(code, text, link_text, self.1.link.clone())
    }
}

/// Sums by key, to find the key with the most.
#[derive(Clone)]
pub struct Votes<K>(pub FxHashMap<K, i64>);

impl<K> Default for Votes<K> {
    fn default() -> Votes<K> {
        Votes(FxHashMap::default())
    }
}

impl<K: Hash + Ord + Clone> Votes<K> {
    pub fn add(&mut self, key: K, weight: i64) {
        *self.0.entry(key).or_default() += weight;
    }

    pub fn most(&self) -> Option<K> {
        self.0.iter().max_by_key(|(key, weight)| (**weight, *key)).map(|(key, _)| key.clone())
    }
}

/// The groups, the heaviest first, in an order that does not depend on hashes.
pub fn ranked<K: Ord + Clone, V, W: Ord>(groups: FxHashMap<K, V>, weight: impl Fn(&V) -> W) -> Vec<(K, V)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(key, group)| (std::cmp::Reverse(weight(group)), key.clone()));
    groups
}
