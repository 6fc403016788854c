//! The `--label` flags, and a run's provenance: its labels and the git commit of the working folder.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Args;
use fathom_schemas::history::{MAX_LABELS, Provenance, RunLabel};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Args, Serialize, Deserialize)]
pub struct LabelFlags {
    /// Tag the run, such as branch=main, to find it by in History. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<RunLabel>,
}

#[derive(Debug, Args)]
pub struct LabelFilter {
    /// Only the runs that have this label. Repeatable
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<RunLabel>,
}

fn git_commit() -> Option<String> {
    let mut git = Command::new("git");
    // CI often checks out as one user and builds as another. Trusting every directory is safe here, as `rev-parse`
    // runs nothing that a repository configures.
    git.args(["-c", "safe.directory=*", "rev-parse", "--quiet", "--verify", "HEAD"]).stdin(Stdio::null());
    let stdout = String::from_utf8(git.output().ok()?.stdout).ok()?;
    let hash = stdout.trim();
    let sha1_to_sha256_digits = 40..=64;
    let is_hash = sha1_to_sha256_digits.contains(&hash.len()) && hash.chars().all(|c| c.is_ascii_hexdigit());
    is_hash.then(|| hash.to_owned())
}

impl LabelFlags {
    pub fn provenance(&self) -> Result<Provenance> {
        ensure!(self.label.len() <= MAX_LABELS, "there are more than the limit of {MAX_LABELS} labels. Pass fewer");
        let labels = self.label.iter().map(|label| (label.key.clone(), label.value.clone())).collect();
        Ok(Provenance { labels, git_commit: git_commit() })
    }
}
