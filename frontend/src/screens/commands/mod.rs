//! The Commands view: the processes of each program, and the longest chain of commands.

use fathom_schemas::analysis_report::AnalysisReport;
use leptos::prelude::*;

use super::analysis::table;
use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::{RequestStatus, findings};

#[component]
pub fn CommandsView(run: OpenRun) -> impl IntoView {
    let report = Remote::<AnalysisReport>::json(move || Some(api::url("commands", run.filtered_for_all_events())));
    let content = move || {
        let report = report.value.get()?;
        Some(view! {
            <div>
                {(!report.run_findings.is_empty()).then(|| findings(report.run_findings.iter()))}
                {report.sections.iter().map(|section| table(section, &report, run)).collect_view()}
            </div>
        })
    };
    view! { <section class="pane"><div class="scroll summary sheet commands" tabindex="0">{content}</div><RequestStatus of=report /></section> }
}
