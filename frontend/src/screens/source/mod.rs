//! Source and assembly side by side, with the cost of each line and instruction.

mod listing;

use fathom_schemas::text::printable;
use fathom_schemas::view::ViewState;
use fathom_wasm_viewer::highlight::{Line, Token};
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::keys::plain_key;
use crate::navigation::Navigation;
use crate::open_run::OpenRun;
use crate::widgets::{ROW_HEIGHT, RequestStatus, Scroller, VirtualList, function_name, grid_weight_cell, reveal_row};
use listing::{CodeRow, Listing, Side};

fn coloured(line: &Line) -> impl IntoView + use<> {
    let piece = |(token, text): &(Token, String)| {
        let class = match token {
            Token::Plain => "",
            Token::Keyword => "keyword",
            Token::Number => "literal",
            Token::String => "string",
            Token::Comment => "comment",
        };
        view! { <span class=class>{printable(&text.replace('\t', "    ")).into_owned()}</span> }
    };
    line.iter().map(piece).collect_view()
}

/// The two columns, which show the same source line.
#[derive(Clone, Copy)]
struct Columns {
    navigation: Navigation,
    listing: Remote<Listing>,
    source: Scroller,
    assembly: Scroller,
    selected_line: RwSignal<Option<u32>>,
    /// The row that was picked last. A line may have many instructions, and an instruction no line.
    cursor: RwSignal<Option<(Side, usize)>>,
}

impl Columns {
    fn scroller(self, side: Side) -> Scroller {
        match side {
            Side::Source => self.source,
            Side::Assembly => self.assembly,
        }
    }

    /// Scrolls the first of the heaviest matching rows to the middle, and returns its line.
    fn centre_heaviest(self, side: Side, matches: &dyn Fn(&CodeRow) -> bool) -> Option<u32> {
        let listing = self.listing.value.try_get_untracked()??;
        let matching = listing.column(side).rows.iter().enumerate().filter(|(_, row)| matches(row));
        // A line's cost is often all in what it calls, and an instruction's in itself.
        let weight = |row: &CodeRow| if side == Side::Source { (row.total, row.own) } else { (row.own, row.total) };
        let (index, row) = matching.min_by_key(|(_, row)| std::cmp::Reverse(weight(row)))?;
        let scroller = self.scroller(side);
        scroller.scroll_to((index + 1) as f64 * ROW_HEIGHT - scroller.area.get_untracked().height / 2.0);
        row.line
    }

    /// Shows the line that the link names, or else the hottest. An animation frame may call it.
    fn show_picked_or_hottest(self) {
        let picked = self.navigation.current().tables.line;
        let line = self.centre_heaviest(Side::Source, &|row| picked.is_none() || row.line == picked);
        self.centre_heaviest(Side::Assembly, &|row| line.is_none() || row.line == line);
        self.selected_line.try_set(line);
        self.cursor.try_set(None);
    }

    fn show_hottest(self) {
        self.navigation.replace(|view| view.tables.line = None);
        self.show_picked_or_hottest();
    }

    /// Selects a row's line, and brings that into view on the other side.
    fn pick(self, side: Side, index: usize, line: Option<u32>) {
        self.cursor.set(Some((side, index)));
        self.selected_line.set(line);
        self.navigation.keep_selection();
        self.navigation.replace(|view| view.tables.line = line);
        if line.is_some() {
            let other = if side == Side::Source { Side::Assembly } else { Side::Source };
            self.centre_heaviest(other, &|row| row.line == line);
        }
    }

    fn on_key(self, side: Side, event: &KeyboardEvent) {
        let Some(listing) = self.listing.value.get_untracked() else { return };
        let rows = &listing.column(side).rows;
        let line = self.selected_line.get_untracked();
        let current = match self.cursor.get_untracked() {
            Some((cursor_side, index)) if cursor_side == side => Some(index),
            _ => rows.iter().position(|row| line.is_some() && row.line == line),
        };
        let at = current.unwrap_or(0).min(rows.len());
        let next = current.map_or(0, |index| index + 1);
        let page_rows = (self.scroller(side).area.get_untracked().height / ROW_HEIGHT) as usize;
        let has_samples = |index: &usize| rows[*index].total != 0;
        let index = match plain_key(event).as_deref() {
            Some("ArrowDown") => next,
            Some("ArrowUp") => at.saturating_sub(1),
            Some("PageDown") => at + page_rows,
            Some("PageUp") => at.saturating_sub(page_rows),
            Some("Home") => 0,
            Some("End") => rows.len(),
            Some("n") => (next..rows.len()).find(has_samples).unwrap_or(at),
            Some("p") => (0..at).rfind(has_samples).unwrap_or(at),
            _ => return,
        };
        event.prevent_default();
        let index = index.min(rows.len().saturating_sub(1));
        if let Some(row) = rows.get(index) {
            self.pick(side, index, row.line);
            reveal_row(self.scroller(side), index);
        }
    }

    fn row_view(self, side: Side, index: usize) -> Option<AnyView> {
        let listing = self.listing.value.get()?;
        let row = listing.column(side).rows.get(index)?;
        let line = row.line;
        let has_cursor = move || self.cursor.get() == Some((side, index));
        let is_selected = move || (has_cursor() || (line.is_some() && self.selected_line.get() == line)).to_string();
        let view = view! {
            <div class="row code" role="row" aria-selected=is_selected class:cursor=has_cursor
                on:click=move |_| self.pick(side, index, line)>
                {grid_weight_cell(Some(row.own), listing.total, listing.unit)}
                {grid_weight_cell(Some(row.total), listing.total, listing.unit)}
                <span class="dim number" role="gridcell">{row.location.clone()}</span>
                <code role="gridcell">{coloured(&row.text)}</code>
            </div>
        };
        Some(view.into_any())
    }

    fn column_view(self, side: Side, location_heading: &'static str, title: &'static str) -> impl IntoView {
        let listing = self.listing;
        let header = move || {
            view! {
                <div class="row head code" role="row">
                    <span class="number" role="columnheader">"Self"</span>
                    <span class="number" role="columnheader">"Total"</span>
                    <span class="number" role="columnheader">{location_heading}</span>
                    <span role="columnheader">{title}</span>
                </div>
            }
            .into_any()
        };
        let count = Signal::derive(move || listing.with(|listing| listing.column(side).rows.len()).unwrap_or(0));
        let note = move || listing.and_then(|listing| listing.column(side).note);
        // A Python function has no machine code.
        let is_hidden = move || side == Side::Assembly && listing.is_some_and(|listing| listing.function.is_python());
        view! {
            <div class="column" style:display=move || if is_hidden() { "none" } else { "" }>
                {move || note().map(|note| view! { <p class="note">{note}</p> })}
                <section class="pane" on:keydown=move |event| self.on_key(side, &event)>
                    <VirtualList scroller=self.scroller(side) label=title count header
                        row=move |index| self.row_view(side, index) />
                </section>
            </div>
        }
    }
}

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
    let columns = Columns {
        navigation,
        listing,
        source: Scroller::new(),
        assembly: Scroller::new(),
        selected_line: RwSignal::new(None),
        cursor: RwSignal::new(None),
    };

    // The server chooses the side that has the function. The link follows, so that Share and SQL know of the base.
    let is_of_base = Memo::new(move |_| listing.with(|listing| listing.base.is_some()));
    Effect::new(move || {
        if let Some(is_of_base) = is_of_base.get() {
            navigation.replace(|view| view.shows_base_source = is_of_base);
        }
    });
    // With no function selected, the server shows the hottest, which then becomes the selected one.
    let shown_function = Memo::new(move |_| listing.and_then(|listing| listing.function.function()));
    let has_selection = navigation.select(|view| view.function.is_some());
    Effect::new(move || {
        if !has_selection.get() && listing.is_current() {
            navigation.suggest(shown_function.get());
        }
    });
    Effect::new(move || {
        if shown_function.with(Option::is_some) {
            request_animation_frame(move || columns.show_picked_or_hottest());
        }
    });

    let base_badge = move || {
        let title = listing.and_then(|listing| listing.base.clone())?;
        Some(view! { <span class="badge">{format!("In the base: {}", printable(&title))}</span> })
    };
    view! {
        <div class="bar tools">
            {base_badge}
            {move || listing.with(heading)}
            <span class="spacer"></span>
            <button on:click=move |_| columns.show_hottest()>"Go to the hottest line"</button>
        </div>
        <div class="split source">
            {columns.column_view(Side::Source, "Line", "Source")}
            {columns.column_view(Side::Assembly, "Address", "Assembly")}
            <RequestStatus of=listing />
        </div>
    }
}
