//! The viewer's files, which the build script has packed.

use fathom_backend::Asset;

macro_rules! asset {
    ($path:literal, $file:literal, $content_type:literal) => {
        Asset {
            path: $path,
            content_type: $content_type,
            gzipped: include_bytes!(concat!(env!("OUT_DIR"), "/", $file, ".gz")),
        }
    };
}

pub static ASSETS: [Asset; 6] = [
    asset!("/", "index.html", "text/html; charset=utf-8"),
    asset!("/start.js", "start.js", "text/javascript"),
    asset!("/fathom.js", "fathom.js", "text/javascript"),
    asset!("/fathom_bg.wasm", "fathom_bg.wasm", "application/wasm"),
    asset!("/style.css", "style.css", "text/css"),
    asset!("/icon.svg", "icon.svg", "image/svg+xml"),
];
