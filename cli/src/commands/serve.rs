//! `fathom serve`.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Args;
use fathom_backend::Library;
use fathom_backend::profile::Detail;
use fathom_backend::server::{self, App, Guard, Uri};
use fathom_schemas::api::Reach;
use fathom_schemas::view::{Query, ViewState};
use fathom_store::Results;
use rustix::process::{Resource, getrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::assets::ASSETS;
use crate::host::ThisMachine;
use crate::output::{complain, print, tell};
use crate::selection::block_on;

pub const DEFAULT_PORT: u16 = 7411;
const PORTS_TRIED: u16 = 100;

#[derive(Debug, Args)]
pub struct Serve {
    /// The address to listen on. Whoever has the link can run programs as you, so prefer an SSH tunnel to another one
    #[arg(long, value_name = "ADDR", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// The port; 0 takes any free one [default: 7411, or the next free one]
    #[arg(long)]
    port: Option<u16>,
    /// Also answer to this host name, as behind a proxy. Repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Where others reach this server through a reverse proxy, such as https://example.com/fathom/. Shared links begin with it
    #[arg(long, value_name = "URL", value_parser = public_url)]
    public_url: Option<Uri>,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
}

fn public_url(text: &str) -> Result<Uri, &'static str> {
    let url = format!("{}/", text.trim_end_matches('/')).parse::<Uri>().ok();
    let is_plain = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none() && !text.contains(['#', '@'])
    };
    url.filter(is_plain).ok_or("write it as http://HOST/PATH/ or https://HOST/PATH/")
}

impl Serve {
    fn reach(&self, address: SocketAddr) -> Reach {
        let (host, port) = (fathom_collector::machine::describe().host, address.port());
        let (address, audience) = match &self.public_url {
            Some(url) => (url.to_string(), format!("Anyone who can reach {url} can open the link.")),
            None if self.bind.is_loopback() => (
                format!("http://{address}/"),
                format!(
                    "Only this machine can reach the server. Others need `ssh -L {port}:{address} {host}`, \
                     or a server that was started with `--bind` or `--public-url`."
                ),
            ),
            None => {
                let place = if self.bind.is_unspecified() { format!("{host}:{port}") } else { address.to_string() };
                (
                    format!("http://{place}/"),
                    format!("Anyone on a network that reaches {place} can open the link. It travels unencrypted."),
                )
            }
        };
        Reach { address, audience, is_public: self.public_url.is_some() || !self.bind.is_loopback() }
    }

    fn listen(&self) -> Result<TcpListener> {
        let mut ports = self.port.map_or(DEFAULT_PORT..=DEFAULT_PORT + PORTS_TRIED, |port| port..=port).peekable();
        loop {
            let address = SocketAddr::new(self.bind, ports.next().unwrap_or(0));
            match TcpListener::bind(address) {
                Err(cause) if cause.kind() == ErrorKind::AddrInUse && ports.peek().is_some() => {}
                outcome => {
                    return outcome.map_err(|cause| {
                        anyhow!("cannot listen on {address}: {cause}. Choose another --port or --bind")
                    });
                }
            }
        }
    }

    /// Serves until a signal ends it. The link opens `view`, or else the list of runs.
    pub fn run(mut self, results: &Results, view: Option<ViewState>) -> Result<()> {
        // A bucket that cannot be read is better found out here than in the browser.
        results.runs()?;
        let listener = self.listen()?;
        let mut address = listener.local_addr()?;
        if !self.bind.is_loopback() {
            self.allow_host.push(fathom_collector::machine::describe().host);
            complain(
                "warning",
                "other machines can reach this server, and its link travels unencrypted. An SSH tunnel is safer",
            );
        }
        if self.bind.is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let reach = self.reach(address);
        let _presence = results.announce_server(&reach);
        let guard = Guard::new(address.port(), self.allow_host, self.public_url.as_ref());
        let link = |token: &str| {
            format!(
                "http://{address}/?{}",
                view.as_ref().map_or_else(Query::default, ViewState::query).with("token", [token])
            )
        };
        let (own_link, browser_link) = (link(guard.token()), (!self.no_open).then(|| link(&guard.single_use_token())));
        let app = App {
            library: Library::new(results.clone(), Detail::Samples),
            host: Arc::new(ThisMachine(results.clone())),
            guard,
            reach,
            assets: &ASSETS,
        };
        listener.set_nonblocking(true)?;
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        block_on(async {
            let (mut interrupted, mut terminated) =
                (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            print(&format!("{own_link}\n"))?;
            tell(&format!("Serving the runs in {}. Ctrl-C ends it.\n", results.address().display()));
            browser_link.iter().for_each(|link| open_browser(link));
            tokio::select! {
                () = server::serve(tokio::net::TcpListener::from_std(listener)?, app, open_files) => Ok(()),
                _ = interrupted.recv() => Ok(()),
                _ = terminated.recv() => Ok(()),
            }
        })
    }
}

/// Without a display there is no browser to open, and the printed link serves.
fn open_browser(link: &str) {
    if ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty())) {
        let mut opener = Command::new("xdg-open");
        fathom_collector::detach(opener.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
        let _ = opener.spawn().map(|mut child| std::thread::spawn(move || child.wait()));
    }
}
