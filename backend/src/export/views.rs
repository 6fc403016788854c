//! Works out the views that an exported page cannot: the analysis's own, and a comparison.

use std::sync::Arc;

use fathom_calls::ExportedViews;
use fathom_schemas::analysis_report::{AnalysisReport, SHOWN_ROWS};
use fathom_schemas::api::Finding;
use fathom_schemas::compare::{Baseline, Subject};
use fathom_schemas::filter::Filter;
use fathom_schemas::view::{Grouping, Page, Query, ViewState};
use serde::Serialize;
use tokio::task::spawn_blocking;

use crate::analyses::{processes, report, select, threading};
use crate::compare::{self, Sides};
use crate::model::Profile;
use crate::{Error, Result};

const MAX_COMPARED_ROWS: usize = 2000;
/// The fields of a report's tables that have source text or a command line.
const QUOTING_FIELDS: [&str; 3] = ["source", "command", "command_line"];

/// A link as the page, which has `filter` built in, can follow it. None if the page lacks that view.
fn link_in_page(link: &str, filter: &Filter, has_threading: bool) -> Option<String> {
    let mut view = Query::parse(link).view().ok()?;
    if view.page == Page::Source {
        view.page = Page::BottomUp;
        view.tables.line = None;
    }
    let has_page =
        matches!(view.page, Page::BottomUp | Page::FlameGraph) || (view.page == Page::Threading && has_threading);
    if !has_page || view.filter != *filter || view.grouping != Grouping::default() {
        return None;
    }
    view.filter = Filter::default();
    Some(view.query().to_string())
}

/// Points the findings' links into the page. Without `has_source`, removes the findings that quote a command.
pub(super) fn adapt_findings(findings: &mut Vec<Finding>, filter: &Filter, has_source: bool, has_threading: bool) {
    findings.retain(|finding| has_source || !processes::FINDING_CODES.contains(&finding.code.as_str()));
    for finding in findings {
        finding.link = link_in_page(&finding.link, filter, has_threading).unwrap_or_default();
        finding.link_text = if finding.link.is_empty() { String::new() } else { "Show it".to_owned() };
    }
}

fn as_json(answer: Result<impl Serialize>) -> std::result::Result<String, String> {
    let json = answer.and_then(|answer| serde_json::to_string(&answer).map_err(Error::fault));
    json.map_err(|error| error.to_string())
}

/// What a page is exported of.
pub struct PageRequest<'a> {
    pub profile: &'a Arc<Profile>,
    pub filter: &'a Filter,
    /// The other side of a comparison, and how the two are compared.
    pub base: Option<(Arc<Profile>, Baseline)>,
    pub has_source: bool,
}

impl PageRequest<'_> {
    pub async fn views(&self) -> Result<ExportedViews> {
        let mut views = match &self.base {
            Some((base, baseline)) => {
                let sides = Sides::new(select(self.profile, self.filter).await?, base, baseline.range).await?;
                let baseline = baseline.clone();
                let has_source = self.has_source;
                spawn_blocking(move || comparison(&sides, baseline, has_source)).await??
            }
            None => ExportedViews::default(),
        };
        if self.profile.manifest().analysis.has_report() {
            let report = report::report(self.profile, self.filter).await;
            views.pages.push(Page::Analysis);
            views.answers.insert("sheet".to_owned(), as_json(report.map(|report| self.adapt_report(report))));
        }
        if self.profile.manifest().sampling.waits.is_some() {
            self.add_threading(&mut views).await?;
        }
        if self.has_source && self.profile.tasks.processes.iter().any(|process| process.parent.is_some()) {
            let report = report::commands(self.profile, self.filter).await;
            views.pages.push(Page::Commands);
            views.answers.insert("commands".to_owned(), as_json(report.map(|report| self.adapt_report(report))));
        }
        Ok(views)
    }

    fn adapt_report(&self, mut report: AnalysisReport) -> AnalysisReport {
        let has_threading = self.profile.manifest().sampling.waits.is_some();
        report::keep_top_rows(&mut report, SHOWN_ROWS);
        for findings in [&mut report.run_findings, &mut report.findings] {
            adapt_findings(findings, self.filter, self.has_source, has_threading);
        }
        if !self.has_source {
            report.advice.clear();
            let is_quoting = |name| QUOTING_FIELDS.contains(&name);
            report.sections.retain(|section| !section.listing.fields().iter().any(|field| is_quoting(field.name)));
        }
        for row in report.sections.iter_mut().flat_map(|section| section.rows.iter_mut().flatten()) {
            row.link = row.link.as_ref().and_then(|link| link_in_page(link, self.filter, has_threading));
        }
        report
    }

    async fn add_threading(&self, views: &mut ExportedViews) -> Result<()> {
        // The view has all waits, whichever event the stacks are of.
        let mut filter = self.filter.clone();
        filter.samples.event = None;
        filter.samples.object = None;
        let selection = select(self.profile, &filter).await?;
        let work_out = move || {
            let locks = threading::locks(&selection, SHOWN_ROWS);
            let mut answers = vec![("threads".to_owned(), as_json(threading::threads(&selection, SHOWN_ROWS)))];
            for lock in locks.iter().flat_map(|locks| &locks.rows) {
                let waiters = threading::waiters(&selection, &lock.object);
                answers.push((ExportedViews::waiters_key(&lock.object), as_json(waiters)));
            }
            answers.push(("locks".to_owned(), as_json(locks)));
            answers
        };
        views.answers.extend(spawn_blocking(work_out).await?);
        views.pages.push(Page::Threading);
        Ok(())
    }
}

fn comparison(sides: &Sides, baseline: Baseline, has_source: bool) -> Result<ExportedViews> {
    let mut views = ExportedViews { pages: vec![Page::Compare], ..ExportedViews::default() };
    for is_inverted in [false, true] {
        let view = ViewState { baseline: baseline.clone(), is_inverted, ..ViewState::default() };
        views.graphs.push(compare::changes(sides, &view)?.into());
    }
    for &subject in Subject::ALL {
        let mut answer = if subject == Subject::Line && !has_source {
            Err(Error::request("this page was exported without source"))
        } else {
            compare::compare(sides, &Baseline { subject, ..baseline.clone() })
        };
        if let Ok(comparison) = &mut answer {
            comparison.rows.truncate(MAX_COMPARED_ROWS);
            if !has_source {
                // They quote the command lines.
                comparison.circumstances.clear();
            }
        }
        views.answers.insert(ExportedViews::comparison_key(subject), as_json(answer));
    }
    Ok(views)
}
