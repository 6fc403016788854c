//! From an address and the `AWS_` variables to a store, and from a store's failure to its cause and fix.

use std::io::Write;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::time::Duration;

use fathom_store::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};

use crate::{Bucket, Layout};

const RETRIES: usize = 5;
/// It counts from a request's first try, so it is as long as a whole transfer may take.
const RETRY_PATIENCE: Duration = Duration::from_secs(3600);
/// Each is a way to get credentials. Without one, `object_store` would spend long on asking for an EC2 role.
const CREDENTIALS: [&[Key]; 5] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    &[Key::MetadataEndpoint],
];

/// Whether it is a URL and not a folder's path.
pub fn is_address(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// Takes the `AWS_` variables that are not empty. CI systems make empty ones of the secrets that they lack.
fn from_environment() -> std::result::Result<AmazonS3Builder, String> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut options = ClientOptions::new();
    if let Some(path) = variable("AWS_CA_BUNDLE") {
        let wrong = |cause: String| format!("the certificates in {path} cannot be read ({cause}). Check AWS_CA_BUNDLE");
        let bundle = std::fs::read(&path).map_err(|cause| wrong(cause.to_string()))?;
        let roots = Certificate::from_pem_bundle(&bundle).map_err(|cause| wrong(cause.to_string()))?;
        options = roots.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    if let Some(token) = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") {
        let path = file_with(&token).map_err(|cause| format!("{cause}. Set TMPDIR to a writable folder"))?;
        builder = builder.with_config(Key::ContainerAuthorizationTokenFile, path);
    }
    let names =
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| name.starts_with("AWS_"));
    let settings = names.filter_map(|name| Some((name.to_ascii_lowercase().parse::<Key>().ok()?, variable(&name)?)));
    Ok(settings.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
}

/// `object_store` takes a container's token only from a file. This one has no name, and lasts as long as the process.
fn file_with(token: &str) -> std::io::Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(token.as_bytes())?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
}

/// With its endpoint.
fn s3(name: &str) -> std::result::Result<(Arc<dyn ObjectStore>, String), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
        return Err("it names no bucket. Write it as s3://BUCKET/PREFIX".to_owned());
    }
    let builder = from_environment()?.with_bucket_name(name);
    let value = |key: &Key| builder.get_config_value(key);
    let is_unsigned = value(&Key::SkipSignature).is_some_and(|value| value == "true");
    if !is_unsigned && !CREDENTIALS.iter().any(|keys| keys.iter().all(|key| value(key).is_some())) {
        return Err("there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, as \
                    `eval \"$(aws configure export-credentials --format env)\"` does"
            .to_owned());
    }
    let endpoint = value(&Key::S3Endpoint).or_else(|| value(&Key::Endpoint)).unwrap_or_default();
    let is_web = |url: reqwest::Url| url.has_host() && ["http", "https"].contains(&url.scheme());
    if !endpoint.is_empty() && (endpoint.contains(char::is_whitespace) || !endpoint.parse().is_ok_and(is_web)) {
        return Err(format!("the endpoint `{endpoint}` is no URL. Set AWS_ENDPOINT_URL like https://HOST:PORT"));
    }
    #[expect(deprecated, reason = "ring builds with only a C compiler, though it has no post-quantum keys")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let is_plain = endpoint.starts_with("http://");
    // Such a server needs no certificates, and a machine may have none. A web identity is still exchanged over HTTPS.
    let needs_no_roots = (is_plain && value(&Key::WebIdentityTokenFile).is_none()).to_string();
    let is_plain = is_plain.to_string();
    // A large table may take any time, as long as it keeps coming.
    let settings = [
        (ClientConfigKey::AllowHttp, is_plain.as_str()),
        (ClientConfigKey::NoSystemCertificates, &needs_no_roots),
        (ClientConfigKey::Timeout, "1h"),
        (ClientConfigKey::ReadTimeout, "60s"),
    ];
    let builder =
        settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(Key::Client(key), value));
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_PATIENCE, ..RetryConfig::default() };
    let store = builder.with_retry(retry).build().map_err(|cause| format!("{cause}. Check the AWS_ variables"))?;
    Ok((Arc::new(store), endpoint))
}

impl Bucket {
    /// Takes `s3://BUCKET/PREFIX` or `file:///FOLDER`. It sends no request yet.
    pub fn at(address: &str) -> Result<Bucket> {
        let address = address.trim_end_matches('/');
        let wrong = |why: String| Error::Origin(format!("cannot use {address}: {why}"));
        let ((store, endpoint), prefix) = match address.split_once("://") {
            Some(("s3", rest)) => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                (s3(name).map_err(wrong)?, prefix)
            }
            Some(("file", path)) if path.starts_with('/') => {
                ((Arc::new(LocalFileSystem::new()) as _, String::new()), path)
            }
            _ => return Err(wrong("write it as s3://BUCKET/PREFIX, or as file:///FOLDER".to_owned())),
        };
        let prefix = Path::parse(prefix).map_err(|cause| wrong(format!("{cause}. Choose a plain prefix")))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        // It is never dropped, as that may not be done within another runtime.
        let runtime = Box::leak(Box::new(runtime.map_err(|cause| wrong(cause.to_string()))?)).handle().clone();
        Ok(Bucket { address: address.to_owned(), endpoint, store, layout: Layout(prefix), runtime })
    }
}

/// The innermost cause, or the server's own code for it, and the next step.
pub fn explain(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let (whole, innermost) = (error.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
    let code = whole.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once('<')?.0));
    let fix = match code {
        Some("NoSuchBucket") => "Check the bucket's name, or create it",
        Some("NoSuchKey") => "It may have been removed just now. `fathom list` shows the runs",
        Some("PermanentRedirect" | "AuthorizationHeaderMalformed") => "Set AWS_REGION to the bucket's region",
        _ if whole.contains("redirect without LOCATION") => "Set AWS_REGION to the bucket's region",
        _ if whole.contains("LocalFileSystem") => "Check the folder, your rights to it and its free space",
        _ if whole.contains("403 Forbidden") || whole.contains("401 Unauthorized") || code == Some("ExpiredToken") => {
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their rights to the bucket"
        }
        _ => "Check the network, AWS_ENDPOINT_URL and AWS_REGION, and try again",
    };
    let cause = code.map_or(innermost, |code| format!("the server answered {code}"));
    format!("{}. {fix}", fathom_schemas::text::clip(cause.trim(), 300))
}
