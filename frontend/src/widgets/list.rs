//! A list that puts only the rows on screen into the page.

use leptos::prelude::*;

use super::Surface;

/// As `--row` in the style sheets.
pub const ROW_HEIGHT: f64 = 22.0;
const SPARE_ROWS: usize = 4;

#[component]
pub fn VirtualList(
    surface: Surface,
    #[prop(into)] label: String,
    #[prop(into)] count: Signal<usize>,
    /// Stays at the top, and scrolls sideways with the rows.
    header: impl Fn() -> AnyView + Send + Sync + 'static,
    /// Gets the row's number. It is called again whenever a signal that it reads changes.
    row: impl Fn(usize) -> Option<AnyView> + Clone + Send + Sync + 'static,
) -> impl IntoView {
    let shown = Memo::new(move |_| {
        let frame = surface.frame.get();
        let last = (((frame.scroll + frame.height) / ROW_HEIGHT) as usize + SPARE_ROWS).min(count.get());
        ((frame.scroll / ROW_HEIGHT) as usize).saturating_sub(SPARE_ROWS).min(last)..last
    });
    let padding = move || {
        shown.with(|shown| {
            format!("padding-top:{}px;height:{}px", shown.start as f64 * ROW_HEIGHT, count.get() as f64 * ROW_HEIGHT)
        })
    };
    let live_row = move |index| {
        let row = row.clone();
        move || row(index)
    };
    view! {
        <div class="list" node_ref=surface.element tabindex="0" role="grid" aria-label=label aria-rowcount=count on:scroll=move |_| surface.measure()>
            {header}
            <div class="rows" role="rowgroup" style=padding>
                <For each=move || shown.get() key=|index| *index children=live_row />
            </div>
        </div>
    }
}
