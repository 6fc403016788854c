//! The only owner of the URL. It keeps the address, the browser's history and the `ViewState` in step.

use std::time::Duration;

use fathom_schemas::filter::{FunctionName, Transform, TransformKind};
use fathom_schemas::view::{Page, Query, SortKey, SqlDisplay, TableState, ViewState};
use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsValue;

use crate::access;
use crate::browser::Debounce;
use crate::focus::catch_lost_focus;

/// After `replace` has written the address, further changes wait this long. Browsers limit how often that may be done.
const REPLACE_DELAY: Duration = Duration::from_millis(120);
/// A link has a limit, so it keeps only the last this many of the rows that were opened, and of those that were closed.
const MAX_TOGGLED_ROWS: usize = 400;

#[derive(Clone, Copy)]
pub struct Navigation {
    view: RwSignal<ViewState>,
    /// Why the link that was opened could not be read.
    pub problem: RwSignal<Option<String>>,
    /// The delayed write of the address after a `replace`.
    pending: Debounce,
    /// Counts the moves from one entry of the browser's history to another.
    steps: StoredValue<u32>,
    /// The function that a view has selected by itself, for want of the user's choice.
    suggested: StoredValue<Option<FunctionName>>,
}

pub fn navigation() -> Navigation {
    use_context().unwrap_or_else(Navigation::provide)
}

pub fn href(view: &ViewState) -> String {
    format!("?{}", access::with_token(view.query()))
}

/// The link to a view that the server gave as a query.
pub fn href_of_query(query: &str) -> String {
    href(&Query::parse(query).view().unwrap_or_default())
}

impl Navigation {
    pub fn provide() -> Navigation {
        let navigation = Navigation {
            view: RwSignal::default(),
            problem: RwSignal::default(),
            pending: Debounce::new(),
            steps: StoredValue::new(0),
            suggested: StoredValue::new(None),
        };
        navigation.read_address();
        window_event_listener(ev::popstate, move |_| navigation.read_address());
        provide_context(navigation);
        navigation
    }

    fn read_address(self) {
        self.pending.cancel();
        let view = Query::parse(&window().location().search().unwrap_or_default()).view();
        self.problem.set(view.as_ref().err().cloned());
        let mut view = view.unwrap_or_default();
        access::confine(&mut view);
        self.step_to(view);
    }

    fn step_to(self, view: ViewState) {
        catch_lost_focus();
        if self.view.with_untracked(|old| old.run != view.run) {
            self.suggested.set_value(None);
        }
        self.steps.update_value(|steps| *steps += 1);
        self.view.set(view);
    }

    /// A number that stays the same for as long as the browser is on the same entry of its history.
    pub fn step(self) -> u32 {
        self.steps.get_value()
    }

    /// A part of the view, which notifies only when that part changes.
    pub fn select<T: PartialEq + Send + Sync + 'static>(
        self,
        part: impl Fn(&ViewState) -> T + Send + Sync + 'static,
    ) -> Memo<T> {
        Memo::new(move |_| self.view.with(&part))
    }

    pub fn with<T>(self, read: impl FnOnce(&ViewState) -> T) -> T {
        self.view.with(read)
    }

    /// Makes the calling effect run again at every change of the view.
    pub fn track(self) {
        self.view.track();
    }

    /// The view, without following its changes.
    pub fn current(self) -> ViewState {
        self.view.get_untracked()
    }

    /// The link to this view after `change`.
    pub fn link(self, change: impl FnOnce(&mut ViewState)) -> String {
        let mut view = self.view.get();
        change(&mut view);
        href(&view)
    }

    /// The view after `change`, unless that is the same.
    fn changed(self, change: impl FnOnce(&mut ViewState)) -> Option<ViewState> {
        let mut view = self.current();
        change(&mut view);
        access::confine(&mut view);
        let old = self.view.read_untracked();
        // Under another filter a suggested function may be gone, so the view suggests one anew.
        let is_suggested = view.function == old.function && view.function == self.suggested.get_value();
        if is_suggested && view.page == old.page && view.filter != old.filter {
            view.function = None;
        }
        if view.function != old.function && view.tables.line == old.tables.line {
            view.tables.line = None;
        }
        (*old != view).then_some(view)
    }

    fn write_address(self) {
        if let Ok(history) = window().history() {
            let _ = history.replace_state_with_url(&JsValue::NULL, "", Some(&href(&self.current())));
        }
    }

    /// Changes the view and adds an entry to the browser's history, so that Back undoes it.
    pub fn push(self, change: impl FnOnce(&mut ViewState)) {
        let Some(view) = self.changed(change) else { return };
        if self.pending.cancel() {
            self.write_address();
        }
        if let Ok(history) = window().history() {
            let _ = history.push_state_with_url(&JsValue::NULL, "", Some(&href(&view)));
        }
        self.problem.set(None);
        self.step_to(view);
    }

    /// As `push`, to a view that keeps nothing of this one.
    pub fn open(self, new_view: ViewState) {
        self.push(|view| *view = new_view);
    }

    /// Changes the view without an entry in the browser's history, as for typing or turning the wheel.
    pub fn replace(self, change: impl FnOnce(&mut ViewState)) {
        if let Some(view) = self.changed(change) {
            self.view.set(view);
            // A single change is in the address at once, so that a reload keeps it.
            let is_written = !self.pending.is_waiting();
            if is_written {
                self.write_address();
            }
            self.pending.after(REPLACE_DELAY, move || {
                if !is_written {
                    self.write_address();
                }
            });
        }
    }

    /// Selects a function that the user has not chosen. It stays selected only until the filter changes.
    pub fn suggest(self, function: Option<FunctionName>) {
        self.suggested.set_value(function.clone());
        self.replace(|view| view.function = function);
    }

    /// Makes the selected function the user's own choice.
    pub fn keep_selection(self) {
        self.suggested.set_value(None);
    }

    /// Whether the user has opened the row or table of this id.
    pub fn is_opened(self, id: &'static str) -> Memo<bool> {
        self.select(move |view| view.tables.opened.iter().any(|opened| opened == id))
    }

    /// Opens or closes a row or a table. The link has only those that are not as they start.
    pub fn set_open(self, id: &str, is_open: bool, starts_open: bool) {
        self.replace(|view| {
            let TableState { opened, closed, .. } = &mut view.tables;
            opened.retain(|other| other != id);
            closed.retain(|other| other != id);
            let toggled = if is_open { opened } else { closed };
            if is_open != starts_open {
                toggled.push(id.to_owned());
            }
            if toggled.len() > MAX_TOGGLED_ROWS {
                toggled.remove(0);
            }
        });
    }

    /// Makes a table show more than its first rows.
    pub fn expand(self, id: &str) {
        catch_lost_focus();
        self.set_open(id, true, false);
    }

    /// Follows one of the app's own links without loading the page again. Returns whether it was one.
    pub fn follow(self, href: &str) -> bool {
        let Some(query) = href.strip_prefix('?') else { return false };
        let Ok(view) = Query::parse(query).view() else { return false };
        self.open(view);
        true
    }

    /// Goes to another view of the run, and selects `function` if one is given.
    pub fn show(self, page: Page, function: Option<FunctionName>) {
        if !access::has_page(page) {
            return;
        }
        self.push(|view| {
            switch_page(view, page);
            if function.is_some() {
                view.function = function;
            }
        });
    }

    /// Applies a transform to the selected function.
    pub fn transform(self, kind: TransformKind) {
        self.keep_selection();
        self.push(|view| add_transform(view, kind));
    }
}

/// Adds a transform of the selected function to the filter.
pub fn add_transform(view: &mut ViewState, kind: TransformKind) {
    let Some(function) = view.function.clone() else { return };
    if !matches!(kind, TransformKind::Focus | TransformKind::CollapseRecursion) {
        view.function = None;
    }
    let transform = Transform { kind, function };
    if view.filter.shape.transforms.last() != Some(&transform) {
        view.filter.shape.transforms.push(transform);
    }
    view.zoom = None;
}

/// Goes to another view of the same run. Each table has its own order and its own open rows.
pub fn switch_page(view: &mut ViewState, page: Page) {
    if view.page != page {
        view.page = page;
        view.sort = SortKey::Natural;
        view.is_sort_reversed = false;
        view.tables = TableState::default();
        view.shows_base_source = false;
    }
}

/// Goes to the SQL page, with the answer to `sql` as a table.
pub fn switch_to_sql(view: &mut ViewState, sql: String) {
    switch_page(view, Page::Sql);
    view.sql = sql;
    view.sql_display = SqlDisplay::Table;
}
