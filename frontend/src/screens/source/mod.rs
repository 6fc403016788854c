//! Source and assembly side by side, with the cost of each line and instruction.

mod columns;
mod listing;
mod sides;

use fathom_schemas::text::printable;
use fathom_schemas::view::ViewState;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::{RequestStatus, function_name};
use columns::Columns;
use listing::{Listing, Side};
use sides::SideChooser;

fn heading(Listing { function, .. }: &Listing) -> impl IntoView + use<> {
    let origin = printable(function.file.as_deref().unwrap_or(&function.module)).into_owned();
    view! { {function_name(function)}<span class="hint">{origin}</span> }
}

#[component]
pub fn SourceView(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let query = move |view: &ViewState| {
        let query = run.filtered().with_baseline(&view.baseline).with("function", &view.function);
        query.with("base-source", view.shows_base_source.then_some(true))
    };
    let listing = Remote::new(
        move || Some(api::url("source", navigation.with(query))),
        |bytes, _| api::json(bytes).map(Listing::new),
    );
    let columns = Columns::new(navigation, listing);

    // With no function selected, the server shows the hottest, which then becomes the selected one.
    let shown_function = Memo::new(move |_| listing.and_then(|listing| listing.function.function()));
    let has_selection = navigation.select(|view| view.function.is_some());
    Effect::new(move || {
        if !has_selection.get() && listing.is_current() {
            navigation.suggest(shown_function.get());
        }
    });
    // A live run's refresh must not move the listing, but another function, side or event does.
    let event = navigation.select(|view| view.filter.samples.event.clone());
    let subject = Memo::new(move |previous: Option<&Option<_>>| {
        if !listing.is_current() {
            return previous.cloned().flatten();
        }
        listing.with(|listing| (listing.function.function(), listing.base.is_some(), event.get()))
    });
    Effect::new(move || {
        if subject.with(Option::is_some) {
            request_animation_frame(move || columns.show_picked_or_hottest());
        }
    });

    view! {
        <div class="bar tools">
            {move || listing.with(heading)}
            <span class="spacer"></span>
            <SideChooser navigation listing columns />
            <button on:click=move |_| columns.show_hottest()>"Go to the hottest line"</button>
        </div>
        <div class="split source">
            {columns.column_view(Side::Source)}
            {columns.column_view(Side::Assembly)}
            <RequestStatus of=listing />
        </div>
    }
}
