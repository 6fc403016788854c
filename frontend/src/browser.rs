//! Small things that only a browser can do. Each may be refused, which costs only itself.

use std::time::Duration;

use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{Blob, HtmlAnchorElement, HtmlElement, Url};

/// Runs the last of several requests, once they have paused.
#[derive(Clone, Copy)]
pub struct Debounce(StoredValue<Option<TimeoutHandle>>);

impl Debounce {
    pub fn new() -> Debounce {
        let debounce = Debounce(StoredValue::new(None));
        on_cleanup(move || _ = debounce.cancel());
        debounce
    }

    /// Returns whether something was waiting.
    pub fn cancel(self) -> bool {
        self.0.try_update_value(Option::take).flatten().inspect(TimeoutHandle::clear).is_some()
    }

    pub fn after(self, delay: Duration, action: impl FnOnce() + 'static) {
        self.cancel();
        let run = move || self.0.try_update_value(Option::take).into_iter().next().map_or((), |_| action());
        self.0.try_set_value(set_timeout_with_handle(run, delay).ok());
    }
}

/// `source`, but only once it has stayed the same for `delay`.
pub fn settled<T: Clone + PartialEq + Send + Sync + 'static>(
    delay: Duration,
    source: impl Fn() -> T + 'static,
) -> Memo<T> {
    let (value, debounce) = (RwSignal::new(untrack(&source)), Debounce::new());
    Effect::new(move || {
        let latest = source();
        debounce.after(delay, move || value.set(latest));
    });
    Memo::new(move |_| value.get())
}

/// Calls `action` at this rate for as long as the calling component is there.
pub fn every(period: Duration, action: impl Fn() + 'static) {
    let handle = set_interval_with_handle(action, period).ok();
    on_cleanup(move || handle.iter().for_each(IntervalHandle::clear));
}

pub fn remembered(key: &str) -> Option<String> {
    window().local_storage().ok()??.get_item(&format!("fathom.{key}")).ok()?
}

pub fn remember(key: &str, value: &str) {
    window().local_storage().ok().flatten().inspect(|storage| _ = storage.set_item(&format!("fathom.{key}"), value));
}

/// Returns whether the text is on the clipboard, which a page has only on localhost or over HTTPS.
pub async fn copy(text: &str) -> bool {
    window().is_secure_context()
        && wasm_bindgen_futures::JsFuture::from(window().navigator().clipboard().write_text(text)).await.is_ok()
}

pub fn download(name: &str, bytes: &[u8]) -> Option<()> {
    let url = Url::create_object_url_with_blob(
        &Blob::new_with_u8_array_sequence(&js_sys::Array::of1(&js_sys::Uint8Array::from(bytes))).ok()?,
    )
    .ok()?;
    let link: HtmlAnchorElement = document().create_element("a").ok()?.dyn_into().ok()?;
    link.set_href(&url);
    link.set_download(name);
    link.click();
    set_timeout(move || _ = Url::revoke_object_url(&url), Duration::from_secs(60));
    Some(())
}

pub fn focus(selector: &str) -> Option<()> {
    document().query_selector(selector).ok()??.dyn_into::<HtmlElement>().ok()?.focus().ok()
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
