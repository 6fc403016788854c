//! The step from each run of a history to the next: its size, and the link that compares the two.

use fathom_calls::CompactSort;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::History;
use fathom_schemas::units::Unit;
use fathom_schemas::view::{Page, ViewState};

use crate::navigation::href;

/// The index of each point whose total differs from the one before it, the largest difference first.
pub fn largest_steps(history: &History) -> Vec<usize> {
    let size = |index: usize| history.step(index).map_or(0, |(before, after)| after.abs_diff(before));
    let mut steps: Vec<_> = (1..history.points.len()).filter(|&index| size(index) > 0).collect();
    steps.compact_sort_by_key(|&index| std::cmp::Reverse(size(index)));
    steps
}

/// The link that compares a point with the one before it. The first has only its own summary.
pub fn comparison_link(history: &History, index: usize, function: Option<&FunctionName>) -> String {
    let mut view = ViewState::of_run(&history.points[index].run.uuid, Page::Summary);
    view.function = function.cloned();
    if index > 0 {
        view.page = Page::Compare;
        view.baseline.run = Some(history.points[index - 1].run.uuid.clone());
    }
    href(&view)
}

/// A point's change from the one before, such as `+0.120s (+8%)`. None if it has no such step.
pub fn change_text(history: &History, index: usize, unit: Unit) -> Option<String> {
    let (before, after) = history.step(index)?;
    let sign = if after < before { '−' } else { '+' };
    let step = after.saturating_sub(before).saturating_abs();
    let mut text = format!("{sign}{}", history.scale.text(step, unit));
    if before > 0 {
        text += &format!(" ({sign}{:.0}%)", 100.0 * step as f64 / before as f64);
    }
    Some(text)
}
