//! Builds the columns that a query asks for, and no others.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array,
};
use datafusion::arrow::datatypes::Int64Type;
use fathom_schemas::sql::global_id;
use fathom_schemas::stored::Thread;

use super::tables::Scan;
use crate::profile::Profile;
use crate::{Error, Result};

pub fn ints<T: Into<Option<i64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn texts<'a>(values: impl IntoIterator<Item = impl Into<Option<&'a str>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<StringViewArray>())
}

/// A column that is null on purpose, of any type and length.
pub fn nulls() -> ArrayRef {
    Arc::new(NullArray::new(0))
}

/// A batch of `rows` rows. `run` and `iteration` are filled in here. What an import lacks is null. It is a fault if
/// `column` does not know a column.
pub fn batch(scan: &Scan, rows: usize, mut column: impl FnMut(&str) -> Option<ArrayRef>) -> Result<RecordBatch> {
    let (schema, manifest) = (&scan.schema, &scan.manifest);
    let arrays = schema.fields().iter().map(|field| {
        let array = match field.name().as_str() {
            "run" => Some(texts(std::iter::repeat_n(scan.run.id(), rows))),
            "iteration" if manifest.tally.repeated_ns.is_empty() => Some(ints(std::iter::repeat_n(0, rows))),
            "iteration" => column("time_ns").or_else(|| column("start_ns")).map(|times| {
                let iteration =
                    |time_ns: &i64| manifest.tally.repeated_ns.partition_point(|began_ns| began_ns <= time_ns) as i64;
                ints(times.as_primitive::<Int64Type>().values().iter().map(iteration))
            }),
            "time_ns" | "start_ns" if !manifest.has_times() => Some(nulls()),
            name => column(name),
        };
        let array = array.ok_or_else(|| Error::Fault(format!("nothing fills the column `{}`", field.name())))?;
        Ok(if array.data_type().is_null() { new_null_array(field.data_type(), rows) } else { array })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)
        .map_err(|cause| Error::Fault(cause.to_string()))
}

/// A column that describes threads, with a value for each of the run's.
pub fn of_threads(profile: &Profile, number: u32, name: &str) -> Option<ArrayRef> {
    let threads = profile.tasks.threads.iter();
    let process = |thread: &Thread| &profile.tasks.processes[thread.process as usize];
    Some(match name {
        "thread_id" => ints(threads.map(|thread| global_id(number, thread.id))),
        "process_id" => ints(threads.map(|thread| global_id(number, thread.process))),
        "pid" => ints(threads.map(|thread| i64::from(process(thread).pid))),
        "tid" => ints(threads.map(|thread| i64::from(thread.tid))),
        "thread" | "name" => texts(threads.map(|thread| thread.name.as_str())),
        "process" => texts(threads.map(|thread| process(thread).name.as_str())),
        "start_ns" => ints(threads.map(|thread| thread.start_ns)),
        "end_ns" => ints(threads.map(|thread| thread.end_ns)),
        _ => return None,
    })
}

/// The column `task` or `frame`, for these threads at these times.
pub fn of_moments(profile: &Profile, name: &str, moments: impl Iterator<Item = (u32, i64)>) -> ArrayRef {
    let announced = &profile.announced;
    let cover = if name == "task" { &announced.tasks } else { &announced.frames };
    texts(
        moments.map(|(thread, time_ns)| cover.at(thread, time_ns).map(|name| announced.texts[name as usize].as_str())),
    )
}

/// A column that describes frames, with a value for each row of the run's frames table.
pub fn of_frames(profile: &Profile, name: &str) -> Option<ArrayRef> {
    use datafusion::arrow::array::{BooleanArray, UInt64Array};
    let code = &profile.code;
    let frames = code.frames.iter();
    let has_addresses = profile.manifest().import.as_ref().is_none_or(|import| import.has_addresses);
    let locations = frames.clone().map(|frame| &code.locations[frame.location as usize]);
    let labels = (0..code.frames.len()).map(|row| &profile.functions.get(profile.functions.of_frame(row)).label);
    let modules = locations.clone().map(|location| &code.modules[location.module as usize]);
    Some(match name {
        "function" => texts(frames.map(|frame| frame.function.as_str())),
        "variant" => texts(labels.map(|label| label.variant.as_deref())),
        "file" => texts(frames.map(|frame| frame.file.as_deref())),
        "line" => ints(frames.map(|frame| frame.line.map(i64::from))),
        "language" => texts(frames.map(|frame| frame.language.as_deref())),
        "inlined" => Arc::new(frames.map(|frame| Some(frame.inlined)).collect::<BooleanArray>()),
        "address" => {
            Arc::new(locations.map(|location| has_addresses.then_some(location.address)).collect::<UInt64Array>())
        }
        "module" => texts(modules.map(|module| module.name.as_str())),
        "build_id" => texts(modules.map(|module| module.build_id.as_deref())),
        "function_file" => texts(labels.map(|label| label.file.as_deref())),
        _ => return None,
    })
}

/// A column that describes functions, with a value for each of the run's.
pub fn of_functions(profile: &Profile, name: &str) -> Option<ArrayRef> {
    let labels = profile.functions.all.iter().map(|function| &function.label);
    Some(match name {
        "function" => texts(labels.map(|label| label.plain_name())),
        "variant" => texts(labels.map(|label| label.variant.as_deref())),
        "module" => texts(labels.map(|label| label.module.as_str())),
        "function_file" => texts(labels.map(|label| label.file.as_deref())),
        _ => return None,
    })
}
