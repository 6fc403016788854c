//! The browser's services: timers, storage, the clipboard, downloads, focus and dates.
//!
//! The browser may refuse any of them, and the app goes on without.

use std::time::Duration;

use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{Blob, HtmlAnchorElement, HtmlElement, Storage, Url};

/// Runs only the last of several actions, after a pause.
#[derive(Clone, Copy)]
pub struct Debounce(StoredValue<Option<TimeoutHandle>>);

impl Debounce {
    pub fn new() -> Debounce {
        let debounce = Debounce(StoredValue::new(None));
        on_cleanup(move || {
            debounce.cancel();
        });
        debounce
    }

    pub fn is_waiting(self) -> bool {
        self.0.with_value(Option::is_some)
    }

    /// Returns whether an action was waiting.
    pub fn cancel(self) -> bool {
        let Some(timeout) = self.0.try_update_value(Option::take).flatten() else { return false };
        timeout.clear();
        true
    }

    pub fn after(self, delay: Duration, action: impl FnOnce() + 'static) {
        self.cancel();
        let run = move || {
            if !self.0.is_disposed() {
                self.0.set_value(None);
                action();
            }
        };
        self.0.try_set_value(set_timeout_with_handle(run, delay).ok());
    }
}

/// `source`, but only once it has stayed the same for `delay`.
pub fn debounced<T: Clone + PartialEq + Send + Sync + 'static>(
    delay: Duration,
    source: impl Fn() -> T + 'static,
) -> Memo<T> {
    let value = RwSignal::new(untrack(&source));
    let debounce = Debounce::new();
    Effect::new(move || {
        let latest = source();
        debounce.after(delay, move || value.set(latest));
    });
    Memo::new(move |_| value.get())
}

/// Calls `action` at this rate for as long as the calling component is there.
pub fn every(period: Duration, action: impl Fn() + 'static) {
    if let Ok(interval) = set_interval_with_handle(action, period) {
        on_cleanup(move || interval.clear());
    }
}

fn local_storage() -> Option<Storage> {
    window().local_storage().ok()?
}

/// A value from the browser's local storage.
pub fn remembered(key: &str) -> Option<String> {
    local_storage()?.get_item(&format!("fathom.{key}")).ok()?
}

pub fn remember(key: &str, value: &str) {
    if let Some(storage) = local_storage() {
        let _ = storage.set_item(&format!("fathom.{key}"), value);
    }
}

/// A value that lasts as long as this tab.
pub fn kept_in_tab(key: &str) -> Option<String> {
    window().session_storage().ok()??.get_item(&format!("fathom.{key}")).ok()?
}

/// Sets such a value, or with None removes it.
pub fn keep_in_tab(key: &str, value: Option<&str>) {
    let Ok(Some(storage)) = window().session_storage() else { return };
    let key = format!("fathom.{key}");
    let _ = match value {
        Some(value) => storage.set_item(&key, value),
        None => storage.remove_item(&key),
    };
}

/// Returns whether the text is on the clipboard, which a page has only on localhost or over HTTPS.
pub async fn copy(text: &str) -> bool {
    window().is_secure_context()
        && wasm_bindgen_futures::JsFuture::from(window().navigator().clipboard().write_text(text)).await.is_ok()
}

/// Saves the bytes as a file.
pub fn download(name: &str, bytes: &[u8]) -> Option<()> {
    let parts = js_sys::Array::of1(&js_sys::Uint8Array::from(bytes));
    let blob = Blob::new_with_u8_array_sequence(&parts).ok()?;
    let url = Url::create_object_url_with_blob(&blob).ok()?;
    let link: HtmlAnchorElement = document().create_element("a").ok()?.dyn_into().ok()?;
    link.set_href(&url);
    link.set_download(name);
    link.click();
    set_timeout(move || _ = Url::revoke_object_url(&url), Duration::from_secs(60));
    Some(())
}

pub fn element(selector: &str) -> Option<HtmlElement> {
    document().query_selector(selector).ok()??.dyn_into().ok()
}

pub fn has_element(selector: &str) -> bool {
    element(selector).is_some()
}

/// Gives the keyboard to the first element that matches, if one does.
pub fn focus(selector: &str) {
    if let Some(element) = element(selector) {
        let _ = element.focus();
    }
}

fn date(unix_ns: i64) -> js_sys::Date {
    js_sys::Date::new(&((unix_ns / 1_000_000) as f64).into())
}

/// The local time of day, to the millisecond.
pub fn clock_time(unix_ns: i64) -> String {
    let date = date(unix_ns);
    format!(
        "{:02}:{:02}:{:02}.{:03}",
        date.get_hours(),
        date.get_minutes(),
        date.get_seconds(),
        date.get_milliseconds()
    )
}

pub fn date_and_time(unix_ns: i64) -> String {
    let date = date(unix_ns);
    format!("{}-{:02}-{:02} {}", date.get_full_year(), date.get_month() + 1, date.get_date(), &clock_time(unix_ns)[..8])
}
