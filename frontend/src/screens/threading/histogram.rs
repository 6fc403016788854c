//! The elapsed time at each number of busy CPUs. A bar filters every view to its moments.

use fathom_calls::CompactSort;
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::waits::{Band, Concurrency};
use leptos::ev::MouseEvent;
use leptos::prelude::*;

use crate::access;
use crate::keys::has_modifier;
use crate::navigation::Navigation;

/// At most this many bars get a number under them.
const MAX_LABELS: usize = 16;

/// Keeps only this number of busy CPUs, or with `adds` takes it into or out of those that are kept.
/// Choosing the only kept one again keeps all.
fn toggle(kept: &mut Vec<u32>, busy_cpus: u32, adds: bool) {
    if !adds {
        *kept = if *kept == [busy_cpus] { Vec::new() } else { vec![busy_cpus] };
        return;
    }
    if kept.contains(&busy_cpus) {
        kept.retain(|&other| other != busy_cpus);
    } else {
        kept.push(busy_cpus);
    }
    kept.compact_sort_by(Ord::cmp);
}

pub fn histogram(concurrency: &Concurrency, navigation: Navigation) -> impl IntoView + use<> {
    let bars = &concurrency.histogram;
    let tallest_ns = bars.iter().copied().max().unwrap_or(0);
    let total_ns = bars.iter().sum();
    let label_every = bars.len().div_ceil(MAX_LABELS);
    let has_room_for_times = bars.len() <= MAX_LABELS / 2;
    let kept = navigation.select(|view| view.filter.samples.busy_cpus.clone());
    let bar = |(busy_cpus, &ns): (u32, &i64)| {
        let band = Band::of(busy_cpus, concurrency.usable_cpus);
        let title = format!("{busy_cpus} busy, {}: {} ({})", band.label(), seconds(ns), percent(share(ns, total_ns)));
        let is_kept = move || kept.read().contains(&busy_cpus).to_string();
        let choose = move |event: MouseEvent| {
            navigation.push(|view| toggle(&mut view.filter.samples.busy_cpus, busy_cpus, has_modifier(&event)));
        };
        view! {
            <button data-band=band.name() title=title.clone() aria-pressed=is_kept
                disabled=!access::has_server() on:click=choose>
                <b class="unseen">{title.clone()}</b>
                <small aria-hidden="true">{(has_room_for_times && ns > 0).then(|| seconds(ns))}</small>
                <i style:height=format!("{:.1}px", 64.0 * share(ns, tallest_ns))></i>
                <span aria-hidden="true">{(busy_cpus as usize).is_multiple_of(label_every).then_some(busy_cpus)}</span>
            </button>
        }
    };
    let band = |band: &Band| view! { <li data-band=band.name()><i></i>{band.label()}</li> };
    view! {
        <div class="histogram" role="group" aria-label="Busy CPUs">{(0..).zip(bars).map(bar).collect_view()}</div>
        <ul class="legend bands"><li class="spacer">"Busy CPUs"</li>{Band::ALL.iter().map(band).collect_view()}</ul>
    }
}
