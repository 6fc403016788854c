//! Presents runs to DataFusion. A run is opened only when a query reaches it, and rows are made as they are read.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::{Expr, SessionConfig, SessionContext, col, lit};
use fathom_schemas::filter::Filter;
use fathom_schemas::rows::{Row, schema_of};
use fathom_schemas::stored::Sample;
use fathom_schemas::view::Query;
use fathom_store::Run;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::columns::texts;
use super::tables::{self, Scan};
use crate::profile::{MAX_THREADS, Profile};
use crate::{Error, Library, Result};

/// The runs that one query sees.
pub struct Catalog {
    library: Library,
    /// Each with the number that makes its ids unique.
    runs: Vec<(Run, u32)>,
    /// In a query over all runs, why some could not be opened. None where one run was named, whose damage is an error.
    skipped: Option<Mutex<BTreeSet<String>>>,
}

impl Catalog {
    pub fn new(library: Library, only: Option<&[Run]>) -> Result<Catalog> {
        let runs = only.map_or_else(|| library.results().runs(), |runs| Ok(runs.to_vec()))?;
        // Runs copied in from elsewhere may share a number. They come in order, so the later gets a spare one.
        let (mut last, mut spare) = (None, runs.last().map_or(0, Run::number));
        let number = |run: Run| {
            let is_taken = last.replace(run.number()) == Some(run.number());
            spare += u32::from(is_taken);
            let number = if is_taken { spare } else { run.number() };
            (run, number)
        };
        Ok(Catalog {
            library,
            runs: runs.into_iter().map(number).collect(),
            skipped: only.is_none().then(Mutex::default),
        })
    }

    /// The indexes of the runs that pass conditions on `run`. The others are never opened.
    fn runs_where(&self, state: &dyn Session, conditions: &[Expr]) -> PlanResult<Vec<usize>> {
        let ids = texts(self.runs.iter().map(|(run, _)| run.id()));
        let batch = RecordBatch::try_from_iter_with_nullable([("run", ids, true)])?;
        let (schema, mut kept) = (DFSchema::try_from(batch.schema())?, Vec::from_iter(0..self.runs.len()));
        for condition in conditions.iter().filter(|condition| is_of_runs(condition)) {
            let holds = state.create_physical_expr(unnormalize_col(condition.clone()), &schema)?.evaluate(&batch)?;
            if let Some(holds) = holds.into_array(batch.num_rows())?.as_boolean_opt() {
                let holds: Vec<Option<bool>> = holds.iter().collect();
                kept.retain(|&index| holds[index] == Some(true));
            }
        }
        Ok(kept)
    }

    pub fn skipped(&self) -> Vec<String> {
        self.skipped.iter().flat_map(|skipped| skipped.lock().unwrap_or_else(PoisonError::into_inner).clone()).collect()
    }
}

/// Whether a condition depends on nothing but the column `run`.
fn is_of_runs(condition: &Expr) -> bool {
    let has_subquery = condition.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true);
    !condition.is_volatile() && !has_subquery && condition.column_refs().iter().all(|column| column.name == "run")
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Partition {
    schema: SchemaRef,
    open: Box<dyn Fn() -> Batches + Send + Sync>,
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
fn partitions(
    schema: &SchemaRef,
    parts: usize,
    open: impl Fn(usize) -> Batches + Clone + Send + Sync + 'static,
) -> Vec<Arc<dyn PartitionStream>> {
    let partition = |part| {
        let open = open.clone();
        Arc::new(Partition { schema: schema.clone(), open: Box::new(move || open(part)) }) as _
    };
    (0..parts).map(partition).collect()
}

#[derive(Clone)]
pub struct PublicTable {
    catalog: Arc<Catalog>,
    name: &'static str,
    schema: SchemaRef,
    filter: Option<Filter>,
}

impl std::fmt::Debug for PublicTable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PublicTable {
    pub fn new(catalog: &Arc<Catalog>, table: &fathom_schemas::sql::Table) -> PublicTable {
        PublicTable { catalog: catalog.clone(), name: table.name, schema: table.schema(), filter: None }
    }

    async fn rows_of(self, index: usize, schema: SchemaRef, share: (usize, usize)) -> Result<Batches> {
        let (run, number) = self.catalog.runs[index].clone();
        let rows = async {
            let scan = Scan { manifest: run.manifest()?, run, number, schema, share, filter: self.filter };
            tables::rows(&self.catalog.library, self.name, scan).await
        };
        match (rows.await, &self.catalog.skipped) {
            (Err(Error::Store(problem)), Some(_)) if problem.is_unknown_run() => Ok(stream::empty().boxed()),
            // Without its network a query would quietly be of fewer runs.
            (Err(Error::Store(problem)), Some(skipped)) if !matches!(problem, fathom_store::Error::Origin(_)) => {
                skipped.lock().unwrap_or_else(PoisonError::into_inner).insert(problem.to_string());
                Ok(stream::empty().boxed())
            }
            (rows, _) => Ok(stream::iter(rows?).boxed()),
        }
    }
}

#[async_trait]
impl TableProvider for PublicTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match is_of_runs(filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema =
            projection.map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        let runs = self.catalog.runs_where(state, filters)?;
        // The samples of a single run are shared out by row group. Otherwise one partition keeps the rows in order.
        let is_shared = self.name == "samples" && self.filter.is_none() && runs.len() == 1;
        let parts = if is_shared { state.config().target_partitions() } else { 1 };
        let (table, projected) = (self.clone(), schema.clone());
        let open = move |part| {
            let (table, schema) = (table.clone(), projected.clone());
            stream::iter(runs.clone())
                .then(move |index| table.clone().rows_of(index, schema.clone(), (part, parts)))
                .try_flatten()
                .boxed()
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            partitions(&schema, parts, open),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// A table under a view's filter, as in `shaped_frames('search=parse&stacks=user-only')`.
#[derive(Debug)]
pub struct Filtered(pub PublicTable);

impl TableFunctionImpl for Filtered {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> PlanResult<Arc<dyn TableProvider>> {
        let text = match arguments.exprs() {
            [Expr::Literal(value, _)] => value.try_as_str().flatten(),
            _ => None,
        };
        let Some(text) = text else {
            return plan_err!(
                "this function takes one text with the keys of a link, such as 'search=parse&stacks=user-only'"
            );
        };
        Ok(Arc::new(PublicTable {
            filter: Some(Query::parse(text).view().map_err(Error::Request)?.filter),
            ..self.0.clone()
        }))
    }
}

/// Puts each full stack in place of the stack, and drops its own column.
fn with_full_stacks(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (mut columns, stack) = (batch.columns().to_vec(), schema.index_of("stack"));
    let replace = || {
        let (Some(full), stack) = (columns.pop(), stack?) else { return Ok(batch) };
        columns[stack] = zip(&is_not_null(&full)?, &full, &columns[stack])?;
        RecordBatch::try_new(schema.clone(), columns)
    };
    replace().map_err(|cause| Error::Fault(cause.to_string()))
}

/// One event's samples as they are stored, in a stream for each core. `is_full` takes their full stacks.
pub async fn stored_samples(
    profile: &Arc<Profile>,
    event: usize,
    is_full: bool,
) -> Result<Vec<SendableRecordBatchStream>> {
    let config = SessionConfig::new().with_round_robin_repartition(false).with_batch_size(1 << 15);
    let parts = config.target_partitions().min(MAX_THREADS);
    // The full stack is the last column.
    let plain = Sample::columns().len() - 1;
    let (schema, snapshot) = (schema_of(&Sample::columns()[..plain]), profile.snapshot.clone());
    let (columns, own) = (Vec::from_iter(0..plain + usize::from(is_full)), schema.clone());
    let open = move |part| match snapshot.samples(&columns, part, parts) {
        Ok(batches) if is_full => {
            let schema = own.clone();
            stream::iter(batches).map(move |batch| with_full_stacks(batch?, &schema)).boxed()
        }
        Ok(batches) => stream::iter(batches).map_err(Error::from).boxed(),
        Err(error) => stream::iter([Err(error.into())]).boxed(),
    };
    let table = StreamingTable::try_new(schema.clone(), partitions(&schema, parts, open))?;
    // No functions are registered: that alone would take longer than a small run's whole scan.
    let mut frame = SessionContext::new_with_state(SessionStateBuilder::new().with_config(config).build())
        .read_table(Arc::new(table))?;
    if profile.manifest().sampling.events.len() > 1 {
        frame = frame.filter(col("event").eq(lit(event as u8)))?;
    }
    Ok(frame.execute_stream_partitioned().await?)
}
