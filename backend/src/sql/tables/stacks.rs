//! The tables `stack_frames` and `functions`, and the table function `shaped_frames`.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take;
use fathom_calls::function_weights;
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::manifest::Event;

use crate::Result;
use crate::analyses::select;
use crate::analyses::table::{BATCH_ROWS, Batches, Scan, frame_column, function_column, gather, ints, texts};
use crate::analyses::threading::Threading;
use crate::model::{FrameId, FunctionId, Profile, Selection, StackId};

async fn select_event(profile: &Arc<Profile>, event: &Event, shows_interpreter: bool) -> Result<Selection> {
    let samples = SampleFilter { event: Some(event.name.clone()), shows_interpreter, ..SampleFilter::default() };
    select(profile, &Filter { samples, ..Filter::default() }).await
}

/// The stacks that other tables refer to. The other stored stacks are only the callers of these.
async fn used_stacks(profile: &Arc<Profile>) -> Result<BTreeSet<StackId>> {
    let mut stacks = BTreeSet::new();
    let interpreter_modes: &[bool] = if profile.has_hidden_frames() { &[false, true] } else { &[false] };
    for &shows_interpreter in interpreter_modes {
        for event in &profile.manifest().sampling.events {
            let selection = select_event(profile, event, shows_interpreter).await?;
            stacks.extend(selection.by_stack().iter().map(|(stack, _)| *stack));
        }
    }
    if let Some(threading) = Threading::load(profile).await? {
        stacks.extend(threading.threads.wait_stacks());
        stacks.extend(threading.awaits.sites.iter().map(|site| site.stack));
    }
    stacks.extend(profile.gpu_ops.iter().map(|op| StackId(op.stack)));
    stacks.extend(profile.io_ops.iter().map(|op| StackId(op.stack)));
    stacks.extend(profile.accesses.iter().map(|access| StackId(access.stack)));
    Ok(stacks)
}

struct StackFrame {
    stack: StackId,
    depth: i64,
    function: FunctionId,
    /// None for a frame that stands for a whole module, which has no address, file or line.
    row: Option<FrameId>,
}

pub async fn stack_frames(profile: Arc<Profile>, scan: Scan) -> Result<Batches> {
    let mut stacks = used_stacks(&profile).await?.into_iter().peekable();
    let shaped = scan.filter.as_ref().map(|filter| (filter.shape.clone(), profile.tree(&filter.shape)));
    let by_function = scan.wanted_columns(|name| function_column(&profile, name));
    let by_frame =
        scan.wanted_columns(|name| if by_function.contains_key(name) { None } else { frame_column(&profile, name) });
    Ok(Box::new(std::iter::from_fn(move || {
        stacks.peek()?;
        let mut frames = Vec::new();
        while let Some(stack) = stacks.next_if(|_| frames.len() < BATCH_ROWS) {
            if let Some((shape, tree)) = &shaped {
                for (depth, frame) in (0..).zip(profile.shown_frames(shape, tree, stack)) {
                    let row = frame.stored.map(|stored| stored.row);
                    frames.push(StackFrame { stack, depth, function: frame.function, row });
                }
            } else {
                for (depth, frame) in (0..).zip(profile.frames_of(stack)) {
                    frames.push(StackFrame { stack, depth, function: frame.function, row: Some(frame.row) });
                }
            }
        }
        let rows: UInt32Array = frames.iter().map(|frame| frame.row.map(u32::from)).collect();
        Some(scan.batch(frames.len(), |name| match name {
            "stack_id" => Some(ints(frames.iter().map(|frame| scan.global_id(frame.stack)))),
            "depth" => Some(ints(frames.iter().map(|frame| frame.depth))),
            _ => match by_function.get(name) {
                Some(values) => gather(values, frames.iter().map(|frame| frame.function)),
                None => take(by_frame.get(name)?, &rows, None).ok(),
            },
        }))
    })))
}

/// The table `functions`, with a batch for each event.
pub async fn functions(profile: &Arc<Profile>, scan: &Scan) -> Result<Batches> {
    let mut batches = Vec::new();
    for event in &profile.events {
        let shows_interpreter = false;
        let rows = function_weights(&select_event(profile, event, shows_interpreter).await?);
        batches.push(scan.batch(rows.len(), |name| match name {
            "event" => Some(texts(std::iter::repeat_n(event.name.as_str(), rows.len()))),
            "self_weight" => Some(ints(rows.iter().map(|row| row.own))),
            "total_weight" => Some(ints(rows.iter().map(|row| row.total))),
            _ => gather(&function_column(profile, name)?, rows.iter().map(|row| row.function)),
        }));
    }
    Ok(Box::new(batches.into_iter()))
}
