//! A virtualised, sortable table of functions or groups, whose rows open to more.

use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{file_name, printable};
use fathom_schemas::view::{Page, PathKey, SortKey};
use fathom_wasm_viewer::outline::{Outline, Row};
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Remote};
use crate::keys::plain_key;
use crate::screens::run::{NO_SAMPLES, OpenRun};
use crate::widgets::{CopyButton, ROW_HEIGHT, States, Surface, VirtualList, function_name, weight_cell};

const INDENT_PIXELS: u32 = 12;
/// Deeper rows are numbered, not indented further.
const MAX_INDENT: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Functions by self weight, which open to their callers.
    Inverted,
    /// Groups, which open to their functions.
    Groups,
    TopDown,
    Functions,
    /// The callers or callees of the selected function. Choosing one is a step of its own.
    Neighbours,
}

impl Layout {
    /// The row's self and total weights, where they mean something.
    fn weights(self, row: &Row) -> (Option<i64>, Option<i64>) {
        match self {
            Layout::Inverted if row.node.depth > 1 => (Some(row.node.total), None),
            Layout::Groups if row.node.depth == 1 => (Some(row.node.own), None),
            _ => (Some(row.node.own), Some(row.node.total)),
        }
    }

    fn is_flat(self) -> bool {
        matches!(self, Layout::Functions | Layout::Neighbours)
    }

    fn natural_order(self) -> SortKey {
        if matches!(self, Layout::TopDown | Layout::Neighbours) { SortKey::Total } else { SortKey::Own }
    }
}

/// A table's rows: those that came first, and those that were opened since.
#[derive(Clone, Copy)]
pub struct Tree {
    first: Remote<Outline>,
    outline: RwSignal<Outline>,
    /// Counts the answers, so that children never join a table that they were not asked for.
    generation: StoredValue<u32>,
    children_url: Callback<PathKey, String>,
}

impl Tree {
    pub fn new(
        url: impl Fn() -> Option<String> + Send + Sync + 'static,
        children_url: impl Fn(PathKey) -> String + Send + Sync + 'static,
    ) -> Tree {
        let first = Remote::new(url, |bytes, _| Ok(Outline::new(&api::bulk(bytes)?)));
        let tree = Tree {
            first,
            outline: RwSignal::default(),
            generation: StoredValue::new(0),
            children_url: Callback::new(children_url),
        };
        Effect::new(move || {
            tree.generation.update_value(|generation| *generation += 1);
            tree.outline.set(first.with(Outline::clone).unwrap_or_default());
        });
        tree
    }

    fn row(self, index: usize) -> Option<Row> {
        self.outline.with_untracked(|outline| outline.rows.get(index).cloned())
    }

    fn set_open(self, run: OpenRun, index: usize, is_open: bool) {
        let Some(row) = self.row(index).filter(|_| !self.first.is_loading.get_untracked()) else { return };
        if !(is_open && row.needs_children()) {
            return self.outline.update(|outline| outline.rows[index].is_open = is_open);
        }
        let (url, generation) = (untrack(|| self.children_url.run(row.path())), self.generation.get_value());
        spawn_local(async move {
            match api::get(&url).await.and_then(|bytes| api::bulk(&bytes)) {
                _ if self.generation.try_get_value() != Some(generation) => {}
                Ok(children) => self.outline.update(|outline| outline.adopt(Some(index), &children)),
                Err(failure) => run.problem.set(Some(failure.message)),
            }
        });
    }
}

/// `children` go into the bar above it.
#[component]
pub fn TreeTable(
    run: OpenRun,
    tree: Tree,
    #[prop(into)] layout: Signal<Layout>,
    #[prop(into)] title: Signal<String>,
    children: Children,
) -> impl IntoView {
    let (navigation, surface, cursor) = (run.navigation, Surface::new(), RwSignal::new(None::<usize>));
    let (order, selected) =
        (navigation.select(|view| (view.sort, view.is_sort_reversed)), navigation.select(|view| view.function.clone()));
    let visible = Memo::new(move |_| tree.outline.with(|outline| outline.visible(order.get().0, order.get().1)));
    let position_of =
        move |index: usize| visible.with_untracked(|visible| visible.iter().position(|&row| row == index));
    let reveal = move |index: usize| {
        position_of(index)
            .into_iter()
            .for_each(|at| surface.reveal(at as f64 * ROW_HEIGHT, (at + 2) as f64 * ROW_HEIGHT + 4.0))
    };
    let leads = move || layout.get_untracked() != Layout::Neighbours;

    // The cursor follows the shared selection, and a table with none selects its first function.
    Effect::new(move |_| {
        let (wanted, outline) = (selected.get(), tree.first.value.get()?);
        let is_wanted = |row: &Row| wanted.is_some() && row.label.function() == wanted;
        if !leads()
            || cursor
                .get_untracked()
                .and_then(|index| tree.row(index))
                .is_some_and(|row| is_wanted(&row) || row.label.kind.is_none())
        {
            return None;
        }
        if wanted.is_none() && layout.get_untracked() != Layout::TopDown && !tree.first.is_loading.get_untracked() {
            navigation.replace(|view| view.function = outline.rows.first().and_then(|row| row.label.function()));
        }
        let index = outline.rows.iter().position(is_wanted);
        cursor.set(index);
        request_animation_frame(move || {
            index.filter(|_| cursor.try_get_untracked().is_some()).into_iter().for_each(reveal)
        });
        Some(())
    });

    let choose = move |index: usize| {
        cursor.set(Some(index));
        tree.row(index)
            .and_then(|row| row.label.function())
            .filter(|_| leads())
            .into_iter()
            .for_each(|function| navigation.replace(|view| view.function = Some(function)));
    };
    let enter = move |index: usize| match tree.row(index).map(|row| (row.label.function(), row.is_open)) {
        Some((Some(function), _)) if leads() => navigation.show(Page::Source, Some(function)),
        Some((Some(function), _)) => navigation.push(|view| view.function = Some(function)),
        Some((None, is_open)) => tree.set_open(run, index, !is_open),
        None => {}
    };
    let on_key = move |event: KeyboardEvent| {
        let current = cursor.get_untracked().and_then(|index| Some((index, tree.row(index)?)));
        let (at, page) = (
            current.as_ref().and_then(|(index, _)| position_of(*index)),
            (surface.frame.get_untracked().height / ROW_HEIGHT) as usize,
        );
        let target = match (plain_key(&event).as_deref(), &current) {
            (Some("ArrowRight"), Some((index, row)))
                if row.node.has_children && !row.is_open && !layout.get_untracked().is_flat() =>
            {
                tree.set_open(run, *index, true);
                at
            }
            (Some("ArrowLeft"), Some((index, row))) if row.is_open => {
                tree.set_open(run, *index, false);
                at
            }
            (Some("ArrowLeft"), Some((_, row))) => row.parent.and_then(position_of),
            (Some("Enter"), Some((index, _))) => return enter(*index),
            (Some("ArrowDown" | "ArrowRight"), _) => Some(at.map_or(0, |at| at + 1)),
            (Some("ArrowUp"), _) => Some(at.unwrap_or(0).saturating_sub(1)),
            (Some("PageDown"), _) => Some(at.unwrap_or(0) + page),
            (Some("PageUp"), _) => Some(at.unwrap_or(0).saturating_sub(page)),
            (Some("Home"), _) => Some(0),
            (Some("End"), _) => Some(usize::MAX),
            _ => return,
        };
        event.prevent_default();
        if let Some(index) =
            target.and_then(|at| visible.with_untracked(|visible| visible.get(at).or(visible.last()).copied()))
        {
            choose(index);
            reveal(index);
        }
    };

    let row = move |position: usize| {
        let (index, layout) = (visible.with(|visible| visible.get(position).copied())?, layout.get());
        let (row, total, unit) =
            tree.outline.with(|outline| Some((outline.rows.get(index)?.clone(), outline.total, outline.unit)))?;
        let ((own, all), depth, is_open) = (layout.weights(&row), row.node.depth - 1, row.is_open);
        let opens = row.node.has_children && !layout.is_flat();
        let (module, file) = (
            printable(&row.label.module).into_owned(),
            printable(row.label.file.as_deref().unwrap_or_default()).into_owned(),
        );
        let view = view! {
            <div class="row functions" role="row" aria-selected=move || (cursor.get() == Some(index)).to_string() aria-expanded=opens.then(|| is_open.to_string())
                on:click=move |_| if leads() { choose(index) } else { enter(index) } on:dblclick=move |_| if leads() { enter(index) }>
                <span class="tree" role="gridcell" style:padding-left=format!("{}px", depth.min(MAX_INDENT) * INDENT_PIXELS)>
                    <span class="twisty" on:click=move |_| if opens { tree.set_open(run, index, !is_open) } on:dblclick=|event| event.stop_propagation()></span>
                    {(depth > MAX_INDENT).then(|| view! { <small>{depth}</small> })}
                    {function_name(&row.label)}
                </span>
                {weight_cell(own, total, unit)}
                {weight_cell(all, total, unit)}
                <span class="dim" role="gridcell" title=module.clone()>{module.clone()}</span>
                <span class="dim file" role="gridcell" title=file.clone()>{file_name(&file).to_owned()}</span>
            </div>
        };
        Some(view.into_any())
    };
    let event = Memo::new(move |_| run.event_title());
    let csv = move || untrack(|| as_table(&tree.outline.get(), &visible.get(), layout.get()).csv());
    let header = move || {
        header(
            run,
            layout.get().natural_order(),
            order.get(),
            [title.get(), format!("{}: Self", event.get()), format!("{}: Total", event.get())],
        )
    };
    let empty: fn(&Outline) -> _ = match leads() {
        true => |outline| outline.rows.is_empty().then_some(NO_SAMPLES),
        false => |outline| outline.rows.is_empty().then_some("None."),
    };
    view! {
        <div class="column">
            <div class="bar tools">{children()}<span class="spacer"></span><CopyButton label="Copy as CSV" text=csv /></div>
            <section class="pane" on:keydown=on_key>
                <VirtualList surface label=title.get_untracked() count=Signal::derive(move || visible.with(Vec::len)) header row />
                <States of=tree.first empty />
            </section>
        </div>
    }
}

fn header(
    run: OpenRun,
    natural: SortKey,
    (sort, is_reversed): (SortKey, bool),
    [name, own, total]: [String; 3],
) -> AnyView {
    let current = if sort == SortKey::Natural { natural } else { sort };
    let heading = move |(key, text): (SortKey, String)| {
        let is_weight = matches!(key, SortKey::Own | SortKey::Total);
        let direction = (key == current).then_some(if is_weight != is_reversed { "descending" } else { "ascending" });
        let sort = move |_| {
            run.navigation.replace(|view| (view.sort, view.is_sort_reversed) = (key, key == current && !is_reversed))
        };
        view! { <button role="columnheader" class:number=is_weight aria-sort=direction on:click=sort on:keydown=|event| event.stop_propagation()>{text}</button> }
    };
    let headings =
        [(SortKey::Name, name), (SortKey::Own, own), (SortKey::Total, total), (SortKey::Module, "Module".to_owned())]
            .map(heading);
    view! { <div class="row head functions" role="row">{headings}<span class="file" role="columnheader">"Source File"</span></div> }.into_any()
}

/// The rows on show, with exact weights.
fn as_table(outline: &Outline, visible: &[usize], layout: Layout) -> Table {
    let rows = visible.iter().filter_map(|&index| outline.rows.get(index)).map(|row| {
        let (own, total) = layout.weights(row);
        row![row.node.depth - 1, &row.label.name, own, total, &row.label.module, row.label.file.clone()]
    });
    Table::new(&["depth", "name", "self_weight", "total_weight", "module", "file"], rows)
}
