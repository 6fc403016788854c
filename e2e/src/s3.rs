//! A real S3 server on loopback, and a relay before it that drops connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use tempfile::TempDir;

use crate::{Bench, Running, has_tool, wait_until};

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
        has_tool("weed").then_some(())?;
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
    /// Its commands reach S3 at this port of loopback, and nowhere else.
    pub fn with_s3(self, port: u16) -> Bench {
        self.with_variable("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
            .with_variable("AWS_ACCESS_KEY_ID", "team")
            .with_variable("AWS_SECRET_ACCESS_KEY", "secret")
            .with_variable("NO_PROXY", "127.0.0.1")
    }
}

/// Passes connections on to a port.
pub struct Relay {
    pub port: u16,
    /// Bytes in either direction until the cut.
    room: Arc<AtomicI64>,
    /// How many connections are cut from then on.
    cuts: Arc<AtomicI64>,
}

impl Relay {
    pub fn to(target: u16) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay { port: listener.local_addr().unwrap().port(), room: Arc::default(), cuts: Arc::default() };
        let (room, cuts) = (relay.room.clone(), relay.cuts.clone());
        let pump = move |from: &TcpStream, to: &TcpStream| {
            let (mut from, mut to, room, cuts) =
                (from.try_clone().unwrap(), to.try_clone().unwrap(), room.clone(), cuts.clone());
            std::thread::spawn(move || {
                let mut bytes = [0; 16_384];
                while let Ok(count @ 1..) = from.read(&mut bytes) {
                    let is_cut = room.fetch_sub(count as i64, SeqCst) < count as i64 && cuts.fetch_sub(1, SeqCst) > 0;
                    if to.write_all(&bytes[..if is_cut { count / 2 } else { count }]).is_err() || is_cut {
                        break;
                    }
                }
                let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            });
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
                pump(&client, &server);
                pump(&server, &client);
            }
        });
        relay
    }

    /// After `bytes` more, the next `cuts` connections that carry anything break in the middle of it.
    pub fn cut(&self, bytes: i64, cuts: i64) {
        self.room.store(bytes, SeqCst);
        self.cuts.store(cuts, SeqCst);
    }

    pub fn has_cut_all(&self) -> bool {
        self.cuts.load(SeqCst) <= 0
    }

    /// The bytes that have passed since `cut(0, 0)`.
    pub fn passed(&self) -> i64 {
        -self.room.load(SeqCst)
    }
}
