//! What the tooltip says of a box.

use fathom_schemas::compare::Difference;
use fathom_schemas::text::{clip, printable, shorten_function};
use fathom_schemas::units::{duration, percent, share, weight};
use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::flame::{BoxPosition, ComparedWeights, Flame, FlameBox, Trunk};

use crate::widgets::Tip;

const NAME_CHARS: usize = 1100;
const TIME_PRECISION_NS: i64 = 100_000;
const TRUNK_FRAMES: usize = 16;
const TRUNK_FRAME_CHARS: usize = 60;

/// The frames of a trunk, outermost first, without the middle of a long one.
fn trunk_lines(flame: &Flame, trunk: &Trunk) -> Vec<String> {
    let name = |frame: &FlameBox| Some(shorten_function(&printable(&flame.label(frame)?.name), TRUNK_FRAME_CHARS));
    let mut lines = Vec::from_iter(trunk.frames.iter().filter_map(name));
    if lines.len() > TRUNK_FRAMES {
        lines.splice(TRUNK_FRAMES / 2..lines.len() - TRUNK_FRAMES / 2, ["…".to_owned()]);
    }
    lines
}

pub fn box_tip(flame: &Flame, position: BoxPosition) -> Option<Tip> {
    let flame_box = flame.get(position)?;
    let label = flame.label(flame_box);
    let unit = flame.header.unit;
    let with_share = |value| format!("{} ({})", weight(value, unit), percent(share(value, flame.header.total)));
    let mut tip =
        Tip::new(label.map_or("All samples".into(), |label| clip(&printable(&label.name), NAME_CHARS).into_owned()));
    if let Some(trunk) = flame.trunk(flame_box) {
        tip = Tip::new(format!("{} common callers. Click to show them.", trunk.frames.len()));
        tip.stack = trunk_lines(flame, trunk);
    }
    if let Some(&ComparedWeights { base, new }) = flame.compared.get(&flame_box.path.hash) {
        tip.add("Base", weight(base, unit));
        tip.add("New", weight(new, unit));
        tip.add("Change", Difference { base: base as f64, new: new as f64, ..Difference::default() }.change_text());
    } else if let Some(section) = flame.thread_of(position) {
        tip.add("From", time_label(flame_box.start, TIME_PRECISION_NS));
        tip.add("For", duration(flame_box.total));
        tip.add("Thread", printable(&section.thread.title));
    } else {
        tip.add("Total", with_share(flame_box.total));
        if flame_box.own > 0 {
            tip.add("Self", with_share(flame_box.own));
        }
    }
    if let Some(label) = label {
        tip.add("Module", printable(&label.module));
        if let Some(file) = &label.file {
            tip.add("File", printable(file));
        }
    }
    Some(tip)
}
