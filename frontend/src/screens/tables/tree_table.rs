//! A virtualised, sortable table of functions or groups, whose rows open to more.
//!
//! A row's index is its place in the `TableTree`. Its position is its place on screen, from the top.

use fathom_schemas::filter::FunctionName;
use fathom_schemas::text::{file_name, printable};
use fathom_schemas::view::{Page, SortKey};
use fathom_wasm_viewer::table_tree::{Row, TableTree};
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use super::rows::{TableKind, TableRows, id_text, parse_id};
use crate::keys::plain_key;
use crate::open_run::{NO_SAMPLES, OpenRun};
use crate::widgets::{
    CopyButton, ROW_HEIGHT, RequestStatus, Scroller, SortOrder, VirtualList, function_name, grid_weight_cell,
    reveal_row,
};

const INDENT_PIXELS: u32 = 12;
/// Deeper rows are numbered, not indented further.
const MAX_INDENT: u32 = 40;

/// The state of one table, and what input does to it.
#[derive(Clone, Copy)]
struct Grid {
    run: OpenRun,
    rows: TableRows,
    kind: Signal<TableKind>,
    scroller: Scroller,
    /// The index of the row at each position.
    visible: Memo<Vec<usize>>,
    /// The index of the highlighted row.
    cursor: RwSignal<Option<usize>>,
}

impl Grid {
    /// Whether the cursor is the selected function. A table of callers or callees is about that function instead.
    fn cursor_selects(self) -> bool {
        self.kind.get_untracked() != TableKind::Neighbours
    }

    fn position_of(self, index: usize) -> Option<usize> {
        self.visible.with_untracked(|visible| visible.iter().position(|&row| row == index))
    }

    fn reveal(self, index: usize) {
        if let Some(position) = self.position_of(index) {
            reveal_row(self.scroller, position);
        }
    }

    /// Puts the cursor on the row that the link names, or else on the selected function's first. Returns that row's id.
    fn follow_selection(self, selected: Option<FunctionName>, picked: Option<u64>, tree: &TableTree) -> Option<u64> {
        let is_selected = |row: &Row| selected.is_some() && row.label.function() == selected;
        let is_picked = |row: &Row| Some(row.id) == picked && (is_selected(row) || row.label.kind.is_none());
        let index = tree.rows.iter().position(is_picked).or_else(|| tree.rows.iter().position(is_selected));
        self.cursor.set(index);
        Some(tree.rows[index?].id)
    }

    /// Keeps the cursor on the selected function. If none is selected, selects the table's first.
    fn track_selection(self) {
        let navigation = self.run.navigation;
        let selected = navigation.select(|view| view.function.clone());
        let picked = navigation.select(|view| parse_id(view.tables.row.as_ref()?));
        Effect::new(move |previous_id: Option<Option<u64>>| {
            let id = self.follow_selection(selected.get(), picked.get(), &self.rows.tree.read());
            // A refresh must not scroll the table back.
            if id != previous_id.flatten() {
                request_animation_frame(move || {
                    if let Some(index) = self.cursor.try_get_untracked().flatten() {
                        self.reveal(index);
                    }
                });
            }
            id
        });
        Effect::new(move || {
            // The rows of the previous filter may begin with the very function that this one removes.
            let initial = self.rows.initial;
            if selected.with(Option::is_none) && self.kind.get() != TableKind::TopDown && initial.is_current() {
                navigation.suggest(initial.and_then(|tree| tree.rows.first()?.label.function()));
            }
        });
    }

    fn move_cursor(self, index: usize) {
        self.cursor.set(Some(index));
        if self.cursor_selects()
            && let Some(row) = self.rows.get(index)
        {
            self.run.navigation.keep_selection();
            self.run.navigation.replace(|view| {
                view.function = row.label.function().or(view.function.take());
                view.tables.row = Some(id_text(&row));
            });
        }
    }

    /// Shows a function's source, steps to a caller or callee, or opens or closes a group.
    fn activate(self, index: usize) {
        let Some(row) = self.rows.get(index) else { return };
        match row.label.function() {
            Some(function) if self.cursor_selects() => self.run.navigation.show(Page::Source, Some(function)),
            Some(function) => self.run.navigation.push(|view| view.function = Some(function)),
            None => self.rows.set_open(index, !row.is_open),
        }
    }

    fn on_key(self, event: &KeyboardEvent) {
        let Some(key) = plain_key(event) else { return };
        let current = self.cursor.get_untracked().and_then(|index| Some((index, self.rows.get(index)?)));
        let position = current.as_ref().and_then(|(index, _)| self.position_of(*index));
        let page_rows = (self.scroller.area.get_untracked().height / ROW_HEIGHT) as usize;
        let new_position = match (key.as_str(), current) {
            ("ArrowRight", Some((index, row))) if !row.is_open && self.kind.get_untracked().can_open(&row) => {
                self.rows.set_open(index, true);
                position
            }
            ("ArrowLeft", Some((index, row))) if row.is_open => {
                self.rows.set_open(index, false);
                position
            }
            ("ArrowLeft", Some((_, row))) => row.parent.and_then(|parent| self.position_of(parent)),
            ("Enter", Some((index, _))) => return self.activate(index),
            ("ArrowDown" | "ArrowRight", _) => Some(position.map_or(0, |position| position + 1)),
            ("ArrowUp", _) => Some(position.unwrap_or(0).saturating_sub(1)),
            ("PageDown", _) => Some(position.unwrap_or(0) + page_rows),
            ("PageUp", _) => Some(position.unwrap_or(0).saturating_sub(page_rows)),
            ("Home", _) => Some(0),
            ("End", _) => Some(usize::MAX),
            _ => return,
        };
        event.prevent_default();
        let Some(new_position) = new_position else { return };
        let new_index = self.visible.with_untracked(|visible| visible.get(new_position).or(visible.last()).copied());
        if let Some(index) = new_index {
            self.move_cursor(index);
            self.reveal(index);
        }
    }

    fn row_view(self, position: usize) -> Option<AnyView> {
        let index = *self.visible.read().get(position)?;
        let kind = self.kind.get();
        let tree = self.rows.tree.read();
        let row = tree.rows.get(index)?;
        let weights = kind.weights(row);
        let depth = row.node.depth - 1;
        let is_open = row.is_open;
        let can_open = kind.can_open(row);
        let module = printable(&row.label.module).into_owned();
        let file = printable(row.label.file.as_deref().unwrap_or_default()).into_owned();

        let is_selected = move || (self.cursor.get() == Some(index)).to_string();
        let on_click = move |_| if self.cursor_selects() { self.move_cursor(index) } else { self.activate(index) };
        let on_double_click = move |_| {
            if self.cursor_selects() {
                self.activate(index);
            }
        };
        let on_right_click = move |_| {
            if self.cursor_selects() {
                self.move_cursor(index);
            }
        };
        let toggle = move |_| {
            if can_open {
                self.rows.set_open(index, !is_open);
            }
        };
        let view = view! {
            <div class="row functions" role="row" aria-selected=is_selected on:click=on_click on:dblclick=on_double_click
                on:contextmenu=on_right_click>
                <span class="tree" role="gridcell" aria-expanded=can_open.then(|| is_open.to_string())
                    style:padding-left=format!("{}px", depth.min(MAX_INDENT) * INDENT_PIXELS)>
                    <span class="twisty" on:click=toggle on:dblclick=|event| event.stop_propagation()></span>
                    {(depth > MAX_INDENT).then(|| view! { <small>{depth}</small> })}
                    {function_name(&row.label)}
                </span>
                {grid_weight_cell(weights.own, tree.total, tree.unit)}
                {grid_weight_cell(weights.total, tree.total, tree.unit)}
                <span class="dim" role="gridcell" title=module.clone()>{module.clone()}</span>
                <span class="dim file" role="gridcell" title=file.clone()>{file_name(&file).to_owned()}</span>
            </div>
        };
        Some(view.into_any())
    }

    fn header_view(self, mut order: SortOrder, title: String, event_title: &str) -> AnyView {
        if order.key == SortKey::Natural {
            order.key = self.kind.get().natural_order();
        }
        let heading = |key, text| order.heading(self.run.navigation, key, text);
        view! {
            <div class="row head functions" role="row">
                {heading(SortKey::Name, title)}
                {heading(SortKey::Own, format!("{event_title}: Self"))}
                {heading(SortKey::Total, format!("{event_title}: Total"))}
                {heading(SortKey::Module, "Module".to_owned())}
                <span class="file" role="columnheader">"Source File"</span>
            </div>
        }
        .into_any()
    }
}

/// The table with its toolbar. `children` go into the bar above it.
#[component]
pub fn TreeTable(
    run: OpenRun,
    rows: TableRows,
    #[prop(into)] kind: Signal<TableKind>,
    #[prop(into)] title: Signal<String>,
    children: Children,
) -> impl IntoView {
    let order = run.navigation.select(SortOrder::of);
    let visible = Memo::new(move |_| {
        let SortOrder { key, is_reversed } = order.get();
        rows.tree.with(|tree| tree.visible_rows(key, is_reversed))
    });
    let grid = Grid { run, rows, kind, scroller: Scroller::new(), visible, cursor: RwSignal::new(None) };

    if grid.cursor_selects() {
        grid.track_selection();
    }

    let event_title = Memo::new(move |_| run.event_title());
    let csv = move || untrack(|| kind.get().as_table(&rows.tree.read(), &visible.read()).csv());
    let empty: fn(&TableTree) -> _ = if grid.cursor_selects() {
        |tree| tree.rows.is_empty().then_some(NO_SAMPLES)
    } else {
        |tree| tree.rows.is_empty().then_some("None.")
    };
    view! {
        <div class="column">
            <div class="bar tools">{children()}<span class="spacer"></span><CopyButton label="Copy as CSV" text=csv /></div>
            <section class="pane" on:keydown=move |event| grid.on_key(&event)>
                <VirtualList scroller=grid.scroller label=title.get_untracked()
                    count=Signal::derive(move || visible.with(Vec::len))
                    header=move || grid.header_view(order.get(), title.get(), &event_title.get())
                    row=move |position| grid.row_view(position) />
                <RequestStatus of=rows.initial empty />
            </section>
        </div>
    }
}
