//! The elapsed time at each number of busy CPUs. A bar filters every view to its moments.

use fathom_calls::CompactSort;
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::waits::{Band, Concurrency};
use leptos::ev::MouseEvent;
use leptos::prelude::*;

use crate::navigation::Navigation;

/// At most this many bars get a number under them.
const MAX_LABELS: usize = 16;

/// Keeps only this bar, or with `adds` takes it into or out of those that are kept.
fn toggle(chosen: &mut Vec<u32>, bar: u32, adds: bool) {
    let was_kept = if adds { chosen.contains(&bar) } else { *chosen == [bar] };
    chosen.retain(|&kept| adds && kept != bar);
    chosen.extend((!was_kept).then_some(bar));
    chosen.compact_sort_by(Ord::cmp);
}

pub fn histogram(figures: &Concurrency, navigation: Navigation) -> impl IntoView + use<> {
    let (tallest, all) = (figures.histogram.iter().copied().max().unwrap_or(0), figures.histogram.iter().sum());
    let (chosen, label_every) =
        (navigation.select(|view| view.filter.samples.busy_cpus.clone()), figures.histogram.len().div_ceil(MAX_LABELS));
    let bar = |(busy, &ns): (u32, &i64)| {
        let band = Band::of(busy, figures.usable_cpus);
        let title = format!("{busy} busy, {}: {} ({})", band.label(), seconds(ns), percent(share(ns, all)));
        let choose = move |event: MouseEvent| {
            navigation.push(|view| {
                toggle(
                    &mut view.filter.samples.busy_cpus,
                    busy,
                    event.ctrl_key() || event.meta_key() || event.shift_key(),
                )
            });
        };
        view! {
            <button data-band=band.name() aria-label=title.clone() title=title aria-pressed=move || chosen.with(|chosen| chosen.contains(&busy)).to_string() on:click=choose>
                <small>{(label_every == 1 && figures.histogram.len() <= MAX_LABELS / 2 && ns > 0).then(|| seconds(ns))}</small>
                <i style:height=format!("{:.1}px", 64.0 * share(ns, tallest))></i>
                <span>{(busy as usize).is_multiple_of(label_every).then_some(busy)}</span>
            </button>
        }
    };
    let band = |band: &Band| view! { <li data-band=band.name()><i></i>{band.label()}</li> };
    view! {
        <div class="histogram" role="group" aria-label="Busy CPUs">{(0..).zip(&figures.histogram).map(bar).collect_view()}</div>
        <ul class="legend bands"><li class="spacer">"Busy CPUs"</li>{Band::ALL.iter().map(band).collect_view()}</ul>
    }
}
