//! The report of a run's own analysis: its metrics, bars, tables and findings. Hotspots and Threading have none.

use std::sync::Arc;

use fathom_schemas::analysis_report::{AnalysisReport, Section};
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::table::Value;
use tokio::task::spawn_blocking;

use super::reporting::{Scope, without_event};
use super::select::select;
use super::{gpu, hpc, io, memory_access, memory_consumption, pipeline, processes, snapshot, whole_run};
use crate::Result;
use crate::model::Profile;

pub(crate) use super::reporting::METRICS_TABLE;

/// Selects each of the run's stored events under the filter, and then does `work` on a blocking thread.
async fn in_scope<T: Send + 'static>(
    profile: &Arc<Profile>,
    filter: &Filter,
    work: impl FnOnce(&Scope) -> T + Send + 'static,
) -> Result<T> {
    let filter = without_event(filter);
    let mut selections = Vec::new();
    for (index, event) in profile.manifest().sampling.events.iter().enumerate() {
        // Only CPU time can be filtered by busy CPUs.
        let busy_cpus = if index == 0 { filter.samples.busy_cpus.clone() } else { Vec::new() };
        let samples = SampleFilter { event: Some(event.name.clone()), busy_cpus, ..filter.samples.clone() };
        selections.push(select(profile, &Filter { samples, ..filter.clone() }).await?);
    }
    let profile = profile.clone();
    spawn_blocking(move || Ok(work(&Scope::new(&profile, &filter, selections)?))).await?
}

/// One table of any report, for any run that has recorded what it takes.
pub async fn section(profile: &Arc<Profile>, filter: &Filter, listing: Listing) -> Result<Section> {
    let section_of = match listing {
        Listing::Pipeline => pipeline::functions_section,
        Listing::Counts => pipeline::counts_section,
        Listing::Commands => processes::commands_section,
        Listing::Chain => processes::chain_section,
        Listing::Regions => hpc::regions_section,
        Listing::Vectorization => hpc::functions_section,
        Listing::Loops => hpc::loops_section,
        Listing::DataObjects => memory_access::objects_section,
        Listing::AccessSites => memory_access::sites_section,
        Listing::CacheLevels => memory_access::levels_section,
        Listing::ContendedLines => memory_access::contended_lines_section,
        Listing::Heap => memory_consumption::sites_section,
        Listing::Kernels => gpu::kernels_section,
        Listing::Transfers => gpu::transfers_section,
        Listing::KernelLines => gpu::kernel_lines_section,
        Listing::IoLines => io::lines_section,
        Listing::IoFiles => io::files_section,
        Listing::IoKinds => io::kinds_section,
        Listing::IoLatency => io::latency_section,
    };
    in_scope(profile, filter, section_of).await
}

pub async fn report(profile: &Arc<Profile>, filter: &Filter) -> Result<AnalysisReport> {
    let report_of = match profile.manifest().analysis {
        Analysis::Snapshot => snapshot::report,
        Analysis::Hpc => hpc::report,
        Analysis::Uarch => pipeline::report,
        Analysis::MemoryAccess => memory_access::report,
        Analysis::MemoryConsumption => memory_consumption::report,
        Analysis::Gpu => gpu::report,
        Analysis::Io => io::report,
        Analysis::Hotspots | Analysis::Threading => return Ok(AnalysisReport::default()),
    };
    let with_run_findings =
        move |scope: &Scope| AnalysisReport { run_findings: whole_run::findings(scope.primary()), ..report_of(scope) };
    let mut report = in_scope(profile, filter, with_run_findings).await?;
    report.bars.retain(|bar| bar.parts.iter().any(|part| part.value > 0.0));
    Ok(report)
}

/// The tables of a run's processes, which every analysis has.
pub async fn commands(profile: &Arc<Profile>, filter: &Filter) -> Result<AnalysisReport> {
    let report_of = |scope: &Scope| AnalysisReport {
        run_findings: whole_run::findings(scope.primary()),
        sections: vec![processes::commands_section(scope), processes::chain_section(scope)],
        ..AnalysisReport::default()
    };
    in_scope(profile, filter, report_of).await
}

/// Keeps each table's first rows, and those that would be first if it were sorted by any of its numbers.
pub fn keep_top_rows(report: &mut AnalysisReport, max_rows: usize) {
    for section in &mut report.sections {
        let Ok(rows) = &mut section.rows else { continue };
        let mut is_kept: Vec<bool> = (0..rows.len()).map(|index| index < max_rows).collect();
        for (field, _) in section.listing.fields().iter().enumerate().filter(|(_, field)| field.unit.is_some()) {
            let number = |index: &usize| rows[*index].cells.get(field).and_then(Value::number).unwrap_or(0.0);
            let mut heaviest_first: Vec<usize> = (0..rows.len()).collect();
            heaviest_first.sort_by(|a, b| number(b).total_cmp(&number(a)));
            for index in heaviest_first.into_iter().take(max_rows) {
                is_kept[index] = true;
            }
        }
        section.left_out += is_kept.iter().filter(|is_kept| !**is_kept).count();
        let mut is_kept = is_kept.into_iter();
        rows.retain(|_| is_kept.next().unwrap_or(false));
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::manifest::{Event, FORMAT_VERSION, Manifest, Sampling};
    use fathom_store::Results;
    use fathom_store::journal::Segment;

    use super::*;
    use crate::model::Detail;
    use crate::model::testing::{block_on, commit_of};

    fn profile_of(results: &Results, analysis: Analysis) -> Arc<Profile> {
        let sampling =
            Sampling { events: vec![Event::cpu_time()], stacks: true, interval_ns: 1, ..Sampling::default() };
        let manifest = Manifest { format_version: FORMAT_VERSION, analysis, sampling, ..Manifest::default() };
        let (run, _lock) = results.create(&manifest).unwrap();
        Segment::create(&run, 0).unwrap().append(&commit_of("main;work 1")).unwrap();
        Arc::new(Profile::open(&run, Detail::Samples).unwrap())
    }

    /// The command line and SQL offer the tables that `Listing::of` names, and the browser shows those of the report.
    #[test]
    fn a_report_has_the_sections_that_are_listed_for_its_analysis() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let filter = Filter::default();
        for &analysis in Analysis::ALL {
            let profile = profile_of(&results, analysis);
            let sections = block_on(report(&profile, &filter)).unwrap().sections;
            let listings = Vec::from_iter(sections.iter().map(|section| section.listing));
            assert_eq!(listings, Listing::of(analysis), "{analysis:?}");
            for listing in listings {
                assert_eq!(block_on(section(&profile, &filter, listing)).unwrap().listing, listing);
            }
        }
    }
}
