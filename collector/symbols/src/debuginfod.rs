//! Downloads debug files by build id, under one time limit for a whole run, into the cache that gdb uses too.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, io};

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use fathom_store::Log;
use rustc_hash::FxHashSet;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::open_regular;

const NOT_FOUND: u16 = 404;
const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_TOTAL_TIME: Duration = Duration::from_secs(24 * 3600);
/// As in elfutils, an empty file in the cache says that no server had the file, and holds for this long.
const CACHED_MISS_LIFETIME: Duration = Duration::from_secs(600);

/// The certificate authorities that are trusted: the system's, so that a company's own counts. A system without any
/// gets Mozilla's.
static ROOT_CERTIFICATES: LazyLock<RootCerts> = LazyLock::new(|| {
    let native = rustls_native_certs::load_native_certs().certs;
    let certificates: Vec<_> = native.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    if certificates.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&certificates) }
});

pub struct Debuginfod {
    servers: Servers,
    /// Names and values, for every request.
    headers: Vec<(String, String)>,
    cache_folder: Option<PathBuf>,
    time_left: Duration,
    requested_build_ids: FxHashSet<String>,
    first_failure: Option<String>,
    /// Whether a file is missing that one of the servers with signatures may have.
    has_skipped_signed_server: bool,
    log: Log,
}

#[derive(Default)]
struct Servers {
    /// The servers to ask. One that fails is taken off this list.
    usable: Vec<String>,
    /// The servers whose files must have their signatures checked, which Fathom cannot do.
    signed: Vec<String>,
}

impl Servers {
    /// Parses the words of `DEBUGINFOD_URLS`. An `ima:` word sets the signature policy of the servers after it.
    fn parse(words: &[String]) -> Servers {
        let mut servers = Servers::default();
        let mut needs_signatures = false;
        for word in words {
            if let Some(policy) = word.strip_prefix("ima:") {
                needs_signatures = policy == "enforcing";
            } else if word.contains("://") {
                let list = if needs_signatures { &mut servers.signed } else { &mut servers.usable };
                list.push(word.clone());
            }
        }
        servers
    }
}

impl Debuginfod {
    pub fn new(search: &DebugSearch, log: Log) -> Debuginfod {
        Debuginfod {
            servers: Servers::parse(&search.debuginfod_urls),
            headers: search.debuginfod_headers.as_deref().map(read_headers).unwrap_or_default(),
            cache_folder: search.debuginfod_cache.as_ref().map(PathBuf::from),
            time_left: Duration::from_secs(search.debuginfod_seconds).min(MAX_TOTAL_TIME),
            requested_build_ids: FxHashSet::default(),
            first_failure: None,
            has_skipped_signed_server: false,
            log,
        }
    }

    /// The path of the debug file with this build id, downloaded if need be.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        // A stored run supplies the id, and it becomes part of a path.
        if !build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let path = self.cache_folder.as_ref()?.join(build_id).join("debuginfo");
        if has_contents(&path) {
            return Some(path);
        }
        if !is_recent_miss(&path) && self.requested_build_ids.insert(build_id.to_owned()) {
            self.query_servers(build_id, &path);
        }
        has_contents(&path).then_some(path)
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let warning = |what: &str, fix| {
            let message = format!("The debuginfod server {what}, so some debug files were not fetched.");
            Diagnostic::warning("debuginfod_failed", message, fix)
        };
        if let Some(failure) = &self.first_failure {
            let fix = "Check DEBUGINFOD_URLS, or allow more seconds: `DEBUGINFOD_MAXTIME=300 fathom finalize RUN`.";
            return Some(warning(failure, fix));
        }
        if !self.has_skipped_signed_server {
            return None;
        }
        let server = without_credentials(self.servers.signed.first()?);
        let fix = "Fetch them with `debuginfod-find debuginfo FILE`, which fills the same cache, \
                   then run `fathom finalize RUN`.";
        Some(warning(&format!("{server} is under `ima:enforcing`, and Fathom cannot check signatures"), fix))
    }

    fn query_servers(&mut self, build_id: &str, path: &Path) {
        for server in self.servers.usable.clone() {
            let url = format!("{}/buildid/{build_id}/debuginfo", server.trim_end_matches('/'));
            let started = Instant::now();
            let outcome = self.download(&url, path);
            self.time_left = self.time_left.saturating_sub(started.elapsed());
            match outcome {
                Ok(()) => return,
                Err(ureq::Error::StatusCode(NOT_FOUND)) => {}
                Err(cause) => self.drop_server(&server, &cause),
            }
        }
        if !self.servers.signed.is_empty() {
            self.has_skipped_signed_server = true;
        }
        // gdb reads this cache too, so a miss is recorded only if every server has said that it lacks the file.
        if !self.servers.usable.is_empty() && self.first_failure.is_none() && !self.has_skipped_signed_server {
            let _ = write_atomically(&mut io::empty(), path);
        }
    }

    fn drop_server(&mut self, server: &str, cause: &ureq::Error) {
        let failure = format!("{} failed ({cause})", without_credentials(server));
        self.log.warn(format_args!("debuginfod: {failure}"));
        self.first_failure.get_or_insert(failure);
        self.servers.usable.retain(|other| other != server);
    }

    fn download(&self, url: &str, path: &Path) -> Result<(), ureq::Error> {
        if let Some(local) = url.strip_prefix("file://") {
            let (mut file, _) = open_regular(Path::new(local)).map_err(|_| ureq::Error::StatusCode(NOT_FOUND))?;
            return Ok(write_atomically(&mut file, path)?);
        }
        let mut request = http_client(self.time_left).get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut response = request.call()?;
        let mut body = response.body_mut().with_config().limit(MAX_FILE_BYTES).reader();
        Ok(write_atomically(&mut body, path)?)
    }
}

#[expect(deprecated, reason = "ring builds with only a C compiler, and public debug files need no post-quantum keys")]
fn http_client(time_left: Duration) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(ROOT_CERTIFICATES.clone())
        .build();
    let timeout = time_left.max(Duration::from_millis(1));
    ureq::Agent::config_builder().timeout_global(Some(timeout)).tls_config(tls).build().new_agent()
}

/// Reads a file with a `Name: value` on each line.
fn read_headers(path: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let headers = text.lines().filter_map(|line| line.split_once(':'));
    headers.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect()
}

/// The part of a URL after any `@`, before which it may have a password.
fn without_credentials(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or_default()
}

fn has_contents(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.len() > 0)
}

fn is_recent_miss(empty_file: &Path) -> bool {
    let Ok(modified) = empty_file.metadata().and_then(|metadata| metadata.modified()) else { return false };
    modified.elapsed().is_ok_and(|age| age < CACHED_MISS_LIFETIME)
}

fn write_atomically(content: &mut impl io::Read, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(content, &mut temporary)?;
    temporary.persist(path)?;
    Ok(())
}
