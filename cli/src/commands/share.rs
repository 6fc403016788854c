//! `fathom share`: read-only links.

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use clap::{ArgGroup, Args};
use fathom_schemas::api;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::view::{Page, ViewState};
use fathom_store::{Results, Run};

use super::serve::DEFAULT_PORT;
use crate::output::{Printing, plain, print, tell};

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
    printing: Printing,
}

fn link(address: &str, share: &api::Share) -> String {
    let mut view = ViewState::default();
    match share.runs.as_slice() {
        [run] => view = ViewState::of_run(run, Page::Summary),
        [base, new] => {
            (view.page, view.run, view.baseline.run) = (Page::Compare, Some(new.clone()), Some(base.clone()))
        }
        _ => {}
    }
    format!("{address}?{}", view.query().with("share", [&share.token]))
}

/// Those that are still there, with a comparison's base first.
fn runs_in_order(results: &Results, share: &api::Share) -> Vec<Run> {
    share.runs.iter().filter_map(|uuid| results.find(uuid).ok()).collect()
}

impl Share {
    pub fn run(self, results: &Results) -> Result<()> {
        if let Some(id) = &self.revoke {
            results.revoke(id)?;
            tell(&format!("Revoked {id}.\n"));
            return Ok(());
        }
        let server = results.server();
        let address =
            server.as_ref().map_or_else(|| format!("http://127.0.0.1:{DEFAULT_PORT}/"), |reach| reach.address.clone());
        let table = |shares: Vec<api::Share>| {
            let row = |share: api::Share| {
                let runs = runs_in_order(results, &share);
                let ids: Vec<_> = runs.iter().map(Run::id).collect();
                let name = |run: &Run| {
                    run.manifest().ok().and_then(|manifest| manifest.name).unwrap_or_else(|| run.id().to_owned())
                };
                let names: Vec<_> = runs.iter().map(name).collect();
                let secrets = if share.with_secrets { "shown" } else { "masked" };
                let created =
                    DateTime::from_timestamp_nanos(share.created_unix_ns).to_rfc3339_opts(SecondsFormat::Secs, true);
                row![&share.id, ids.join(" "), created, link(&address, &share), names.join(", "), secrets]
            };
            Table::new(&["id", "runs", "created_at", "link", "names", "secrets"], shares.into_iter().map(row))
        };
        if self.list {
            let table = table(results.shares());
            return Ok(self.printing.print(&table, || plain(&table))?);
        }
        let runs = self.runs.iter().map(|name| results.find(name)).collect::<Result<Vec<_>, _>>()?;
        let share = results.share(&runs, self.with_secrets)?;
        match self.printing.format {
            crate::output::Format::Text => print(&format!("{}\n", link(&address, &share)))?,
            _ => self.printing.print(&table(vec![share.clone()]), String::new)?,
        }
        let audience = server.map_or_else(
            || "No server is running. The link works once `fathom serve` runs at that address.".to_owned(),
            |reach| reach.audience,
        );
        let secrets = if share.with_secrets {
            "That includes credentials and the program's output."
        } else {
            "Credentials are masked, and the program's output is left out."
        };
        tell(&format!(
            "{audience}\nIts holder can read these runs, their source and command lines too. {secrets}\n`fathom share --revoke {}` ends the link.\n",
            share.id
        ));
        Ok(())
    }
}
