//! The flame graph of a SQL query's rows.

use std::collections::BTreeSet;

use fathom_calls::TreeRequest;
use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::sql_string;
use fathom_schemas::units::{MILLIONTHS, Unit};
use rustc_hash::FxHashMap;

use crate::model::{Profile, Selection, StackId};
use crate::{Error, Result};

/// The unit of a column of samples' weights: that of the one event which the rows or the query name, or else of the
/// run's only sampled event.
fn unit_of_samples(profile: &Profile, query: &str, table: &Table) -> Result<Unit> {
    let in_rows: BTreeSet<String> = match table.column("event") {
        Some(column) => table.rows.iter().map(|row| row[column].text()).collect(),
        None => BTreeSet::new(),
    };
    if in_rows.len() > 1 {
        return Err(Error::request(
            "the rows are of several events, whose weights do not add up. Add `where event = …`",
        ));
    }
    let is_named = |name: &String| {
        if in_rows.is_empty() {
            query.contains(&sql_string(name)) || query.contains(&format!("event={name}"))
        } else {
            in_rows.contains(name)
        }
    };
    let named: Vec<_> = profile.events.iter().filter(|event| is_named(&event.name)).collect();
    Ok(match (&named[..], &profile.manifest().sampling.events[..]) {
        ([event], _) => event.measure(),
        ([], [event]) => event.measure(),
        _ => Unit::Count,
    })
}

/// Draws `table`, the answer to `query`, by its column `stack_id`. The title is the name of the column of weights.
pub fn query_flame(unfiltered: &Selection, query: &str, table: &Table, request: TreeRequest) -> Result<Bulk<Node>> {
    let Some((stack_column, weight_column)) = table.flame_columns() else {
        return Err(Error::request("a flame graph needs a `stack_id` column and a column of weights"));
    };
    if table.is_cut {
        return Err(Error::request("the query has too many rows for a flame graph. Add `group by stack_id`"));
    }
    let rows = table.rows.iter().filter_map(|row| match row[stack_column] {
        Value::Int(stack) => Some((StackId(stack as u32), row[weight_column].number()?)),
        _ => None,
    });
    let title = &table.columns[weight_column];
    let unit = match title.as_str() {
        name if name.ends_with("_ns") => Unit::Time,
        name if name.ends_with("bytes") => Unit::Bytes,
        _ if rows.clone().any(|(_, weight)| weight.fract() != 0.0) => Unit::Millionths,
        "weight" | "sum(samples.weight)" => unit_of_samples(&unfiltered.profile, query, table)?,
        _ => Unit::Count,
    };
    let scale = if unit == Unit::Millionths { MILLIONTHS } else { 1.0 };
    // The rows of a stack are added before they are rounded.
    let mut sums = FxHashMap::<StackId, f64>::default();
    for (stack, weight) in rows {
        *sums.entry(stack).or_default() += weight * scale;
    }
    if sums.values().map(|sum| sum.max(0.0)).sum::<f64>() >= (i64::MAX / 2) as f64 {
        return Err(Error::request("the weights add up to more than 64 bits hold. Divide them"));
    }
    let weights = sums.into_iter().map(|(stack, sum)| (stack, sum.round() as i64)).collect();
    let mut graph = fathom_calls::tree(&unfiltered.with_weights(weights), request);
    graph.header.unit = unit;
    graph.header.title = title.clone();
    Ok(graph)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;
    use fathom_schemas::units::weight;

    use super::*;
    use crate::model::testing::select;

    fn drawn(columns: &[&str], rows: Vec<Vec<Value>>) -> Result<String> {
        let request = TreeRequest::flame(&Default::default());
        let header = query_flame(&select("a 1\nb 1", ""), "", &Table::new(columns, rows), request)?.header;
        Ok(format!("{} {}", header.title, weight(header.total, header.unit)))
    }

    #[test]
    fn the_graph_has_the_column_of_weights_in_its_own_unit() {
        let sample = |event| row![0, 2_000_000_000, event, 17, 4];
        let columns = ["stack_id", "weight", "event", "line", "cpu"];
        assert_eq!(drawn(&columns, vec![sample("cpu_time")]).unwrap(), "weight 2.000s");
        assert!(drawn(&columns, vec![sample("cpu_time"), sample("page_faults")]).is_err());
        assert_eq!(drawn(&["stack_id", "n", "tid"], vec![row![0, 3, 99]]).unwrap(), "n 3");
        assert_eq!(drawn(&["stack_id", "part"], vec![row![0, 0.25], row![1, 0.125]]).unwrap(), "part 0.375");
    }
}
