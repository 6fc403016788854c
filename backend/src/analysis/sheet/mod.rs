//! The sheets of Snapshot, HPC, Microarchitecture, Memory Access, Memory Consumption and GPU.

mod accesses;
mod build_advice;
mod gpu;
mod heap;
mod hpc;
mod instructions;
mod pipeline;
mod regions;
mod scope;
mod snapshot;
mod vectors;

use std::sync::Arc;

use fathom_schemas::analysis_report::{AnalysisReport, Metric, ReportRow, Section};
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::text::sql_string;
use fathom_schemas::units::Unit;
use fathom_schemas::view::Query;
use tokio::task::spawn_blocking;

pub use accesses::heap_names;
use scope::Scope;

use crate::Result;
use crate::profile::Profile;

/// The SQL table of a sheet's metrics.
pub const METRICS: &str = "metrics";

/// A value, or why it was not measured.
type Measured<T> = std::result::Result<T, String>;
type Rows = Measured<Vec<ReportRow>>;

fn metric(depth: u8, name: &str, label: &str, unit: Unit, value: Measured<f64>) -> Metric {
    Metric { name: name.to_owned(), label: label.to_owned(), depth, unit, value }
}

/// A sheet shows all its events, whichever the other views are on.
fn without_event(filter: &Filter) -> Filter {
    Filter {
        samples: SampleFilter { event: None, object: None, ..filter.samples.clone() },
        shape: filter.shape.clone(),
    }
}

/// The query that returns a table of a sheet.
pub fn query(profile: &Profile, filter: &Filter, table: &str) -> String {
    let from = match Query::default().with_filter(&without_event(filter)).to_string() {
        keys if keys.is_empty() => table.to_owned(),
        keys => format!("kept_{table}({})", sql_string(&keys)),
    };
    format!("select *\nfrom {from}\nwhere run = {}", sql_string(profile.snapshot.run.id()))
}

fn section_of(scope: &Scope, listing: Listing) -> Section {
    let rows = match listing {
        Listing::Pipeline => pipeline::by_function(scope),
        Listing::Counts => pipeline::counts(scope),
        Listing::Regions => hpc::regions(scope),
        Listing::Vectorization => vectors::by_function(scope),
        Listing::Loops => vectors::by_loop(scope),
        Listing::DataObjects => accesses::objects(scope),
        Listing::AccessSites => accesses::sites(scope),
        Listing::CacheLevels => accesses::levels(scope),
        Listing::ContendedLines => accesses::contended_lines(scope),
        Listing::Heap => heap::sites(scope),
        Listing::Kernels => gpu::kernels(scope),
        Listing::Transfers => gpu::transfers(scope),
        Listing::KernelLines => gpu::kernel_lines(scope),
    };
    Section { listing, rows, left_out: 0, sql: query(scope.profile, scope.filter, listing.name()) }
}

async fn within<T: Send + 'static>(
    profile: &Arc<Profile>,
    filter: &Filter,
    work: impl FnOnce(&Scope) -> T + Send + 'static,
) -> Result<T> {
    let (profile, filter) = (profile.clone(), without_event(filter));
    let selections = Scope::select(&profile, &filter).await?;
    spawn_blocking(move || Ok(work(&Scope::new(&profile, &filter, selections)?))).await?
}

/// One table, of a run of any analysis that has what it takes.
pub async fn section(profile: &Arc<Profile>, filter: &Filter, listing: Listing) -> Result<Section> {
    within(profile, filter, move |scope| section_of(scope, listing)).await
}

/// Empty for Hotspots and Threading.
pub async fn sheet(profile: &Arc<Profile>, filter: &Filter) -> Result<AnalysisReport> {
    let analysis = profile.manifest().analysis;
    if !analysis.has_sheet() {
        return Ok(AnalysisReport::default());
    }
    within(profile, filter, move |scope| {
        let sections = Listing::of(analysis).iter().map(|&listing| section_of(scope, listing));
        let mut sheet = AnalysisReport { sections: sections.collect(), ..AnalysisReport::default() };
        match analysis {
            Analysis::Snapshot => snapshot::fill(scope, &mut sheet),
            Analysis::Hpc => hpc::fill(scope, &mut sheet),
            Analysis::Uarch => pipeline::fill(scope, &mut sheet),
            Analysis::MemoryAccess => accesses::fill(scope, &mut sheet),
            Analysis::MemoryConsumption => heap::fill(scope, &mut sheet),
            Analysis::Gpu => gpu::fill(scope, &mut sheet),
            Analysis::Hotspots | Analysis::Threading => {}
        }
        sheet.bars.retain(|bar| bar.parts.iter().any(|part| part.value > 0.0));
        sheet
    })
    .await
}
