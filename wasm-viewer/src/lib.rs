//! Layout and hit tests as plain functions: data and a size go in, a `Scene` of shapes comes out.
//!
//! Only `painter` touches the browser, so the rest is tested natively. This crate knows nothing of Leptos or HTTP.
//!
//! Start at [`scene`], and then at [`flame`] or [`timeline`]. The timeline draws `rows`, which
//! arranges a run's `tracks`.

mod activity;
pub mod axis;
pub mod buckets;
pub mod chart;
mod command_title;
pub mod commands;
pub mod differential;
pub mod flame;
pub mod heat_map;
pub mod highlight;
pub mod jumps;
pub mod name_cell;
#[cfg(target_arch = "wasm32")]
pub mod painter;
pub mod palette;
#[cfg(test)]
mod palette_tests;
pub mod rows;
#[cfg(test)]
mod rows_tests;
pub mod scene;
mod stacks;
pub mod states;
pub mod table_tree;
pub mod tasks;
pub mod terminal;
pub mod timeline;
pub mod tracks;
