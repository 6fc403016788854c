//! Reads one event's rows of the samples table with DataFusion, in a stream for each core.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use fathom_schemas::rows::{Row, schema_of};
use fathom_schemas::stored::Sample;
use fathom_store::Snapshot;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::samples::{BATCH_ROWS, MAX_THREADS};
use crate::{Error, Result};

pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Which of a sample's two stacks to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    Plain,
    /// With a language runtime's own frames.
    WithInterpreter,
}

struct Partition {
    schema: SchemaRef,
    open: Box<dyn Fn() -> BatchStream + Send + Sync>,
}

/// Puts the last column, the full stack, in place of `stack` wherever it is not null.
fn use_full_stacks(batch: RecordBatch, schema: &SchemaRef) -> std::result::Result<RecordBatch, ArrowError> {
    let stack = schema.index_of("stack")?;
    let mut columns = batch.columns().to_vec();
    let Some(full_stacks) = columns.pop() else { return Ok(batch) };
    columns[stack] = zip(&is_not_null(&full_stacks)?, &full_stacks, &columns[stack])?;
    RecordBatch::try_new(schema.clone(), columns)
}

pub async fn stored_samples(
    snapshot: &Snapshot,
    event: usize,
    stacks: Stacks,
) -> Result<Vec<SendableRecordBatchStream>> {
    let config = SessionConfig::new().with_round_robin_repartition(false).with_batch_size(BATCH_ROWS);
    let parts = config.target_partitions().min(MAX_THREADS);
    let full_stack_column = Sample::columns().len() - 1;
    let schema = schema_of(&Sample::columns()[..full_stack_column]);
    let mut columns = Vec::from_iter(0..full_stack_column);
    if stacks == Stacks::WithInterpreter {
        columns.push(full_stack_column);
    }
    let open = {
        let snapshot = snapshot.clone();
        let schema = schema.clone();
        move |part| match snapshot.samples(&columns, part, parts) {
            Ok(batches) if stacks == Stacks::WithInterpreter => {
                let schema = schema.clone();
                stream::iter(batches).map(move |batch| use_full_stacks(batch?, &schema).map_err(Error::fault)).boxed()
            }
            Ok(batches) => stream::iter(batches).map_err(Error::from).boxed(),
            Err(error) => stream::iter([Err(error.into())]).boxed(),
        }
    };
    let table = StreamingTable::try_new(schema.clone(), partitions(&schema, parts, open))?;
    // No functions are registered: that alone would take longer than a small run's whole scan.
    let context = SessionContext::new_with_state(SessionStateBuilder::new().with_config(config).build());
    let mut frame = context.read_table(Arc::new(table))?;
    if snapshot.manifest.sampling.events.len() > 1 {
        frame = frame.filter(col("event").eq(lit(event as u8)))?;
    }
    Ok(frame.execute_stream_partitioned().await?)
}

impl std::fmt::Debug for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Partition")
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.open)().map_err(DataFusionError::from)))
    }
}

/// `parts` partitions, each of which `open` fills given its number.
pub fn partitions(
    schema: &SchemaRef,
    parts: usize,
    open: impl Fn(usize) -> BatchStream + Clone + Send + Sync + 'static,
) -> Vec<Arc<dyn PartitionStream>> {
    let partition = |part| {
        let open = open.clone();
        Arc::new(Partition { schema: schema.clone(), open: Box::new(move || open(part)) }) as _
    };
    (0..parts).map(partition).collect()
}
