//! Gives a wait that was too short to be looked at the site of a similar one that was.
//!
//! A look lands in a wait with a chance that grows with its length. Among waits of about one length it is the same
//! for all, so a site is borrowed only from those, and totals by site stay unbiased.

use fathom_schemas::stored::Wait;
use fathom_schemas::threading::{Evidence, WaitKind};

use super::sites::Place;

const CLASSES: usize = 33;

/// Lengths within a factor of four share a class.
fn class(wait: &Wait) -> usize {
    ((wait.duration_ns / i64::from(wait.count.max(1))).max(1).ilog2() / 2) as usize
}

/// `waits` are those of one thread, in order.
pub fn borrow_sites(waits: &mut [Wait], places: &[Place]) -> Vec<Evidence> {
    let mut seen = vec![Vec::new(); CLASSES];
    for wait in waits.iter() {
        let place = &places[wait.site as usize];
        seen[class(wait)]
            .extend((!place.is_unseen && place.kind != WaitKind::Preempted).then_some((wait.start_ns, wait.site)));
    }
    let settle = |wait: &mut Wait| {
        if !places[wait.site as usize].is_unseen {
            return Evidence::Seen;
        }
        let own = class(wait);
        let Some(similar) =
            [own, own + 1, own.saturating_sub(1)].map(|class| &seen[class]).into_iter().find(|found| !found.is_empty())
        else {
            return Evidence::Unseen;
        };
        let after = similar.partition_point(|(start_ns, _)| *start_ns < wait.start_ns);
        let around = &similar[after.saturating_sub(1)..similar.len().min(after + 1)];
        wait.site = around
            .iter()
            .min_by_key(|(start_ns, _)| start_ns.abs_diff(wait.start_ns))
            .map_or(wait.site, |found| found.1);
        Evidence::Estimated
    };
    waits.iter_mut().map(settle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_comes_from_the_nearest_wait_of_about_the_same_length() {
        let place = |is_unseen| Place { stack: 0, is_unseen, kind: WaitKind::Mutex, object: 0, caller: (0, 0) };
        let wait = |(start_ns, duration_ns, site)| Wait { start_ns, duration_ns, site, count: 1, ..Wait::default() };
        let mut waits =
            [(0, 100, 1), (1000, 90_000, 2), (92_000, 110, 0), (900_000, 100, 3), (990_000, 2, 0)].map(wait);
        let evidence = borrow_sites(&mut waits, &[true, false, false, false].map(place));
        assert_eq!(waits.map(|wait| wait.site), [1, 2, 1, 3, 0]);
        assert_eq!(evidence[1..], [Evidence::Seen, Evidence::Estimated, Evidence::Seen, Evidence::Unseen]);
    }
}
