//! Makes the reference pages under docs/ from the code, and fails when they are out of date.
//! `UPDATE_DOCS=1 cargo test` rewrites them.

use std::fs;
use std::path::Path;

use clap::CommandFactory;
use fathom_schemas::rows::Column;
use fathom_schemas::sql::type_name;

use crate::commands::Cli;

/// A page is written by hand up to this line.
const MARKER: &str = "<!-- The rest is generated: `UPDATE_DOCS=1 cargo test` rewrites it. -->\n";

/// Compares the part of the page after the marker with `generated`, or rewrites it under `UPDATE_DOCS`.
fn check(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    let current = fs::read_to_string(&path).unwrap();
    let wanted = format!("{}{MARKER}{generated}", current.split_once(MARKER).unwrap().0);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, wanted).unwrap();
    } else {
        assert!(current == wanted, "docs/{page} is out of date: run `UPDATE_DOCS=1 cargo test`");
    }
}

fn table(name: &str, description: &str, columns: &[Column]) -> String {
    let row = |column: &Column| {
        format!("| `{}` | {} | {} |\n", column.name, type_name(&column.data_type), column.description)
    };
    format!(
        "\n### `{name}`\n\n{description}\n\n| Column | Type | Meaning |\n|---|---|---|\n{}",
        columns.iter().map(row).collect::<String>()
    )
}

fn help_markdown(command: &mut clap::Command) -> String {
    if command.has_subcommands() {
        return command
            .get_subcommands_mut()
            .filter(|subcommand| !subcommand.is_hide_set() && subcommand.get_name() != "help")
            .map(help_markdown)
            .collect();
    }
    let text = command.clone().term_width(110).render_help().to_string();
    format!("\n### {}\n\n```text\n{text}```\n", command.get_bin_name().unwrap())
}

#[test]
fn the_command_reference_is_current() {
    let mut command = Cli::command();
    command.build();
    check("cli.md", &help_markdown(&mut command));
}

#[test]
fn the_sql_reference_is_current() {
    let tables = fathom_schemas::sql::tables();
    let sections = tables.iter().map(|sql_table| table(sql_table.name, sql_table.description, &sql_table.columns));
    check("sql.md", &sections.collect::<String>());
}

#[test]
fn the_buckets_reference_is_current() {
    use fathom_schemas::pushed::Pushed;
    use fathom_schemas::rows::Row;
    check("team.md", &table(Pushed::TABLE, Pushed::DESCRIPTION, &Pushed::columns()));
}

#[test]
fn the_storage_reference_is_current() {
    let tables = fathom_schemas::stored::all()
        .into_iter()
        .map(|(name, description, columns)| table(&format!("{name}.parquet"), description, &columns));
    check("storage.md", &tables.collect::<String>());
}
