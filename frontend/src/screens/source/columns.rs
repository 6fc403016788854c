//! The two columns of rows, and what the pointer and the keys do in them.

use std::sync::Arc;

use fathom_schemas::text::printable;
use fathom_wasm_viewer::highlight::{Line, Token};
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use super::listing::{CodeRow, Listing, Side};
use crate::api::Remote;
use crate::keys::plain_key;
use crate::navigation::Navigation;
use crate::widgets::{ROW_HEIGHT, Scroller, VirtualList, grid_weight_cell, reveal_row};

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
pub struct Columns {
    navigation: Navigation,
    listing: Remote<Listing>,
    source: Scroller,
    assembly: Scroller,
    selected_line: RwSignal<Option<u32>>,
    /// The row that was picked last. A line may have many instructions, and an instruction no line.
    cursor: RwSignal<Option<(Side, usize)>>,
}

impl Columns {
    pub fn new(navigation: Navigation, listing: Remote<Listing>) -> Columns {
        Columns {
            navigation,
            listing,
            source: Scroller::new(),
            assembly: Scroller::new(),
            selected_line: RwSignal::new(None),
            cursor: RwSignal::new(None),
        }
    }

    pub fn selected_line(self) -> Option<u32> {
        self.selected_line.get_untracked()
    }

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
    pub fn show_picked_or_hottest(self) {
        let picked = self.navigation.current().tables.line;
        let line = self.centre_heaviest(Side::Source, &|row| picked.is_some() && row.line == picked);
        let line = line.or_else(|| self.centre_heaviest(Side::Source, &|_| true));
        self.centre_heaviest(Side::Assembly, &|row| line.is_none() || row.line == line);
        self.selected_line.try_set(line);
        self.cursor.try_set(None);
    }

    pub fn show_hottest(self) {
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

    /// Picks the instruction that a jump leads to.
    fn follow(self, target: Option<usize>) {
        let Some((target, listing)) = target.zip(self.listing.value.get_untracked()) else { return };
        if let Some(row) = listing.column(Side::Assembly).rows.get(target) {
            self.pick(Side::Assembly, target, row.line);
            reveal_row(self.assembly, target);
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
            Some("Enter") => rows.get(at).and_then(|row| row.jumps_to).unwrap_or(at),
            _ => return,
        };
        event.prevent_default();
        let index = index.min(rows.len().saturating_sub(1));
        if let Some(row) = rows.get(index) {
            self.pick(side, index, row.line);
            reveal_row(self.scroller(side), index);
        }
    }

    /// An instruction's slice of the arrows. Those of the picked instruction stand out.
    fn arrows(self, listing: Arc<Listing>, index: usize) -> impl IntoView {
        let width = listing.jumps.width();
        let paths = Memo::new(move |_| {
            let picked = self.cursor.get().filter(|(side, _)| *side == Side::Assembly).map(|(_, row)| row);
            listing.jumps.paths(index, picked, ROW_HEIGHT)
        });
        view! {
            <svg class="jumps" width=width height=ROW_HEIGHT aria-hidden="true">
                <path d=move || paths.get().plain />
                <path class="picked" d=move || paths.get().picked />
            </svg>
        }
    }

    fn row_view(self, side: Side, index: usize) -> Option<AnyView> {
        let listing = self.listing.value.get()?;
        let row = listing.column(side).rows.get(index)?;
        let &CodeRow { line, jumps_to, .. } = row;
        let is_assembly = side == Side::Assembly;
        let has_cursor = move || self.cursor.get() == Some((side, index));
        let is_selected = move || (has_cursor() || (line.is_some() && self.selected_line.get() == line)).to_string();
        let view = view! {
            <div class="row code" role="row" aria-selected=is_selected class:cursor=has_cursor
                on:click=move |_| self.pick(side, index, line) on:dblclick=move |_| self.follow(jumps_to)>
                {grid_weight_cell(Some(row.own), listing.total, listing.unit)}
                {grid_weight_cell(Some(row.total), listing.total, listing.unit)}
                {is_assembly.then(|| view! { <span class="dim number line" role="gridcell">{line}</span> })}
                <span class="dim number" role="gridcell">{row.location.clone()}</span>
                <code role="gridcell">
                    {is_assembly.then(|| self.arrows(listing.clone(), index))}
                    <span>{coloured(&row.text)}</span>
                </code>
            </div>
        };
        Some(view.into_any())
    }

    pub fn column_view(self, side: Side) -> impl IntoView {
        let listing = self.listing;
        let is_assembly = side == Side::Assembly;
        let title = if is_assembly { "Assembly" } else { "Source" };
        let header = move || {
            view! {
                <div class="row head code" role="row">
                    <span class="number" role="columnheader">"Self"</span>
                    <span class="number" role="columnheader">"Total"</span>
                    <span class="number" role="columnheader">"Line"</span>
                    {is_assembly.then(|| view! { <span class="number" role="columnheader">"Address"</span> })}
                    <span role="columnheader">{title}</span>
                </div>
            }
            .into_any()
        };
        let address_digits = move || {
            let last = |listing: &Listing| Some(listing.column(side).rows.last()?.location.len());
            listing.and_then(last).unwrap_or(0).to_string()
        };
        let count = Signal::derive(move || listing.with(|listing| listing.column(side).rows.len()).unwrap_or(0));
        let note = move || listing.and_then(|listing| listing.column(side).note.clone());
        // A Python function has no machine code.
        let is_hidden = move || is_assembly && listing.is_some_and(|listing| listing.function.is_python());
        view! {
            <div class="column" class:assembly=is_assembly style=("--digits", address_digits) style:display=move || if is_hidden() { "none" } else { "" }>
                {move || note().map(|note| view! { <p class="note">{printable(&note).into_owned()}</p> })}
                <section class="pane" on:keydown=move |event| self.on_key(side, &event)>
                    <VirtualList scroller=self.scroller(side) label=title count header
                        row=move |index| self.row_view(side, index) />
                </section>
            </div>
        }
    }
}
