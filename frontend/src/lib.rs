//! Fathom's web app. Data flows one way: the URL, its `ViewState`, a request, a picture. Input changes the URL.
//!
//! It knows nothing of Parquet or DataFusion, and is empty on any target but wasm.
//!
//! Start at `app`, which picks one of the `screens`. `navigation` owns the URL, and `api` makes the requests.
#![cfg(target_arch = "wasm32")]

mod access;
mod api;
mod app;
mod browser;
mod focus;
mod importing;
mod keys;
mod navigation;
mod open_run;
mod screens;
mod theme;
mod widgets;

#[wasm_bindgen::prelude::wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|info| leptos::logging::error!("{info}")));
    leptos::mount::mount_to_body(app::App);
}
