//! `fathom share`: read-only links.

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use clap::{ArgGroup, Args};
use fathom_schemas::api;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::view::{Page, ViewState};
use fathom_store::Results;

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
                let runs: Vec<_> =
                    results.runs_of(&share).unwrap_or_default().iter().map(|run| run.id().to_owned()).collect();
                let created =
                    DateTime::from_timestamp_nanos(share.created_unix_ns).to_rfc3339_opts(SecondsFormat::Secs, true);
                row![&share.id, runs.join(" "), created, link(&address, &share)]
            };
            Table::new(&["id", "runs", "created_at", "link"], shares.into_iter().map(row))
        };
        if self.list {
            let table = table(results.shares());
            return Ok(self.printing.print(&table, || plain(&table))?);
        }
        let share = results.share(&self.runs.iter().map(|name| results.find(name)).collect::<Result<Vec<_>, _>>()?)?;
        match self.printing.format {
            crate::output::Format::Text => print(&format!("{}\n", link(&address, &share)))?,
            _ => self.printing.print(&table(vec![share.clone()]), String::new)?,
        }
        let audience = server.map_or_else(
            || "No server is running. The link works once `fathom serve` runs at that address.".to_owned(),
            |reach| reach.audience,
        );
        tell(&format!(
            "{audience}\nIts holder can read these runs, their source and command lines too. `fathom share --revoke {}` ends that.\n",
            share.id
        ));
        Ok(())
    }
}
