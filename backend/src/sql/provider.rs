//! Presents runs to DataFusion. A run is opened only when a query reaches it, and rows are made as they are read.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::prelude::Expr;
use fathom_schemas::filter::Filter;
use fathom_schemas::view::{Query, ViewState};
use fathom_schemas::what_if::Changes;
use fathom_store::Run;
use futures::stream::{self, StreamExt, TryStreamExt};

use super::tables;
use crate::analyses::table::{Partition, Scan, texts};
use crate::model::{BatchStream, RunCache, partitions};
use crate::{Error, Result};

#[derive(Clone)]
struct NumberedRun {
    run: Run,
    /// Makes its ids unique among the runs of the query.
    number: u32,
}

/// Gives each run a distinct number. Runs that were copied in may share one, and then the later gets an unused one.
fn number_runs(runs: Vec<Run>) -> Vec<NumberedRun> {
    let mut highest = runs.last().map_or(0, Run::number);
    let mut numbered = Vec::<NumberedRun>::new();
    for run in runs {
        let mut number = run.number();
        if numbered.last().is_some_and(|previous| previous.run.number() == number) {
            highest += 1;
            number = highest;
        }
        numbered.push(NumberedRun { run, number });
    }
    numbered
}

/// The runs that one query sees.
pub struct Catalog {
    cache: RunCache,
    runs: Vec<NumberedRun>,
    /// In a query over all runs, why some could not be opened. None where runs were named, whose damage is an error.
    skipped: Option<Mutex<BTreeSet<String>>>,
}

impl Catalog {
    pub fn new(cache: RunCache, named_runs: Option<&[Run]>) -> Result<Catalog> {
        let runs = match named_runs {
            Some(runs) => runs.to_vec(),
            None => cache.results().runs()?,
        };
        Ok(Catalog { cache, runs: number_runs(runs), skipped: named_runs.is_none().then(Mutex::default) })
    }

    /// The runs that pass the conditions on the column `run`. The others are never opened.
    fn runs_where(&self, state: &dyn Session, conditions: &[Expr]) -> PlanResult<Vec<NumberedRun>> {
        let ids = texts(self.runs.iter().map(|numbered| numbered.run.id()));
        let is_nullable = true;
        let batch = RecordBatch::try_from_iter_with_nullable([("run", ids, is_nullable)])?;
        let schema = DFSchema::try_from(batch.schema())?;
        let mut kept = Vec::from_iter(0..self.runs.len());
        for condition in conditions.iter().filter(|condition| depends_only_on_run(condition)) {
            let holds = state.create_physical_expr(unnormalize_col(condition.clone()), &schema)?.evaluate(&batch)?;
            if let Some(holds) = holds.into_array(batch.num_rows())?.as_boolean_opt() {
                let holds: Vec<Option<bool>> = holds.iter().collect();
                kept.retain(|&index| holds[index] == Some(true));
            }
        }
        Ok(kept.into_iter().map(|index| self.runs[index].clone()).collect())
    }

    pub fn skipped(&self) -> Vec<String> {
        let Some(skipped) = &self.skipped else { return Vec::new() };
        skipped.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

fn depends_only_on_run(condition: &Expr) -> bool {
    let has_subquery = condition.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true);
    !condition.is_volatile() && !has_subquery && condition.column_refs().iter().all(|column| column.name == "run")
}

#[derive(Clone)]
pub struct PublicTable {
    catalog: Arc<Catalog>,
    name: &'static str,
    schema: SchemaRef,
    /// The argument of a table function.
    filter: Option<Filter>,
    changes: Changes,
}

impl std::fmt::Debug for PublicTable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PublicTable {
    pub fn new(catalog: &Arc<Catalog>, table: &fathom_schemas::sql::Table) -> PublicTable {
        PublicTable {
            catalog: catalog.clone(),
            name: table.name,
            schema: table.schema(),
            filter: None,
            changes: Changes::default(),
        }
    }

    async fn scan_run(
        self,
        NumberedRun { run, number }: NumberedRun,
        schema: SchemaRef,
        partition: Partition,
    ) -> Result<BatchStream> {
        let batches = async {
            let scan = Scan {
                manifest: run.manifest()?,
                run,
                run_number: number,
                schema,
                partition,
                filter: self.filter,
                changes: self.changes,
            };
            tables::batches(&self.catalog.cache, self.name, scan).await
        };
        match (batches.await, &self.catalog.skipped) {
            // The run was deleted after it was listed.
            (Err(Error::Store(error)), Some(_)) if error.is_unknown_run() => Ok(stream::empty().boxed()),
            // An unreachable bucket stays an error, or the query would quietly be of fewer runs.
            (Err(Error::Store(error)), Some(skipped)) if !matches!(error, fathom_store::Error::Origin(_)) => {
                skipped.lock().unwrap_or_else(PoisonError::into_inner).insert(error.to_string());
                Ok(stream::empty().boxed())
            }
            (batches, _) => Ok(stream::iter(batches?).boxed()),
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
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if depends_only_on_run(filter) { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema.project(columns)?),
            None => self.schema.clone(),
        };
        let runs = self.catalog.runs_where(state, filters)?;
        // The samples of a single run are read in parallel, by row group. Otherwise one partition keeps the rows in
        // order.
        let is_parallel = self.name == "samples" && self.filter.is_none() && runs.len() == 1;
        let count = if is_parallel { state.config().target_partitions() } else { 1 };
        let open = {
            let table = self.clone();
            let schema = schema.clone();
            move |index| {
                let table = table.clone();
                let schema = schema.clone();
                let scan_run = move |run| table.clone().scan_run(run, schema.clone(), Partition { index, count });
                stream::iter(runs.clone()).then(scan_run).try_flatten().boxed()
            }
        };
        let partitions = partitions(&schema, count, open);
        let is_infinite = false;
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], is_infinite, limit)?))
    }
}

/// A table under a view's filter, as in `shaped_frames('search=parse&stacks=user-only')`.
#[derive(Debug)]
pub struct FilteredTable(pub PublicTable);

impl TableFunctionImpl for FilteredTable {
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
        let ViewState { filter, changes, .. } = Query::parse(text).view().map_err(Error::Request)?;
        Ok(Arc::new(PublicTable { filter: Some(filter), changes, ..self.0.clone() }))
    }
}
