//! Completes the manifest from what the sketch has come to hold, and finalizes the run.

use fathom_schemas::events::{CPU_TIME, NANOSECONDS};
use fathom_schemas::manifest::{Analysis, Diagnostic, Manifest, Sight, Status};
use fathom_schemas::stored::Sample;
use fathom_schemas::units::counted;

use super::Sketch;
use crate::pmu::core_kinds_of_import;
use crate::{Error, Result, finalize};

impl Sketch {
    fn note_skipped(&mut self) {
        let kinds = self
            .skipped
            .iter()
            .map(|(what, number, place)| format!("{} {what} (first at {place})", counted(*number as i64, "record")));
        let message = format!("Skipped in the import: {}.", kinds.collect::<Vec<_>>().join("; "));
        let skipped = self.skipped.iter().map(|(_, number, _)| number).sum();
        if skipped > 0 {
            self.log.warn(&message);
            self.manifest.tally.note(
                Diagnostic::warning("records_skipped", message, "Look at those places in the file.").times(skipped),
            );
        }
    }

    /// Events without samples are dropped, and the default one comes first.
    pub fn publish(mut self) -> Result<()> {
        let mut order: Vec<usize> =
            (0..self.measures.len()).filter(|&index| self.measures[index].samples > 0).collect();
        order.sort_by_key(|&index| self.measures[index].rank);
        if order.is_empty() && self.waits > 0 {
            order.push(self.event(CPU_TIME, NANOSECONDS, 0)?.into());
        }
        self.note_skipped();
        let Some(first) = order.first().map(|&index| &self.measures[index]) else {
            let skipped =
                self.manifest.tally.diagnostics.last().map_or("", |found| found.message.trim_end_matches('.'));
            return Err(Error::refused(
                [format!("it is {}, but has no samples", self.import.format), skipped.to_owned()]
                    .join(". ")
                    .trim_end_matches(". "),
                "Record it again, for longer",
            ));
        };
        let Manifest { sampling, tally, analysis, recorded, .. } = &mut self.manifest;
        // The timeline takes this for the most time that a sample stands for.
        sampling.interval_ns = match first.event.is_time() {
            true => first.largest,
            false if sampling.interval_ns > 0 => sampling.interval_ns,
            false => tally.elapsed_ns / first.samples.max(1) as i64,
        };
        sampling.events = order.iter().map(|&index| self.measures[index].event.clone()).collect();
        sampling.reason = format!("The file is {}.", self.import.format);
        sampling.waits = (self.waits > 0).then_some(Sight::Switches);
        let names: Vec<&str> = sampling.events.iter().map(|event| event.name.as_str()).collect();
        sampling.cores = core_kinds_of_import(&self.processor, &names);
        // Cycles alone say no more than a clock does.
        let has_ratios = !sampling.cores.is_empty()
            && names.iter().any(|name| name.contains("instructions") || name.contains("topdown"));
        *analysis = match () {
            () if self.waits > 0 => Analysis::Threading,
            () if self.accesses > 0 => Analysis::MemoryAccess,
            () if has_ratios => Analysis::Uarch,
            () => Analysis::Hotspots,
        };
        *recorded = analysis
            .recorded_tables()
            .filter(|table| !["tasks", "counters", "marks", "allocations", "counts"].contains(table))
            .map(str::to_owned)
            .collect();
        self.log.info(format_args!(
            "Fathom {} imported {} as {}",
            self.manifest.fathom_version, self.manifest.command, self.import.format
        ));
        (self.commit.processes, self.commit.threads) =
            (std::mem::take(&mut self.processes), std::mem::take(&mut self.threads));
        self.flush()?;
        let Sketch { run, manifest, import, mut namer, .. } = self;
        let renumber = |sample: Sample| Sample {
            event: order.iter().position(|&index| index == usize::from(sample.event)).unwrap_or(0) as u8,
            ..sample
        };
        finalize::publish_with(
            &run,
            Manifest { import: Some(import), ..manifest },
            Status::Complete,
            &mut namer,
            renumber,
        )
    }
}
