//! A list that puts only the rows on screen into the page.

use leptos::prelude::*;

use super::scroller::Scroller;

/// A row's height in pixels. It must equal `--row` in the style sheets.
pub const ROW_HEIGHT: f64 = 22.0;
/// Rows that are kept in the page above and below the visible ones.
const SPARE_ROWS: usize = 4;

/// Scrolls a list so that this row is visible. The header covers a row's height, and a little more.
pub fn reveal_row(scroller: Scroller, row: usize) {
    scroller.reveal(row as f64 * ROW_HEIGHT, (row + 2) as f64 * ROW_HEIGHT + 4.0);
}

#[component]
pub fn VirtualList(
    scroller: Scroller,
    #[prop(into)] label: String,
    #[prop(into)] count: Signal<usize>,
    /// Stays at the top, and scrolls sideways with the rows.
    header: impl Fn() -> AnyView + Send + Sync + 'static,
    /// Gets the row's number. It is called again whenever a signal that it reads changes.
    row: impl Fn(usize) -> Option<AnyView> + Clone + Send + Sync + 'static,
) -> impl IntoView {
    let shown = Memo::new(move |_| {
        let area = scroller.area.get();
        let end = (((area.scroll + area.height) / ROW_HEIGHT) as usize + SPARE_ROWS).min(count.get());
        let start = ((area.scroll / ROW_HEIGHT) as usize).saturating_sub(SPARE_ROWS).min(end);
        start..end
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
        <div class="list" node_ref=scroller.element tabindex="0" role="grid" aria-label=label aria-rowcount=count
            on:scroll=move |_| scroller.measure()>
            {header}
            <div class="rows" role="rowgroup" style=padding>
                <For each=move || shown.get() key=|index| *index children=live_row />
            </div>
        </div>
    }
}
