//! The only owner of the URL. It keeps the address, the browser's history and the `ViewState` in step.

use std::time::Duration;

use fathom_schemas::filter::{FunctionName, Transform, TransformKind};
use fathom_schemas::view::{Page, Query, SortKey, SqlDisplay, ViewState};
use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsValue;

use crate::access;
use crate::browser::Debounce;

/// How long `replace` waits before it writes the address. Browsers limit how often that may be done.
const REPLACE_DELAY: Duration = Duration::from_millis(120);

#[derive(Clone, Copy)]
pub struct Navigation {
    view: RwSignal<ViewState>,
    /// Why the link that was opened could not be read.
    pub problem: RwSignal<Option<String>>,
    /// The delayed write of the address after a `replace`.
    pending: Debounce,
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
        let navigation =
            Navigation { view: RwSignal::default(), problem: RwSignal::default(), pending: Debounce::new() };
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
        self.view.set(view);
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
        self.view.with_untracked(|old| *old != view).then_some(view)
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
        self.view.set(view);
    }

    /// As `push`, to a view that keeps nothing of this one.
    pub fn open(self, new_view: ViewState) {
        self.push(|view| *view = new_view);
    }

    /// Changes the view without an entry in the browser's history, as for typing or turning the wheel.
    pub fn replace(self, change: impl FnOnce(&mut ViewState)) {
        if let Some(view) = self.changed(change) {
            self.view.set(view);
            self.pending.after(REPLACE_DELAY, move || self.write_address());
        }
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
        self.push(|view| {
            let Some(function) = view.function.clone() else { return };
            if !matches!(kind, TransformKind::Focus | TransformKind::CollapseRecursion) {
                view.function = None;
            }
            let transform = Transform { kind, function };
            if view.filter.shape.transforms.last() != Some(&transform) {
                view.filter.shape.transforms.push(transform);
            }
            view.zoom = None;
        });
    }
}

/// Goes to another view of the same run. Each table has its own order.
pub fn switch_page(view: &mut ViewState, page: Page) {
    if view.page != page {
        view.page = page;
        view.sort = SortKey::Natural;
        view.is_sort_reversed = false;
        view.shows_base_source = false;
    }
}

/// Goes to the SQL page, with the answer to `sql` as a table.
pub fn switch_to_sql(view: &mut ViewState, sql: String) {
    switch_page(view, Page::Sql);
    view.sql = sql;
    view.sql_display = SqlDisplay::Table;
}
