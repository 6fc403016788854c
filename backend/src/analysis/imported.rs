//! What the trust panel can say of another tool's profile.

use fathom_schemas::manifest::Import;
use fathom_schemas::stored::StackState;
use fathom_schemas::units::{count, percent, share};

use super::Trust;
use crate::profile::Selection;

pub(super) fn trust(whole: &Selection, import: &Import, trust: &mut Trust) {
    let (cut, tally) = (whole.samples.weight_by_state[StackState::Cut as usize], &whole.profile.manifest().tally);
    let fix = "Record with `--call-graph dwarf`, or `dwarf,65528` for deep stacks. Import it where its binaries are, or with `--search-dir FOLDER`.";
    let message = format!(
        "{} of the weight has stacks that could not be unwound. They are under [cut stack].",
        percent(share(cut, whole.total()))
    );
    let fix = trust.shortfall(whole, cut, "cut_stacks", message, fix);
    trust.item(
        "Whole stacks",
        if cut == 0 { "as the file has them".to_owned() } else { percent(share(whole.total() - cut, whole.total())) },
        fix,
    );
    trust.names(whole);
    let lost = if import.has_addresses { count(tally.lost_samples as i64) } else { "not in this format".to_owned() };
    trust.item(
        "Lost samples",
        lost,
        (tally.lost_samples > 0).then(|| "Record with a lower `-F` or a larger `-m`.".to_owned()),
    );
    if !import.has_times {
        trust.item("Times", "not in the file, so there is no timeline".to_owned(), None);
    }
    if whole.by_stack().iter().any(|(_, weight)| *weight < 0) {
        trust.item("Negative weights", "in the tables, but not in flame graphs".to_owned(), None);
    }
    if whole.profile.manifest().sampling.waits.is_some() {
        trust.item(
            "Waits",
            "from the file's context switches, with stacks only where it sampled those".to_owned(),
            None,
        );
    }
}
