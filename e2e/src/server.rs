//! A real `fathom serve`, and requests to it.

use std::process::Command;
use std::time::Duration;

use fathom_schemas::api::Bulk;
use fathom_schemas::rows::Row;
use ureq::http::{Request, Response};

use crate::process::{Running, memory_bytes};

pub struct Server {
    process: Running,
    /// Such as `http://127.0.0.1:7411`.
    pub origin: String,
    pub token: String,
    agent: ureq::Agent,
}

impl Server {
    /// `fathom` is the command without its arguments.
    pub fn start(mut fathom: Command) -> Server {
        let process = Running::start(fathom.args(["serve", "--no-open", "--port", "0"]));
        process.wait_for_output("Serving the runs");
        let link = process.stdout();
        let (origin, token) = link.lines().next().unwrap().split_once("/?token=").unwrap();
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        Server { process, origin: origin.to_owned(), token: token.to_owned(), agent }
    }

    /// Sends exactly these headers: not even the token is added.
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response<Vec<u8>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let reply = match body {
            "" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.header("Content-Type", "application/json").body(body).unwrap()),
        };
        reply.unwrap().map(|mut body| body.with_config().limit(1 << 30).read_to_vec().unwrap())
    }

    /// Calls a route of the API as its owner.
    pub fn call(&self, method: &str, route: &str, body: &str) -> Response<Vec<u8>> {
        self.send(method, &format!("/api/{route}"), &[("Authorization", &format!("Bearer {}", self.token))], body)
    }

    /// GETs a route of the API as its owner. It must succeed.
    #[track_caller]
    pub fn get(&self, route: &str) -> Vec<u8> {
        let reply = self.call("GET", route, "");
        assert!(reply.status().is_success(), "{route}: {}", String::from_utf8_lossy(reply.body()));
        reply.into_body()
    }

    #[track_caller]
    pub fn json(&self, route: &str) -> serde_json::Value {
        serde_json::from_slice(&self.get(route)).unwrap()
    }

    #[track_caller]
    pub fn bulk<R: Row>(&self, route: &str) -> Bulk<R> {
        Bulk::decode(&self.get(route)).unwrap()
    }

    /// Its peak resident memory.
    pub fn peak_bytes(&self) -> u64 {
        memory_bytes(self.pid(), "VmHWM")
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }
}
