//! The parts of the Firefox Profiler's processed format that are read. A table is an object of columns.
//!
//! Columns have moved between the format's versions, so most are empty in some. Times are in milliseconds.

use serde::Deserialize;

use crate::json::parsing::{List, ListEntry, TaskId};

/// The file's `meta` alone. It is read first, as Firefox's unprocessed format has the same keys with other contents.
#[derive(Deserialize)]
pub struct Header {
    #[serde(default)]
    pub meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    /// The profile's start, since 1970. The samples' times count from it.
    pub start_time: f64,
    pub preprocessed_profile_version: Option<u32>,
    pub sample_units: SampleUnits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SampleUnits {
    /// `bytes` in a profile of a file's size.
    pub time: String,
    #[serde(rename = "threadCPUDelta")]
    pub cpu_delta: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
    pub libs: List<Library>,
    pub shared: Shared,
    pub threads: List<Thread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shared {
    pub stack_table: StackTable,
    pub frame_table: FrameTable,
    pub func_table: FuncTable,
    pub resource_table: ResourceTable,
    pub string_array: List<String>,
    pub sources: SourceTable,
    pub source_location_table: SourceLocationTable,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Thread {
    pub name: String,
    pub process_name: Option<String>,
    pub pid: TaskId,
    pub tid: TaskId,
    pub samples: SampleTable,
    /// These four are shared from version 60.
    pub stack_table: Option<StackTable>,
    pub frame_table: FrameTable,
    pub func_table: FuncTable,
    pub resource_table: ResourceTable,
    /// Shared from version 56.
    pub string_array: Option<List<String>>,
}

impl ListEntry for Thread {}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SampleTable {
    pub stack: List<Option<i64>>,
    pub time: List<f64>,
    pub time_deltas: List<f64>,
    pub weight: Option<List<f64>>,
    pub weight_type: String,
    #[serde(rename = "threadCPUDelta")]
    pub cpu_delta: Option<List<Option<f64>>>,
}

impl SampleTable {
    /// From whichever of `time` and `time_deltas` the file has.
    pub fn times_ms(&self) -> Vec<f64> {
        if !self.time.is_empty() {
            return self.time.to_vec();
        }
        let mut times = Vec::with_capacity(self.time_deltas.len());
        let mut time = 0.0;
        for delta in self.time_deltas.iter() {
            time += delta;
            times.push(time);
        }
        times
    }

    pub fn weight_at(&self, row: usize) -> f64 {
        self.weight.as_ref().and_then(|weights| weights.get(row).copied()).unwrap_or(1.0)
    }

    pub fn cpu_delta_at(&self, row: usize) -> f64 {
        self.cpu_delta.as_ref().and_then(|deltas| *deltas.get(row)?).unwrap_or(0.0)
    }
}

/// A column of optional numbers. Most hold rows of another table. Null and -1 both stand for none.
#[derive(Default, Deserialize)]
pub struct Column(List<Option<i64>>);

impl Column {
    pub fn get(&self, row: usize) -> Option<usize> {
        let value = self.0.get(row).copied().flatten()?;
        value.try_into().ok()
    }

    pub fn row_count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackTable {
    pub frame: Column,
    /// The parent's row, until version 65.
    pub prefix: Column,
    /// How many rows back the parent is, or 0 for a root, from version 66.
    pub prefix_offset: Column,
    pub length: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrameTable {
    pub func: Column,
    pub line: Column,
    /// From the library's first segment. A return address is already moved back into its call.
    pub address: Column,
    /// From version 70.
    pub lib: Column,
    /// The place before a source map's translation, from version 64.
    pub original_location: Column,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FuncTable {
    pub name: Column,
    pub resource: Column,
    /// A string, until version 57.
    pub file_name: Column,
    /// A row of the sources, from version 58.
    pub source: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceTable {
    pub name: Column,
    /// Until version 69.
    pub lib: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SourceTable {
    pub filename: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SourceLocationTable {
    pub source: Column,
    pub line: Column,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Library {
    pub name: Option<String>,
    pub path: Option<String>,
    /// On Linux, the ELF build id.
    pub code_id: Option<String>,
}

impl ListEntry for Library {}
