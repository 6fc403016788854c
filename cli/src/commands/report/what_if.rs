//! `fathom report RUN what-if`: the predicted elapsed time after some changes, or single changes by their gain.

use anyhow::Result;
use clap::Args;
use fathom_backend::analyses::what_if::what_if;
use fathom_backend::model::Selection;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{printable, shorten};
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::what_if::{Changes, Prediction, Speedup, WhatIf};

use crate::output::{OutputFlags, columns, print_rows_left_out};
use crate::runtime::block_on;
use crate::selection::check_function;

const NAME_CHARS: usize = 60;

#[derive(Debug, Args)]
pub struct ChangeFlags {
    /// For `what-if`: a function that runs FACTOR times as fast, with all that it calls. Repeatable
    #[arg(long, value_name = "FUNCTION=FACTOR")]
    faster: Vec<Speedup>,
    /// For `what-if`: a lock that nobody has to wait for, as `locks` names it. Repeatable
    #[arg(long, value_name = "LOCK")]
    without_lock: Vec<String>,
}

impl ChangeFlags {
    pub fn changes(&self) -> Changes {
        Changes { faster: self.faster.clone(), removed_locks: self.without_lock.clone() }
    }
}

fn note_lines<'a>(notes: impl Iterator<Item = &'a String>) -> String {
    notes.map(|note| format!("Note: {}\n", printable(note))).collect()
}

fn prediction_text(answer: &WhatIf, prediction: &Prediction) -> String {
    let predicted_ns = prediction.predicted_ns;
    let mut text = format!("Elapsed Time: {}\n", seconds(answer.elapsed_ns));
    text += &format!("Predicted Time: {} ({})\n", seconds(predicted_ns), answer.difference_text(predicted_ns));
    if let Some(cpu_ns) = prediction.cpu_ns {
        text += &format!("Changed CPU Time: {} ({} of all)\n", seconds(cpu_ns), percent(share(cpu_ns, answer.cpu_ns)));
    }
    text + &note_lines(prediction.notes.iter().chain(&answer.notes))
}

fn ranking_text(answer: &WhatIf) -> String {
    let has_ranges = answer.predictions.iter().any(|prediction| prediction.min_ns < prediction.max_ns);
    let cells = |prediction: &Prediction| {
        let lock = prediction.lock.as_ref().map(|lock| format!("without the lock {}", lock.title()));
        let (name, module) = prediction.function.clone().map(|label| (label.name, label.module)).unzip();
        vec![
            answer.gain_text(prediction.predicted_ns),
            seconds(prediction.predicted_ns),
            prediction.cpu_ns.map_or_else(|| "-".to_owned(), |ns| percent(share(ns, answer.cpu_ns))),
            shorten(&name.or(lock).unwrap_or_default(), NAME_CHARS),
            module.unwrap_or_default(),
            answer.gain_range_text(prediction).unwrap_or_default(),
        ]
    };
    let headings = [">Gain", ">Predicted", ">CPU Share", "Twice as Fast", "Module", "Gain May Be"];
    let shown = headings.len() - usize::from(!has_ranges);
    let rows = answer.predictions.iter().map(|prediction| cells(prediction)[..shown].to_vec());
    let mut text = format!("Elapsed Time: {}\n\n{}", seconds(answer.elapsed_ns), columns(&headings[..shown], rows));
    if has_ranges {
        text += "Where the gain has a range, --faster FUNCTION=2 says what it depends on.\n";
    }
    text + &note_lines(answer.notes.iter())
}

pub fn print(whole: &Selection, changes: &Changes, output: OutputFlags, limit: usize) -> Result<()> {
    if whole.profile.manifest().sampling.has_wakers() {
        for speedup in &changes.faster {
            check_function(&whole.profile, &FunctionName { module: String::new(), name: speedup.function.clone() })?;
        }
    }
    let mut answer = block_on(async { Ok(what_if(&whole.profile, changes).await?) })?;
    let left_out = answer.predictions.len().saturating_sub(limit);
    answer.predictions.truncate(limit);
    let names = [
        "function",
        "module",
        "lock",
        "cpu_ns",
        "cpu_share",
        "elapsed_ns",
        "predicted_ns",
        "gain",
        "min_ns",
        "max_ns",
        "notes",
    ];
    let exact_rows = answer.predictions.iter().map(|prediction| {
        let function = prediction.function.as_ref();
        row![
            function.map(|label| &label.name),
            function.map(|label| &label.module),
            prediction.lock.as_ref().map(ToString::to_string),
            prediction.cpu_ns,
            prediction.cpu_ns.map(|ns| share(ns, answer.cpu_ns)),
            answer.elapsed_ns,
            prediction.predicted_ns,
            answer.gain(prediction.predicted_ns),
            prediction.min_ns,
            prediction.max_ns,
            answer.notes_text(prediction)
        ]
    });
    output.print(&Table::new(&names, exact_rows), || match &answer.predictions[..] {
        [prediction] if !changes.is_empty() => prediction_text(&answer, prediction),
        _ => ranking_text(&answer),
    })?;
    print_rows_left_out(left_out);
    Ok(())
}
