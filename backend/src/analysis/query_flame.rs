//! The flame graph of a query's rows.

use std::collections::BTreeSet;

use fathom_calls::TreeRequest;
use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::sql_string;
use fathom_schemas::units::{MILLIONTHS, Unit};

use crate::Result;
use crate::profile::Selection;

/// The unit of a column of samples' weights: that of the one event which the answer or the query names, or else of the
/// run's only sampled event.
fn unit_of_weights(whole: &Selection, query: &str, table: &Table) -> Result<Unit> {
    let profile = &whole.profile;
    let listed: BTreeSet<String> =
        table.column("event").iter().flat_map(|&column| table.rows.iter().map(move |row| row[column].text())).collect();
    if listed.len() > 1 {
        return Err("the rows are of several events, whose weights do not add up. Add `where event = …`"
            .to_owned()
            .into());
    }
    let is_named = |name: &String| match listed.is_empty() {
        true => query.contains(&sql_string(name)) || query.contains(&format!("event={name}")),
        false => listed.contains(name),
    };
    let named: Vec<_> = profile.events.iter().filter(|event| is_named(&event.name)).collect();
    Ok(match (&named[..], &profile.manifest().sampling.events[..]) {
        ([event], _) => event.measure(),
        ([], [event]) => event.measure(),
        _ => Unit::Count,
    })
}

/// `whole` is the run with no filter. The graph's title is the name of the column of weights.
pub fn query_flame(whole: &Selection, query: &str, table: &Table, request: TreeRequest) -> Result<Bulk<Node>> {
    let (stack, weight) =
        table.flame_columns().ok_or("a flame graph needs a `stack_id` column and a column of weights".to_owned())?;
    if table.is_cut {
        return Err("the query has too many rows for a flame graph. Add `group by stack_id`".to_owned().into());
    }
    let pair = |row: &Vec<Value>| match row[stack] {
        Value::Int(id) => Some((id as u32, row[weight].number()?)),
        _ => None,
    };
    let (rows, name) = (table.rows.iter().filter_map(pair), &table.columns[weight]);
    let unit = match name.as_str() {
        name if name.ends_with("_ns") => Unit::Time,
        name if name.ends_with("bytes") => Unit::Bytes,
        _ if rows.clone().any(|(_, value)| value.fract() != 0.0) => Unit::Millionths,
        "weight" | "sum(samples.weight)" => unit_of_weights(whole, query, table)?,
        _ => Unit::Count,
    };
    let scale = if unit == Unit::Millionths { MILLIONTHS } else { 1.0 };
    // The rows of a stack are added before they are rounded.
    let mut sums = rustc_hash::FxHashMap::<u32, f64>::default();
    rows.for_each(|(stack, value)| *sums.entry(stack).or_default() += value * scale);
    if sums.values().map(|sum| sum.max(0.0)).sum::<f64>() >= (i64::MAX / 2) as f64 {
        return Err("the weights add up to more than 64 bits hold. Divide them".to_owned().into());
    }
    let weights = sums.into_iter().map(|(stack, sum)| (stack, sum.round() as i64)).collect();
    let mut graph = fathom_calls::tree(&whole.with_weights(weights), request);
    (graph.header.unit, graph.header.title) = (unit, name.clone());
    Ok(graph)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;
    use fathom_schemas::units::weight;

    use super::*;
    use crate::profile::testing::select;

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
