//! Parses the kernel's perf records. The perf engine and the importer of perf.data both use this.
//!
//! Start at `parse`, in `record`. It takes the event's `Layout`, and the record's bytes as `Fields`.

mod chain;
mod data_source;
mod fields;
mod layout;
mod record;
mod sample;

pub use chain::CallChain;
pub use data_source::decode_load;
pub use fields::Fields;
pub use layout::Layout;
pub use record::{Content, Mapping, Record, SAMPLE, parse};
pub use sample::{CounterValue, Sample};
