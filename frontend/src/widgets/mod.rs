//! Pieces that several screens use.

mod canvas;
mod controls;
mod dialog;
mod findings;
mod function_menu;
mod list;
mod scroller;
mod search_field;
mod sorting;
mod status;
mod tooltip;

pub use canvas::Canvas;
pub use controls::{CopyButton, Menu, MenuItem, Segmented, Toggle, function_name, grid_weight_cell, weight_cell};
pub use dialog::Dialog;
pub use findings::findings;
pub use function_menu::{Entry, FunctionMenu, MenuTarget, function_menu, is_menu_key};
pub use list::{ROW_HEIGHT, VirtualList, reveal_row};
pub use scroller::{Point, Scroller};
pub use search_field::SearchField;
pub use sorting::SortOrder;
pub use status::{Outage, Problem, RequestStatus, WaysOut, notice_pane, prose};
pub use tooltip::{Tip, Tooltip, tooltip};
