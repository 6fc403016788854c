//! A real S3 server on loopback, and a relay in front of it that drops connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use tempfile::TempDir;

use crate::bench::Bench;
use crate::process::{Running, wait_until};
use crate::requirements::has_tool;

const IDENTITIES: &str = r#"{"identities": [
    {"name": "team", "credentials": [{"accessKey": "team", "secretKey": "secret"}], "actions": ["Admin", "Read", "List", "Write"]}
]}"#;

/// SeaweedFS, with an empty bucket named `profiles`.
pub struct S3 {
    _process: Running,
    _folder: TempDir,
    pub port: u16,
    filer_port: u16,
}

fn request(method: &str, url: &str) -> Option<serde_json::Value> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let request = ureq::http::Request::builder().method(method).uri(url).header("Accept", "application/json");
    let text = agent.run(request.body("").unwrap()).ok()?.body_mut().read_to_string().ok()?;
    Some(serde_json::from_str(&text).unwrap_or_default())
}

impl S3 {
    /// None is a skip.
    pub fn start() -> Option<S3> {
        if !has_tool("weed") {
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("identities.json"), IDENTITIES).unwrap();
        let mut weed = Command::new("weed");
        weed.current_dir(&folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        weed.args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.peers=none",
            "-master.telemetry=false",
        ]);
        weed.args(["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=100MiB"]);
        weed.args([
            "-s3",
            "-s3.config=identities.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3",
            "-filer.localSocket=filer",
        ]);
        // Below the range that the kernel takes ports from, so that no connection gets one meanwhile.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let ports: Vec<u16> =
            (20_000 + (std::process::id() % 600) as u16 * 10..30_000).filter(is_free).take(8).collect();
        for (part, pair) in ["s3", "filer", "master", "volume"].iter().zip(ports.chunks(2)) {
            weed.args([format!("-{part}.port={}", pair[0]), format!("-{part}.port.grpc={}", pair[1])]);
        }
        let s3 = S3 { _process: Running::start(&mut weed), _folder: folder, port: ports[0], filer_port: ports[2] };
        wait_until("the S3 server is up", || request("GET", &format!("http://127.0.0.1:{}/status", s3.port)).is_some());
        wait_until("it has a bucket", || request("POST", &s3.filer_url("")).is_some());
        Some(s3)
    }

    fn filer_url(&self, folder: &str) -> String {
        format!("http://127.0.0.1:{}/buckets/profiles/{folder}", self.filer_port)
    }

    /// The keys under a folder that ends in a slash, as the server itself has them.
    pub fn keys(&self, folder: &str) -> Vec<String> {
        let listing = request("GET", &self.filer_url(folder)).unwrap_or_default();
        let keys = listing["Entries"].as_array().into_iter().flatten().flat_map(|entry| {
            let key = entry["FullPath"].as_str().unwrap().trim_start_matches("/buckets/profiles/");
            let is_folder = entry["Mode"].as_u64().unwrap() >> 31 == 1;
            if is_folder { self.keys(&format!("{key}/")) } else { vec![key.to_owned()] }
        });
        keys.collect()
    }
}

impl Bench {
    /// Points the bench's commands at the S3 server on this loopback port.
    pub fn with_s3(self, port: u16) -> Bench {
        self.with_variable("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
            .with_variable("AWS_ACCESS_KEY_ID", "team")
            .with_variable("AWS_SECRET_ACCESS_KEY", "secret")
            .with_variable("NO_PROXY", "127.0.0.1")
    }
}

/// A TCP proxy on loopback that can break connections after a number of bytes.
pub struct Relay {
    pub port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    /// Counts down with the bytes of both directions, and goes on below 0.
    bytes_until_cut: AtomicI64,
    /// How many connections are still to be broken once those bytes have passed.
    cuts_left: AtomicI64,
}

impl Faults {
    /// Counts a chunk, and returns whether its connection is to break.
    fn cuts_chunk(&self, length: i64) -> bool {
        let is_past_limit = self.bytes_until_cut.fetch_sub(length, SeqCst) < length;
        is_past_limit && self.cuts_left.fetch_sub(1, SeqCst) > 0
    }
}

/// Copies one direction of a connection, on a thread of its own.
fn forward(from: &TcpStream, to: &TcpStream, faults: Arc<Faults>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 16_384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let is_cut = faults.cuts_chunk(length as i64);
            let forwarded = if is_cut { length / 2 } else { length };
            if to.write_all(&buffer[..forwarded]).is_err() || is_cut {
                break;
            }
        }
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    });
}

impl Relay {
    pub fn to(server_port: u16) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let faults = Arc::new(Faults::default());
        let relay = Relay { port: listener.local_addr().unwrap().port(), faults: faults.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { return };
                forward(&client, &server, faults.clone());
                forward(&server, &client, faults.clone());
            }
        });
        relay
    }

    /// After `bytes` more, the next `cuts` connections that carry a chunk break in the middle of it.
    pub fn cut(&self, bytes: i64, cuts: i64) {
        self.faults.bytes_until_cut.store(bytes, SeqCst);
        self.faults.cuts_left.store(cuts, SeqCst);
    }

    pub fn has_cut_all(&self) -> bool {
        self.faults.cuts_left.load(SeqCst) <= 0
    }

    /// The bytes that have passed since `cut(0, 0)`.
    pub fn passed(&self) -> i64 {
        -self.faults.bytes_until_cut.load(SeqCst)
    }
}
