//! A folder for each screen.
//!
//! `runs` is the list that the app opens with. `run` is the frame around one run's views, and the place to start: it
//! puts `timeline` above one of `summary`, `tables`, `flame`, `source` and the rest.

mod analysis;
mod collect;
mod commands;
mod compare;
mod doctor;
mod flame;
mod history;
mod log;
mod run;
mod runs;
mod source;
mod sql;
mod summary;
mod tables;
mod threading;
mod timeline;
mod what_if;

pub use collect::CollectScreen;
pub use doctor::DoctorScreen;
pub use history::HistoryScreen;
pub use run::RunScreen;
pub use runs::RunsScreen;
pub use sql::SqlScreen;
