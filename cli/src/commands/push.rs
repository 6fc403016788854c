//! `fathom push`: uploads a run to a bucket.

use anyhow::Result;
use clap::Args;
use fathom_bucket::{Bucket, Outcome};
use fathom_store::Results;

use super::find_run;
use crate::output::{print, print_stderr};
use crate::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  fathom push last s3://profiles/shop
  fathom serve --results s3://profiles/shop

It prints the run's id in the bucket. Credentials, region and endpoint come from the usual AWS_ variables.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Push {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    /// s3://BUCKET/PREFIX, or file:///FOLDER for the same layout on a shared disk
    address: String,
    /// Keep the credentials in command lines, and the program's output
    #[arg(long)]
    with_secrets: bool,
}

impl Push {
    pub fn run(self, results: &Results) -> Result<()> {
        let bucket = Bucket::at(&self.address)?;
        let run = find_run(results, &self.run)?;
        let progress = Progress::start(&format!("Pushing {}", run.id()));
        let (id, verb) = match bucket.push(&run.clone().with_redaction(!self.with_secrets))? {
            Outcome::Uploaded(id) => (id, "is now"),
            Outcome::AlreadyThere(id) => (id, "was already"),
        };
        drop(progress);
        print(&format!("{id}\n"))?;
        print_stderr(&format!("{} {verb} in {}, as {id}.\n", run.id(), self.address));
        Ok(())
    }
}
