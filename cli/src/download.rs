//! The HTTP client that debug files are downloaded with.

use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

const NOT_FOUND: u16 = 404;
const MAX_FILE_BYTES: u64 = 4 << 30;

/// The certificate authorities that are trusted: the system's, so that a company's own counts. A system without any
/// gets Mozilla's.
static ROOT_CERTIFICATES: LazyLock<RootCerts> = LazyLock::new(|| {
    let native = rustls_native_certs::load_native_certs().certs;
    let certificates: Vec<_> = native.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    if certificates.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&certificates) }
});

/// The body of a URL. None if the server lacks it.
pub fn get(url: &str, headers: &[(String, String)], time_left: Duration) -> io::Result<Option<Box<dyn Read>>> {
    let mut request = http_client(time_left).get(url);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    match request.call() {
        Ok(response) => Ok(Some(Box::new(response.into_body().into_with_config().limit(MAX_FILE_BYTES).reader()))),
        Err(ureq::Error::StatusCode(NOT_FOUND)) => Ok(None),
        Err(cause) => Err(io::Error::other(cause)),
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
