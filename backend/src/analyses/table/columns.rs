//! Arrow columns from plain values, and the columns about threads, frames and functions that many tables share.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, NullArray, StringViewArray, UInt32Array, UInt64Array,
};
use datafusion::arrow::compute::take;
use fathom_schemas::api::CodeKind;
use fathom_schemas::sql::global_id;
use fathom_schemas::stored::Thread;

use crate::model::{FrameId, Profile, ThreadId};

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

pub fn unsigned_ints<T: Into<Option<u64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<UInt64Array>())
}

pub fn floats<T: Into<Option<f64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Float64Array>())
}

pub fn booleans<T: Into<Option<bool>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<BooleanArray>())
}

/// The values at `indexes`.
pub fn gather(values: &ArrayRef, indexes: impl IntoIterator<Item = impl Into<u32>>) -> Option<ArrayRef> {
    take(values, &UInt32Array::from_iter_values(indexes.into_iter().map(Into::into)), None).ok()
}

/// A column that describes threads, with a value for each of the run's.
pub fn thread_column(profile: &Profile, run_number: u32, name: &str) -> Option<ArrayRef> {
    let threads = profile.tasks.threads.iter();
    let process = |thread: &Thread| &profile.tasks.processes[thread.process as usize];
    Some(match name {
        "thread_id" => ints(threads.map(|thread| global_id(run_number, thread.id))),
        "process_id" => ints(threads.map(|thread| global_id(run_number, thread.process))),
        "pid" => ints(threads.map(|thread| i64::from(process(thread).pid))),
        "tid" => ints(threads.map(|thread| i64::from(thread.tid))),
        "thread" | "name" => texts(threads.map(|thread| thread.name.as_str())),
        "process" => texts(threads.map(|thread| process(thread).name.as_str())),
        "start_ns" => ints(threads.map(|thread| thread.start_ns)),
        "end_ns" => ints(threads.map(|thread| thread.end_ns)),
        _ => return None,
    })
}

/// The column `task` or `frame`, for each pair of a thread and a time.
pub fn span_column(
    profile: &Profile,
    name: &str,
    threads_and_times: impl Iterator<Item = (ThreadId, i64)>,
) -> ArrayRef {
    let annotations = &profile.annotations;
    let spans = if name == "task" { &annotations.tasks } else { &annotations.frames };
    texts(threads_and_times.map(|(thread, time_ns)| spans.name_at(thread, time_ns).map(|name| annotations.name(name))))
}

/// A column that describes frames, with a value for each row of the run's frames table.
pub fn frame_column(profile: &Profile, name: &str) -> Option<ArrayRef> {
    let code = &profile.code;
    let frames = code.frames.iter();
    let has_addresses = profile.manifest().import.as_ref().is_none_or(|import| import.has_addresses);
    let locations = frames.clone().map(|frame| &code.locations[frame.location as usize]);
    let labels = FrameId::all(code.frames.len()).map(|row| profile.label(profile.functions.of_frame(row)));
    let modules = locations.clone().map(|location| &code.modules[location.module as usize]);
    Some(match name {
        "function" => texts(frames.map(|frame| frame.function.as_str())),
        "variant" => texts(labels.map(|label| label.variant.as_deref())),
        "file" => texts(frames.map(|frame| frame.file.as_deref())),
        "line" => ints(frames.map(|frame| frame.line.map(i64::from))),
        "language" => texts(frames.map(|frame| frame.language.as_deref())),
        "inlined" => booleans(frames.map(|frame| frame.inlined)),
        "address" => unsigned_ints(locations.map(|location| has_addresses.then_some(location.address))),
        "module" => texts(modules.map(|module| module.name.as_str())),
        "build_id" => texts(modules.map(|module| module.build_id.as_deref())),
        "function_file" => texts(labels.map(|label| label.file.as_deref())),
        "package" => texts(labels.map(|label| label.package.as_str())),
        "code_kind" => texts(labels.map(|label| label.kind.map(CodeKind::name))),
        _ => return None,
    })
}

/// A column that describes functions, with a value for each of the run's.
pub fn function_column(profile: &Profile, name: &str) -> Option<ArrayRef> {
    let labels = profile.functions.all.iter().map(|function| &function.label);
    Some(match name {
        "function" => texts(labels.map(|label| label.plain_name())),
        "variant" => texts(labels.map(|label| label.variant.as_deref())),
        "module" => texts(labels.map(|label| label.module.as_str())),
        "function_file" => texts(labels.map(|label| label.file.as_deref())),
        "package" => texts(labels.map(|label| label.package.as_str())),
        "code_kind" => texts(labels.map(|label| label.kind.map(CodeKind::name))),
        _ => return None,
    })
}
