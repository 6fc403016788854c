//! A comparison's rows: both values, the change with its interval, and the verdict.

use fathom_calls::CompactSort;
use fathom_schemas::compare::{Comparison, Difference, Subject};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, SortKey};
use leptos::ev::{self, KeyboardEvent, MouseEvent};
use leptos::prelude::*;

use crate::access;
use crate::api::Remote;
use crate::keys::{is_unfocused, plain_key};
use crate::navigation::{Navigation, switch_page};
use crate::open_run::{NO_SAMPLES, OpenRun};
use crate::widgets::{
    CopyButton, Menu, MenuItem, RequestStatus, Scroller, SortOrder, VirtualList, function_name, reveal_row,
};

/// The indexes of the rows in this order. `Own` stands for the base's value here, and `Total` for the new one.
fn sorted_indexes(rows: &[Difference], order: SortOrder) -> Vec<usize> {
    let mut indexes: Vec<usize> = (0..rows.len()).collect();
    indexes.compact_sort_by(|&a, &b| match order.key {
        SortKey::Natural => a.cmp(&b),
        SortKey::Own => rows[b].base.total_cmp(&rows[a].base),
        SortKey::Total => rows[b].new.total_cmp(&rows[a].new),
        SortKey::Name => rows[a].label.name.cmp(&rows[b].label.name),
        SortKey::Module => (&rows[a].label.module, &rows[a].detail).cmp(&(&rows[b].label.module, &rows[b].detail)),
    });
    if order.is_reversed {
        indexes.reverse();
    }
    indexes
}

fn header_view(navigation: Navigation, subject: Subject, order: SortOrder) -> AnyView {
    let heading = |key, text: &str| order.heading(navigation, key, text.to_owned());
    let name = if subject == Subject::Line { "Function" } else { subject.label() };
    let location = match subject {
        Subject::Line => "Line",
        Subject::Module | Subject::Lock => "",
        Subject::Function | Subject::Total => "Module",
    };
    view! {
        <div class="row head differences" role="row">
            {heading(SortKey::Name, name)}
            {heading(SortKey::Own, "Base")}
            {heading(SortKey::Total, "New")}
            {heading(SortKey::Natural, "Change")}
            <span class="number" role="columnheader">"Interval"</span>
            <span role="columnheader">"Verdict"</span>
            {heading(SortKey::Module, location)}
        </div>
    }
    .into_any()
}

/// The state of the table, and what input does to it. A row's position is its place on screen, from the top.
#[derive(Clone, Copy)]
struct Grid {
    navigation: Navigation,
    comparison: Remote<Comparison>,
    scroller: Scroller,
    /// The index of the row at each position.
    sorted: Memo<Vec<usize>>,
    /// The value whose bar fills its cell.
    largest: Memo<f64>,
    /// The position of the highlighted row.
    cursor: RwSignal<Option<usize>>,
}

impl Grid {
    fn read_row<T>(self, position: usize, read: impl FnOnce(&Difference) -> Option<T>) -> Option<T> {
        let index = *self.sorted.read_untracked().get(position)?;
        read(self.comparison.value.get_untracked()?.rows.get(index)?)
    }

    /// The function of the row at a position. None for a module or a lock.
    fn function_at(self, position: usize) -> Option<FunctionName> {
        self.read_row(position, |row| row.label.function())
    }

    /// Moves the cursor to the selected function's first row, unless it is on one of its rows or on no function's.
    fn follow_selection(self, selected: Option<FunctionName>) {
        let row_count = self.sorted.with(Vec::len);
        let can_stay = |position: usize| {
            let function = self.function_at(position);
            function.is_none() || function == selected
        };
        let position = match self.cursor.get_untracked() {
            Some(position) if can_stay(position) => Some(position),
            _ if selected.is_none() => None,
            _ => (0..row_count).find(|&position| self.function_at(position) == selected),
        };
        self.cursor.set(position);
    }

    fn move_cursor(self, position: usize) {
        self.cursor.set(Some(position));
        reveal_row(self.scroller, position);
        if let Some(function) = self.function_at(position) {
            self.navigation.replace(|view| view.function = Some(function));
        }
    }

    /// Opens a row's function, at the row's line if it is one.
    fn open_source(self, position: usize, wants_base: bool) {
        let Some(function) = self.function_at(position) else { return };
        let Some((base, new, [base_line, new_line])) =
            self.read_row(position, |row| Some((row.base, row.new, row.lines)))
        else {
            return;
        };
        // A line may be on only one side of a function that both sides have.
        let is_of_base = if wants_base { base != 0.0 } else { new == 0.0 };
        self.navigation.push(|view| {
            switch_page(view, Page::Source);
            view.function = Some(function);
            view.shows_base_source = is_of_base;
            view.tables.line = if is_of_base { base_line } else { new_line };
        });
    }

    /// Opens the source of the row under the cursor, on one side.
    fn source_button(self, is_base: bool) -> impl IntoView {
        let has_source = move |position| {
            self.sorted.track();
            let has_samples = |row: &Difference| (if is_base { row.base } else { row.new }) != 0.0;
            self.read_row(position, |row| row.label.function().filter(|_| has_samples(row))).is_some()
        };
        let position = move || self.cursor.get().filter(|&position| has_source(position));
        let open = move |_| {
            if let Some(position) = untrack(position) {
                self.open_source(position, is_base);
            }
        };
        view! {
            <button disabled=move || position().is_none() on:click=open hidden=!access::has_page(Page::Source)>
                {if is_base { "Base's source" } else { "New source" }}
            </button>
        }
    }

    fn on_key(self, event: &KeyboardEvent) {
        let cursor = self.cursor.get_untracked();
        let last = self.sorted.with_untracked(Vec::len).saturating_sub(1);
        match plain_key(event).as_deref() {
            Some("ArrowDown") => self.move_cursor(cursor.map_or(0, |position| (position + 1).min(last))),
            Some("ArrowUp") => self.move_cursor(cursor.unwrap_or(0).saturating_sub(1)),
            Some("Home") => self.move_cursor(0),
            Some("End") => self.move_cursor(last),
            Some("Enter") => self.open_source(cursor.unwrap_or(0), event.shift_key()),
            _ => return,
        }
        event.prevent_default();
    }

    fn row_view(self, position: usize) -> Option<AnyView> {
        let comparison = self.comparison.value.get()?;
        let index = *self.sorted.read().get(position)?;
        let row = comparison.rows.get(index)?;
        let amount = |value: f64, is_base: bool| {
            let width = format!("width:{:.1}%", 100.0 * value.max(0.0) / self.largest.get());
            let open = move |event: MouseEvent| {
                event.stop_propagation();
                self.open_source(position, is_base);
            };
            view! { <span class="weight" role="gridcell" on:dblclick=open><i style=width></i><b>{comparison.amount(value)}</b></span> }
        };
        let location = printable(if row.detail.is_empty() { &row.label.module } else { &row.detail }).into_owned();
        let [base_line, new_line] = row.lines.map(|line| line.map(|line| line.to_string()));
        let is_selected = move || (self.cursor.get() == Some(position)).to_string();
        let view = view! {
            <div class="row differences" role="row" aria-selected=is_selected data-verdict=row.verdict.name()
                data-missing-in=(row.new == 0.0).then_some("new").or((row.base == 0.0).then_some("base"))
                data-base-line=base_line data-new-line=new_line
                on:click=move |_| self.move_cursor(position) on:dblclick=move |_| self.open_source(position, false)>
                <span class="tree" role="gridcell">{function_name(&row.label)}</span>
                {amount(row.base, true)}
                {amount(row.new, false)}
                <span class="number change" role="gridcell" title=row.change_text()>{row.change_text()}</span>
                <span class="number dim" role="gridcell" title=row.interval_text()>{row.interval_text()}</span>
                <span class="change" role="gridcell">{row.verdict.label()}</span>
                <span class="dim" role="gridcell" title=location.clone()>{location.clone()}</span>
            </div>
        };
        Some(view.into_any())
    }

    fn csv(self, subject: Subject) -> String {
        let Some(comparison) = self.comparison.value.get_untracked() else { return String::new() };
        let sorted = self.sorted.get_untracked();
        comparison.table(subject, sorted.into_iter().filter_map(|index| comparison.rows.get(index))).csv()
    }
}

fn largest_value(comparison: &Comparison) -> f64 {
    comparison.rows.iter().map(|row| row.base.max(row.new)).fold(1.0, f64::max)
}

#[component]
pub fn DifferenceTable(run: OpenRun, comparison: Remote<Comparison>) -> impl IntoView {
    let navigation = run.navigation;
    let subject = navigation.select(|view| view.baseline.subject);
    let order = navigation.select(SortOrder::of);
    let sorted = move |_: Option<&Vec<usize>>| {
        comparison.with(|comparison| sorted_indexes(&comparison.rows, order.get())).unwrap_or_default()
    };
    let grid = Grid {
        navigation,
        comparison,
        scroller: Scroller::new(),
        sorted: Memo::new(sorted),
        largest: Memo::new(move |_| comparison.with(largest_value).unwrap_or(1.0)),
        cursor: RwSignal::new(None),
    };
    Effect::new(move || grid.follow_selection(navigation.with(|view| view.function.clone())));
    // While nothing has the focus, as right after the page loads, the table takes the keys.
    let listener = window_event_listener(ev::keydown, move |event| {
        if is_unfocused(&event) {
            grid.on_key(&event);
        }
    });
    on_cleanup(move || listener.remove());

    let items = Memo::new(move |_| {
        let offered = Subject::ALL.iter().filter(|&&subject| subject != Subject::Lock || run.has_threading());
        offered.map(|subject| MenuItem::new(subject.name(), subject.label())).collect::<Vec<_>>()
    });
    view! {
        <div class="bar tools">
            <span class="hint">"A row for each"</span>
            <Menu label="Rows" items value=Signal::derive(move || subject.get().name().to_owned())
                choose=move |name| navigation.push(|view| view.baseline.subject = name.parse().unwrap_or_default()) />
            <span class="spacer"></span>
            {grid.source_button(true)}
            {grid.source_button(false)}
            <CopyButton label="Copy as CSV" text=move || grid.csv(subject.get_untracked()) />
        </div>
        <section class="pane" class:lines=move || subject.get() == Subject::Line on:keydown=move |event| grid.on_key(&event)>
            <VirtualList scroller=grid.scroller label="Differences"
                count=Signal::derive(move || grid.sorted.with(Vec::len))
                header=move || header_view(navigation, subject.get(), order.get())
                row=move |position| grid.row_view(position) />
            <RequestStatus of=comparison empty=|comparison| comparison.rows.is_empty().then_some(NO_SAMPLES) />
        </section>
    }
}
