//! A folder for each screen.

mod analysis;
mod collect;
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

pub use collect::CollectScreen;
pub use doctor::DoctorScreen;
pub use history::HistoryScreen;
pub use run::RunScreen;
pub use runs::RunsScreen;
pub use sql::SqlScreen;
