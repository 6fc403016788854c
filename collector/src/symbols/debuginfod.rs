//! Downloads debug files by build id, under one time limit for a whole run, into the cache that gdb uses too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashSet;
use ureq::tls::TlsConfig;

use crate::log::Log;

const MAX_FILE_BYTES: u64 = 4 << 30;

pub struct Debuginfod {
    /// A server that fails is taken off this list.
    servers: Vec<String>,
    cache: Option<PathBuf>,
    time_left: Duration,
    asked: FxHashSet<String>,
    failure: Option<String>,
    log: Log,
}

impl Debuginfod {
    pub fn new(search: &DebugSearch, log: Log) -> Debuginfod {
        Debuginfod {
            servers: search.debuginfod_urls.iter().filter(|url| url.contains("://")).cloned().collect(),
            cache: search.debuginfod_cache.as_ref().map(PathBuf::from),
            time_left: Duration::from_secs(search.debuginfod_seconds.min(86_400)),
            asked: FxHashSet::default(),
            failure: None,
            log,
        }
    }

    /// The path of the debug file with this build id, downloaded if need be.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        // A stored run supplies the id, and it becomes part of a path.
        build_id.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
        let path = self.cache.as_ref()?.join(build_id).join("debuginfo");
        let is_cached = || path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if !is_cached() && self.asked.insert(build_id.to_owned()) {
            for server in self.servers.clone() {
                let started = Instant::now();
                let outcome = download(
                    &format!("{}/buildid/{build_id}/debuginfo", server.trim_end_matches('/')),
                    &path,
                    self.time_left,
                );
                self.time_left = self.time_left.saturating_sub(started.elapsed());
                match outcome {
                    Ok(()) => break,
                    Err(ureq::Error::StatusCode(404)) => {}
                    Err(cause) => {
                        // The address may have a password in it.
                        let failure = format!("{} failed ({cause})", server.rsplit('@').next().unwrap_or_default());
                        self.log.warn(format_args!("debuginfod: {failure}"));
                        self.failure.get_or_insert(failure);
                        self.servers.retain(|other| *other != server);
                    }
                }
            }
        }
        is_cached().then_some(path)
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let message =
            format!("The debuginfod server {}, so some debug files were not fetched.", self.failure.as_ref()?);
        let fix = "Check DEBUGINFOD_URLS, or allow more seconds: `DEBUGINFOD_MAXTIME=300 fathom finalize RUN`.";
        Some(Diagnostic::warning("debuginfod_failed", message, fix))
    }
}

#[expect(deprecated, reason = "ring builds with only a C compiler, and public debug files need no post-quantum keys")]
fn download(url: &str, path: &Path, limit: Duration) -> Result<(), ureq::Error> {
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config =
        ureq::Agent::config_builder().timeout_global(Some(limit.max(Duration::from_millis(1)))).tls_config(tls.build());
    let mut response = config.build().new_agent().get(url).call()?;
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.body_mut().with_config().limit(MAX_FILE_BYTES).reader(), &mut draft)?;
    draft.persist(path).map_err(io::Error::from)?;
    Ok(())
}
