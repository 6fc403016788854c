//! Pieces that several screens use.

mod canvas;
mod controls;
mod list;
mod states;
mod tooltip;

pub use canvas::{Canvas, Surface};
pub use controls::{Choice, CopyButton, Segmented, Toggle, function_name, weight_cell};
pub use list::{ROW_HEIGHT, VirtualList};
pub use states::{Problem, States, prose};
pub use tooltip::{Tip, Tooltip, tooltip};
