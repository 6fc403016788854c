//! The shared links of a results folder: a file each, so that every server and command sees a change at once.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use fathom_schemas::api::{Reach, Share};

use crate::{Error, Result, Results, Run};

const SERVER_PREFIX: &str = ".server-";

/// Tells `fathom share` where a server is, for as long as it is held.
pub struct Presence(PathBuf, #[expect(dead_code, reason = "held for its lock")] File);

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Results {
    /// None where the folder cannot be written to.
    pub fn announce_server(&self, reach: &Reach) -> Option<Presence> {
        let path = self.path().join(format!("{SERVER_PREFIX}{}", std::process::id()));
        let mut file = fs::create_dir_all(self.path()).and_then(|()| File::create(&path)).ok()?;
        file.lock().and_then(|()| file.write_all(&serde_json::to_vec(reach)?)).ok()?;
        Some(Presence(path, file))
    }

    /// A running server of this folder, one that others can reach if there is any. It clears away what killed ones left.
    pub fn server(&self) -> Option<Reach> {
        let entries = fs::read_dir(self.path())
            .ok()?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(SERVER_PREFIX));
        let running = entries.filter_map(|entry| {
            let (file, reach) =
                (File::open(entry.path()).ok()?, serde_json::from_slice::<Reach>(&fs::read(entry.path()).ok()?).ok()?);
            if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
                Some(reach)
            } else {
                fs::remove_file(entry.path()).ok().and(None)
            }
        });
        running.max_by_key(|reach| reach.is_public)
    }

    fn shares_path(&self) -> PathBuf {
        self.path().join(".shares")
    }

    /// Oldest first.
    pub fn shares(&self) -> Vec<Share> {
        let files = fs::read_dir(self.shares_path()).into_iter().flatten().flatten();
        let mut shares: Vec<Share> =
            files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok()).collect();
        shares.sort_by_key(|share| share.created_unix_ns);
        shares
    }

    /// Of two runs, the base comes first.
    pub fn share(&self, runs: &[Run], with_secrets: bool) -> Result<Share> {
        let [mut id, token] = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string());
        id.truncate(8);
        let mut runs = runs.iter().map(|run| Ok(run.manifest()?.uuid)).collect::<Result<Vec<_>>>()?;
        runs.dedup();
        let share = Share {
            id,
            token,
            runs,
            with_secrets,
            created_unix_ns: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64,
        };
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.shares_path())?;
            fs::write(self.shares_path().join(&share.id), serde_json::to_vec_pretty(&share)?)
        };
        write().map_err(Error::writing(&self.shares_path())).map(|()| share)
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        self.shares().iter().find(|share| share.id == id).ok_or_else(|| Error::UnknownShare(id.to_owned()))?;
        fs::remove_file(self.shares_path().join(id)).map_err(Error::writing(&self.shares_path()))
    }

    /// Those of its runs that are still there.
    pub fn runs_of(&self, share: &Share) -> Result<Vec<Run>> {
        let mut runs = self.runs()?;
        runs.retain(|run| run.manifest().is_ok_and(|manifest| share.runs.contains(&manifest.uuid)));
        Ok(runs)
    }
}
