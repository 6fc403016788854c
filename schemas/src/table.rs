//! A table of plain values: the answer to a query, or a report before it is printed.

use serde::{Deserialize, Serialize};

use crate::text::csv_field;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// Only for what `Int` cannot hold.
    Large(u64),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// Whether a limit has left rows out.
    pub is_cut: bool,
}

impl Value {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Value::Int(value) => Some(value as f64),
            Value::Large(value) => Some(value as f64),
            Value::Float(value) => Some(value),
            Value::Null | Value::Bool(_) | Value::Text(_) => None,
        }
    }

    /// The value as unrounded text. Null is empty.
    pub fn text(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::Bool(value) => value.to_string(),
            Value::Int(value) => value.to_string(),
            Value::Large(value) => value.to_string(),
            Value::Float(value) => value.to_string(),
            Value::Text(text) => text.clone(),
        }
    }
}

macro_rules! values_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Value {
                Value::$variant(value.into())
            }
        }
    )*};
}
values_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, String => Text, &str => Text, &String => Text);

impl From<u64> for Value {
    fn from(value: u64) -> Value {
        i64::try_from(value).map_or(Value::Large(value), Value::Int)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

/// A row of values of any types that `Value` holds.
#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::table::Value::from($value)),*] };
}

/// The columns of weights in the SQL tables that have stacks.
const WEIGHT_COLUMNS: [&str; 4] = ["weight", "await_ns", "duration_ns", "bytes"];
/// Numeric columns that identify or locate something, and mean nothing when added up.
const IDENTIFYING_COLUMNS: [&str; 9] =
    ["line", "pid", "tid", "waker_tid", "cpu", "iteration", "address", "time_ns", "start_ns"];

impl Table {
    pub fn new(columns: &[&str], rows: impl IntoIterator<Item = Vec<Value>>) -> Table {
        Table {
            columns: columns.iter().map(|name| name.to_string()).collect(),
            rows: rows.into_iter().collect(),
            is_cut: false,
        }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|found| found == name)
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        let first = self.rows.iter().filter_map(|row| row.get(column)).find(|value| **value != Value::Null);
        first.is_some_and(|value| value.number().is_some())
    }

    /// The column of stacks and that of weights, if the table can be shown as a flame graph.
    pub fn flame_columns(&self) -> Option<(usize, usize)> {
        let stacks = self.column("stack_id")?;
        let known = WEIGHT_COLUMNS.iter().filter_map(|name| self.column(name)).find(|&column| self.is_numeric(column));
        let weights = known.or_else(|| self.last_value_column(stacks, &IDENTIFYING_COLUMNS))?;
        Some((stacks, weights))
    }

    /// The first column of times and the last other one of numbers, if the table can be shown as a chart.
    pub fn chart_columns(&self) -> Option<(usize, usize)> {
        let is_time = |name: &str| name.starts_with("time") || name == "start_ns";
        let times =
            (0..self.columns.len()).find(|&column| is_time(&self.columns[column]) && self.is_numeric(column))?;
        Some((times, self.last_value_column(times, &[])?))
    }

    /// Whether the column has numbers that measure something, unlike an id, a line or a moment.
    pub fn is_measure(&self, column: usize) -> bool {
        let name = self.columns[column].as_str();
        self.is_numeric(column) && !name.ends_with("_id") && !IDENTIFYING_COLUMNS.contains(&name)
    }

    /// The last numeric column that is not `key`, an id, or one of `excluded`.
    fn last_value_column(&self, key: usize, excluded: &[&str]) -> Option<usize> {
        let is_excluded = |name: &str| name.ends_with("_id") || excluded.contains(&name);
        (0..self.columns.len())
            .rfind(|&column| column != key && self.is_numeric(column) && !is_excluded(&self.columns[column]))
    }

    pub fn csv(&self) -> String {
        let field = |value: &Value| if let Value::Text(text) = value { csv_field(text) } else { value.text() };
        let header = self.columns.iter().map(|name| csv_field(name)).collect::<Vec<_>>();
        let rows = self.rows.iter().map(|row| row.iter().map(field).collect());
        std::iter::once(header).chain(rows).map(|fields| fields.join(",") + "\n").collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_guards_text_but_not_numbers_and_tells_null_from_empty() {
        let table = Table::new(&["a", "b", "c", "d"], [row!["-2+3", -2, "", None::<i64>]]);
        assert_eq!(table.csv(), "a,b,c,d\n'-2+3,-2,\"\",\n");
    }
}
