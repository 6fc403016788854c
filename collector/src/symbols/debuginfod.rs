//! Downloads debug files by build id, under one time limit for a whole run, into the cache that gdb uses too.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, io};

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashSet;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::binary::open_regular;
use fathom_store::Log;

const NOT_FOUND: u16 = 404;
const MAX_FILE_BYTES: u64 = 4 << 30;
/// As in elfutils, an empty file in the cache says that no server had it, and holds for this long.
const MISS_LIFE: Duration = Duration::from_secs(600);

/// The servers of `DEBUGINFOD_URLS`, without and with a demand for signatures. That holds from `ima:enforcing` on.
fn servers_in(words: &[String]) -> [Vec<String>; 2] {
    let (mut servers, mut is_enforcing) = ([Vec::new(), Vec::new()], false);
    for word in words {
        match word.strip_prefix("ima:") {
            Some(policy) => is_enforcing = policy == "enforcing",
            None => servers[usize::from(is_enforcing)].extend(word.contains("://").then(|| word.clone())),
        }
    }
    servers
}

/// The address may have a password in it.
fn public_part(server: &str) -> &str {
    server.rsplit('@').next().unwrap_or_default()
}

pub struct Debuginfod {
    /// A server that fails is taken off this list.
    servers: Vec<String>,
    /// Those whose files must have their signatures checked, which Fathom cannot do.
    signed_servers: Vec<String>,
    headers: Vec<(String, String)>,
    cache: Option<PathBuf>,
    time_left: Duration,
    asked: FxHashSet<String>,
    failure: Option<String>,
    /// Whether a file is missing that one of the signed servers may have.
    has_passed_over: bool,
    log: Log,
}

impl Debuginfod {
    pub fn new(search: &DebugSearch, log: Log) -> Debuginfod {
        let [servers, signed_servers] = servers_in(&search.debuginfod_urls);
        let headers =
            search.debuginfod_headers.as_ref().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let headers = headers.lines().filter_map(|line| line.split_once(':'));
        Debuginfod {
            servers,
            signed_servers,
            headers: headers.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect(),
            cache: search.debuginfod_cache.as_ref().map(PathBuf::from),
            time_left: Duration::from_secs(search.debuginfod_seconds.min(86_400)),
            asked: FxHashSet::default(),
            failure: None,
            has_passed_over: false,
            log,
        }
    }

    /// The path of the debug file with this build id, downloaded if need be.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        // A stored run supplies the id, and it becomes part of a path.
        build_id.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
        let path = self.cache.as_ref()?.join(build_id).join("debuginfo");
        let is_cached = || path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let is_known_miss = || {
            path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age < MISS_LIFE))
        };
        if !is_cached() && !is_known_miss() && self.asked.insert(build_id.to_owned()) {
            self.ask_servers(build_id, &path);
        }
        is_cached().then_some(path)
    }

    fn ask_servers(&mut self, build_id: &str, path: &Path) {
        for server in self.servers.clone() {
            let (started, url) =
                (Instant::now(), format!("{}/buildid/{build_id}/debuginfo", server.trim_end_matches('/')));
            let outcome = self.download(&url, path);
            self.time_left = self.time_left.saturating_sub(started.elapsed());
            match outcome {
                Ok(()) => return,
                Err(ureq::Error::StatusCode(NOT_FOUND)) => {}
                Err(cause) => {
                    let failure = format!("{} failed ({cause})", public_part(&server));
                    self.log.warn(format_args!("debuginfod: {failure}"));
                    self.failure.get_or_insert(failure);
                    self.servers.retain(|other| *other != server);
                }
            }
        }
        self.has_passed_over |= !self.signed_servers.is_empty();
        // gdb reads this cache, and may yet get the file from a server that has not answered us.
        if !self.servers.is_empty() && self.failure.is_none() && !self.has_passed_over {
            let _ = keep(&mut io::empty(), path);
        }
    }

    #[expect(
        deprecated,
        reason = "ring builds with only a C compiler, and public debug files need no post-quantum keys"
    )]
    fn download(&self, url: &str, path: &Path) -> Result<(), ureq::Error> {
        if let Some(file) = url.strip_prefix("file://") {
            let (mut file, _) = open_regular(Path::new(file)).map_err(|_| ureq::Error::StatusCode(NOT_FOUND))?;
            return Ok(keep(&mut file, path)?);
        }
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(ROOTS.clone()).build();
        let limit = self.time_left.max(Duration::from_millis(1));
        let agent = ureq::Agent::config_builder().timeout_global(Some(limit)).tls_config(tls).build().new_agent();
        let request = self.headers.iter().fold(agent.get(url), |request, (name, value)| request.header(name, value));
        Ok(keep(&mut request.call()?.body_mut().with_config().limit(MAX_FILE_BYTES).reader(), path)?)
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let (what, fix) = match (&self.failure, self.signed_servers.first().filter(|_| self.has_passed_over)) {
            (Some(failure), _) => (
                failure.clone(),
                "Check DEBUGINFOD_URLS, or allow more seconds: `DEBUGINFOD_MAXTIME=300 fathom finalize RUN`.",
            ),
            (None, server) => (
                format!("{} is under `ima:enforcing`, and Fathom cannot check signatures", public_part(server?)),
                "Fetch them with `debuginfod-find debuginfo FILE`, which fills the same cache, then run `fathom finalize RUN`.",
            ),
        };
        let message = format!("The debuginfod server {what}, so some debug files were not fetched.");
        Some(Diagnostic::warning("debuginfod_failed", message, fix))
    }
}

/// The system's, so that a company's own authority counts. A system without any gets Mozilla's.
static ROOTS: LazyLock<RootCerts> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs().certs;
    let found: Vec<_> = found.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    if found.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&found) }
});

fn keep(content: &mut impl io::Read, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(content, &mut draft)?;
    draft.persist(path).map(drop).map_err(io::Error::from)
}
