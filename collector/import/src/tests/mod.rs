//! Tests of whole imports, and the helpers that import some bytes and read the run back.

mod formats;
mod perf_data;
mod properties;

use std::collections::BTreeMap;
use std::io::{Seek, Write};

use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Sample};
use fathom_store::{CodeTables, Results, Snapshot};

use crate::{Request, import};

/// The weight of each stack, by the names of its functions, outermost first.
type StackWeights = BTreeMap<Vec<String>, i64>;

pub fn request() -> Request<'static> {
    Request { title: "it", name: None, provenance: Default::default(), debug_files: Default::default() }
}

/// What `read` finds in the imported run, or the refusal. A refusal must leave nothing behind, and must not come from a
/// panic.
fn import_and<T>(bytes: &[u8], read: impl FnOnce(&Snapshot, &CodeTables) -> T) -> Result<T, String> {
    // In memory where that can be had, as each import syncs its files.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut file = tempfile::tempfile_in(folder.path()).unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    match import(file, &Results::new(folder.path()), &request()) {
        Ok(run) => {
            let (snapshot, dimensions) = Snapshot::open(&run).unwrap();
            Ok(read(&snapshot, &dimensions.code))
        }
        Err(error) => {
            let entries = folder.path().read_dir().unwrap().flatten();
            let leftovers: Vec<_> = entries.filter(|entry| entry.path().is_dir()).collect();
            assert!(leftovers.is_empty(), "{error}: {leftovers:?}");
            assert!(!error.to_string().contains("fault of its own"), "{error}");
            Err(error.to_string())
        }
    }
}

fn imported(bytes: &[u8]) -> Result<StackWeights, String> {
    import_and(bytes, |snapshot, code| {
        // The waits must be readable too.
        snapshot.waits().unwrap();
        let all_columns = Vec::from_iter(0..Sample::columns().len());
        let mut weights = StackWeights::new();
        let partition = 0;
        let partition_count = 1;
        for batch in snapshot.samples(&all_columns, partition, partition_count).unwrap() {
            for sample in Sample::from_batch(&batch.unwrap()).unwrap() {
                let sum = weights.entry(function_names(code, sample.stack)).or_default();
                *sum = sum.saturating_add(sample.weight);
            }
        }
        weights
    })
}

fn function_names(code: &CodeTables, stack: u32) -> Vec<String> {
    let stacks = std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent);
    let frames = stacks.flat_map(|stack| code.frames_at(code.stacks[stack as usize].location));
    let mut names: Vec<_> = frames.map(|frame| frame.function.clone()).collect();
    names.reverse();
    names
}

/// Every frame, with its source line and module, in order of name.
fn imported_frames(bytes: &[u8]) -> Vec<String> {
    let describe_all =
        |_: &Snapshot, code: &CodeTables| code.frames.iter().map(|frame| describe(frame, code)).collect();
    let mut frames: Vec<String> = import_and(bytes, describe_all).unwrap();
    frames.sort();
    frames
}

fn describe(frame: &Frame, code: &CodeTables) -> String {
    let mut text = frame.function.clone();
    if !frame.named {
        text += " unnamed";
    }
    if let (Some(file), Some(line)) = (&frame.file, frame.line) {
        text += &format!(" at {file}:{line}");
    }
    let module = &code.modules[code.locations[frame.location as usize].module as usize];
    format!("{text} in {}", module.name)
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, wanted: &str) {
    let message = imported(file.as_ref()).unwrap_err();
    assert!(message.contains(wanted), "{message}");
}

/// A stack to write into a file.
#[derive(Clone, Debug)]
struct WeightedStack {
    /// Outermost first.
    names: Vec<String>,
    weight: u32,
}
