//! The data quality of another tool's profile.

use fathom_schemas::manifest::Import;
use fathom_schemas::stored::StackState;
use fathom_schemas::units::{count, percent, share};

use super::symbol_quality::add_symbols;
use crate::analyses::quality::{DataQuality, Shortfall};
use crate::model::Selection;

fn add_stacks(unfiltered: &Selection, quality: &mut DataQuality) {
    let total = unfiltered.total();
    let cut = unfiltered.samples.weight_in_state(StackState::Cut);
    let message = format!(
        "{} of the weight has stacks that could not be unwound. They are under [cut stack].",
        percent(share(cut, total))
    );
    let fix = "Record with `--call-graph dwarf`, or `dwarf,65528` for deep stacks. Import it where its binaries are, or with `--search-dir FOLDER`.";
    let fix = quality.add_shortfall(unfiltered, Shortfall { weight: cut, code: "cut_stacks", message, fix });
    let value = if cut == 0 { "as the file has them".to_owned() } else { percent(share(total - cut, total)) };
    quality.add_item("Whole stacks", value, fix);
}

pub fn add_import(unfiltered: &Selection, import: &Import, quality: &mut DataQuality) {
    let manifest = unfiltered.profile.manifest();
    add_stacks(unfiltered, quality);
    add_symbols(unfiltered, quality);
    let lost = manifest.tally.lost_samples;
    let value = if import.has_addresses { count(lost as i64) } else { "not in this format".to_owned() };
    quality.add_item("Lost samples", value, (lost > 0).then_some("Record with a lower `-F` or a larger `-m`."));
    if !import.has_times {
        quality.add_item("Times", "not in the file, so there is no timeline", None);
    }
    if unfiltered.by_stack().iter().any(|(_, weight)| *weight < 0) {
        quality.add_item("Negative weights", "in the tables, but not in flame graphs", None);
    }
    if manifest.sampling.waits.is_some() {
        quality.add_item("Waits", "from the file's context switches, with stacks only where it sampled those", None);
    }
}
