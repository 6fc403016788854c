//! `fathom share`: makes, lists and revokes read-only links.

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use clap::{ArgGroup, Args};
use fathom_schemas::api;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::view::{Page, ViewState};
use fathom_store::{Results, Run};

use super::serve::DEFAULT_PORT;
use crate::output::{OutputFlags, plain, print_stderr};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("action").required(true))]
pub struct Share {
    /// The runs that the link opens. With two, it opens on a comparison of the second with the first
    #[arg(value_name = "RUN", group = "action")]
    runs: Vec<String>,
    /// Print the links that there are
    #[arg(long, group = "action")]
    list: bool,
    /// End a link, at once
    #[arg(long, value_name = "ID", group = "action")]
    revoke: Option<String>,
    /// Keep the credentials in command lines, and the program's output
    #[arg(long, conflicts_with_all = ["list", "revoke"])]
    with_secrets: bool,
    #[command(flatten)]
    output: OutputFlags,
}

fn link(address: &str, share: &api::Share) -> String {
    let mut view = ViewState::default();
    match share.runs.as_slice() {
        [run] => view = ViewState::of_run(run, Page::Summary),
        [base, new] => {
            view.page = Page::Compare;
            view.run = Some(new.clone());
            view.baseline.run = Some(base.clone());
        }
        _ => {}
    }
    format!("{address}?{}", view.query().with("share", [&share.token]))
}

fn name_or_id(run: &Run) -> String {
    run.manifest().ok().and_then(|manifest| manifest.name).unwrap_or_else(|| run.id().to_owned())
}

fn shares_table(results: &Results, address: &str, shares: &[api::Share]) -> Table {
    let mut rows = Vec::new();
    for share in shares {
        // Runs that have been removed are left out. A comparison's base comes first.
        let runs: Vec<Run> = share.runs.iter().filter_map(|uuid| results.find(uuid).ok()).collect();
        let ids: Vec<_> = runs.iter().map(Run::id).collect();
        let names: Vec<_> = runs.iter().map(name_or_id).collect();
        let secrets = if share.with_secrets { "shown" } else { "masked" };
        let created = DateTime::from_timestamp_nanos(share.created_unix_ns).to_rfc3339_opts(SecondsFormat::Secs, true);
        rows.push(row![&share.id, ids.join(" "), created, link(address, share), names.join(", "), secrets]);
    }
    Table::new(&["id", "runs", "created_at", "link", "names", "secrets"], rows)
}

impl Share {
    pub fn run(self, results: &Results) -> Result<()> {
        if let Some(id) = &self.revoke {
            results.revoke(id)?;
            print_stderr(&format!("Revoked {id}.\n"));
            return Ok(());
        }
        let server = results.server();
        let address =
            server.as_ref().map_or_else(|| format!("http://127.0.0.1:{DEFAULT_PORT}/"), |reach| reach.address.clone());
        if self.list {
            let table = shares_table(results, &address, &results.shares());
            return Ok(self.output.print(&table, || plain(&table))?);
        }
        let runs = self.runs.iter().map(|name| results.find(name)).collect::<Result<Vec<_>, _>>()?;
        let share = results.share(&runs, self.with_secrets)?;
        let table = shares_table(results, &address, std::slice::from_ref(&share));
        self.output.print(&table, || format!("{}\n", link(&address, &share)))?;
        let audience = server.map_or_else(
            || "No server is running. The link works once `fathom serve` runs at that address.".to_owned(),
            |reach| reach.audience,
        );
        let secrets = if share.with_secrets {
            "That includes credentials and the program's output."
        } else {
            "Credentials are masked, and the program's output is left out."
        };
        print_stderr(&format!(
            "{audience}\nIts holder can read these runs, their source and command lines too. {secrets}\n\
             `fathom share --revoke {}` ends the link.\n",
            share.id
        ));
        Ok(())
    }
}
