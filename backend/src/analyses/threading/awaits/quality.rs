//! How well goroutines and asyncio tasks were sampled.

use fathom_schemas::manifest::{AwaitReads, Diagnostic};
use fathom_schemas::units::{count, duration, percent, share};

use crate::analyses::quality::DataQuality;

const NOTABLE_SHARE: f64 = 0.05;
/// Any runtime is caught between two states this often, as it starts and ends.
const FEW_FAILED_READS: i64 = 20;
const ROUNDED_TO_NS: i64 = 1_000_000;

pub fn add_data_quality(reads: &AwaitReads, quality: &mut DataQuality) {
    let [rounds, listed, picked, failed] = [reads.rounds, reads.listed, reads.picked, reads.failed].map(|n| n as i64);
    if rounds <= 0 {
        return;
    }
    let mut value = format!("sampled every {}", duration(reads.covered_ns / rounds / ROUNDED_TO_NS * ROUNDED_TO_NS));
    if picked < listed {
        value += &format!(", {} of {} tasks at a time", count(picked / rounds), count(listed / rounds));
    }
    value +=
        &format!("; {} of {} reads were whole", percent(share(picked.saturating_sub(failed), picked)), count(picked));
    let is_notable = failed >= FEW_FAILED_READS && share(failed, picked) >= NOTABLE_SHARE;
    let fix =
        "Take Await Time as a lower bound. asyncio's tasks must be those of its C module, which nest_asyncio replaces.";
    if is_notable {
        let message = format!(
            "{} reads of goroutines or asyncio tasks ({}) failed, as they kept changing or made no sense.",
            count(failed),
            percent(share(failed, picked))
        );
        quality.diagnostics.push(Diagnostic::warning("awaits_unread", message, fix).times(reads.failed));
    }
    quality.add_item("Awaits", value, is_notable.then_some(fix));
}
