//! A real `fathom serve`, and requests to it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::rows::from_ipc;

pub struct Server {
    child: Child,
    origin: String,
    token: String,
    agent: ureq::Agent,
}

impl Server {
    pub fn start(fathom: &Path, results: &Path) -> Server {
        let mut command = Command::new(fathom);
        command.args(["serve", "--no-open", "--port", "0", "--results"]).arg(results);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut link = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut link).unwrap();
        let (origin, token) = link.trim().split_once("/?token=").unwrap();
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        Server { child, origin: origin.to_owned(), token: token.to_owned(), agent }
    }

    pub fn get(&self, path: &str) -> Vec<u8> {
        let request = self.agent.get(format!("{}/api/{path}", self.origin));
        let mut reply = request.header("Authorization", format!("Bearer {}", self.token)).call().unwrap();
        let body = reply.body_mut().with_config().limit(1 << 30).read_to_vec().unwrap();
        assert!(reply.status().is_success(), "{path}: {}", String::from_utf8_lossy(&body));
        body
    }

    pub fn nodes(&self, path: &str) -> Bulk<Node> {
        let body = self.get(path);
        let (length, rest) = body.split_first_chunk().unwrap();
        let (header, rows) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Bulk { header: serde_json::from_slice(header).unwrap(), rows: from_ipc(rows).unwrap() }
    }

    /// The most memory that it has held.
    pub fn peak_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
