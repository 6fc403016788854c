//! The only owner of the URL.

use std::time::Duration;

use fathom_schemas::filter::{FunctionName, Transform, TransformKind};
use fathom_schemas::view::{Page, Query, ViewState};
use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsValue;

use crate::access;
use crate::browser::Debounce;

/// Browsers limit how often the address may be replaced, and a wheel turns faster than that.
const REPLACE_DELAY: Duration = Duration::from_millis(120);

#[derive(Clone, Copy)]
pub struct Navigation {
    view: RwSignal<ViewState>,
    /// Why the link that was opened could not be read.
    pub problem: RwSignal<Option<String>>,
    pending: Debounce,
}

pub fn navigation() -> Navigation {
    use_context().unwrap_or_else(Navigation::provide)
}

pub fn href(view: &ViewState) -> String {
    format!("?{}", access::signed(view.query()))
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

    pub fn current(self) -> ViewState {
        self.view.get_untracked()
    }

    /// The link to this view after `change`.
    pub fn link(self, change: impl FnOnce(&mut ViewState)) -> String {
        let mut view = self.view.get();
        change(&mut view);
        href(&view)
    }

    fn changed(self, change: impl FnOnce(&mut ViewState)) -> Option<ViewState> {
        let mut view = self.current();
        change(&mut view);
        access::confine(&mut view);
        self.view.with_untracked(|old| *old != view).then_some(view)
    }

    fn write_address(self) {
        let _ = window()
            .history()
            .and_then(|history| history.replace_state_with_url(&JsValue::NULL, "", Some(&href(&self.current()))));
    }

    /// A deliberate step, which Back undoes.
    pub fn push(self, change: impl FnOnce(&mut ViewState)) {
        let Some(view) = self.changed(change) else { return };
        if self.pending.cancel() {
            self.write_address();
        }
        let _ =
            window().history().and_then(|history| history.push_state_with_url(&JsValue::NULL, "", Some(&href(&view))));
        self.problem.set(None);
        self.view.set(view);
    }

    /// A small change, such as typing or turning the wheel, which makes no step of its own.
    pub fn replace(self, change: impl FnOnce(&mut ViewState)) {
        if let Some(view) = self.changed(change) {
            self.view.set(view);
            self.pending.after(REPLACE_DELAY, move || self.write_address());
        }
    }

    /// Follows one of the app's own links without loading the page again. Returns whether it was one.
    pub fn follow(self, href: &str) -> bool {
        let view = href.strip_prefix('?').and_then(|query| Query::parse(query).view().ok());
        view.map(|view| self.push(|old| *old = view)).is_some()
    }

    pub fn show(self, page: Page, function: Option<FunctionName>) {
        if !access::has_page(page) {
            return;
        }
        self.push(|view| {
            turn_to(view, page);
            view.function = function.or(view.function.take());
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
pub fn turn_to(view: &mut ViewState, page: Page) {
    if view.page != page {
        (view.page, view.sort, view.is_sort_reversed) = (page, Default::default(), false);
        view.shows_base_source = false;
    }
}
