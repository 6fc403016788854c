//! Works out which tables and columns a run lacks because an earlier release recorded it.

#[cfg(test)]
pub(crate) mod growth_tests;

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::rows::TableDefinition;

/// The code of the diagnostic that lists them.
const NOT_RECORDED: &str = "not_recorded";

/// The tables of the current format version.
#[cfg(not(test))]
pub(crate) fn known_tables() -> &'static [TableDefinition] {
    fathom_schemas::stored::TABLES
}

/// This crate's unit tests run as a later release would, with one more table and one more column.
#[cfg(test)]
pub(crate) fn known_tables() -> &'static [TableDefinition] {
    &growth_tests::GROWN_TABLES
}

/// What the current format version has and a run has not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NotRecorded {
    /// Reading one of these fails with `Error::NotRecorded`, so that it cannot pass for an empty table.
    pub tables: Vec<&'static str>,
    /// Each as `table.column`. They are read as null.
    pub columns: Vec<String>,
}

impl NotRecorded {
    pub(crate) fn new(recorded_version: u32, has_table: impl Fn(&TableDefinition) -> bool) -> NotRecorded {
        let mut not_recorded = NotRecorded::default();
        for table in known_tables() {
            if !has_table(table) {
                not_recorded.tables.push(table.name);
                continue;
            }
            for column in table.added_columns {
                if column.since > recorded_version {
                    not_recorded.columns.push(format!("{}.{}", table.name, column.name));
                }
            }
        }
        not_recorded
    }

    /// Adds the diagnostic through which reports, views and SQL tell the user.
    pub(crate) fn report_in(&self, diagnostics: &mut Vec<Diagnostic>) {
        // A manifest that was rewritten from an opened run holds the list as that release made it.
        diagnostics.retain(|diagnostic| diagnostic.code != NOT_RECORDED);
        let tables = self.tables.iter().map(|table| format!("`{table}`"));
        let columns = self.columns.iter().map(|column| format!("`{column}`"));
        let names: Vec<String> = tables.chain(columns).collect();
        if !names.is_empty() {
            let message = format!("Not recorded, as the run is from an earlier release: {}.", names.join(", "));
            diagnostics.push(Diagnostic::info(NOT_RECORDED, message, "Record again if you need these."));
        }
    }
}
