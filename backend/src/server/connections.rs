//! Accepts connections, and closes those that would use up the server's descriptors or memory.
//!
//! `axum::serve` has no timeouts and no limits. Here connections without a token and those of guests each have a pool
//! of their own, which closes its oldest when it is full, so neither kind can keep the owner out.
//!
//! The owner is whoever has the server's token, and a guest came through a shared link.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::socket::{Socket, Unsent};

/// Only a connection with an answer of this size is closed to free memory. A smaller one fits the kernel's send buffer,
/// or nearly.
const LARGE_ANSWER_BYTES: u64 = 1 << 20;
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a client may take over a request's headers, or go without reading any of an answer.
    pub timeout: Duration,
    /// The most connections in each pool but the owner's.
    pub connections: usize,
    /// The most bytes of unfinished answers in each pool but the owner's.
    pub answer_bytes: u64,
}

impl Limits {
    /// The two limited pools get at most half of the process's limit on open files.
    pub fn for_open_files(open_files: u64) -> Limits {
        let connections = (open_files / 4).clamp(1, 256) as usize;
        Limits { timeout: Duration::from_secs(30), connections, answer_bytes: 256 << 20 }
    }
}

/// Whose token a connection has last shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Anonymous,
    Guests,
    Owner,
}

struct Entry {
    pool: Pool,
    unsent: Unsent,
    /// Dropping it closes the connection.
    _keep_open: oneshot::Sender<()>,
}

struct Registry {
    limits: Limits,
    /// By id, which is by age.
    open: BTreeMap<u64, Entry>,
}

impl Registry {
    fn members(&self, pool: Pool) -> impl Iterator<Item = (u64, &Entry)> {
        self.open.iter().filter(move |(_, entry)| entry.pool == pool).map(|(id, entry)| (*id, entry))
    }

    /// Closes the pool's oldest connection if `newcomer` has made it too large.
    fn limit_connections(&mut self, pool: Pool, newcomer: u64) {
        if pool == Pool::Owner || self.members(pool).count() <= self.limits.connections {
            return;
        }
        let oldest = self.members(pool).map(|(id, _)| id).find(|&id| id != newcomer);
        if let Some(id) = oldest {
            self.open.remove(&id);
        }
    }

    /// Closes the pool's oldest connections with a large answer, until the answer of `newcomer` has room.
    fn limit_answers(&mut self, pool: Pool, newcomer: u64) {
        if pool == Pool::Owner {
            return;
        }
        while self.members(pool).map(|(_, entry)| entry.unsent.held_bytes()).sum::<u64>() > self.limits.answer_bytes {
            let is_large = |entry: &Entry| entry.unsent.held_bytes() >= LARGE_ANSWER_BYTES;
            let Some((id, _)) = self.members(pool).find(|(id, entry)| *id != newcomer && is_large(entry)) else {
                return;
            };
            self.open.remove(&id);
        }
    }
}

/// The handle of a connection. Each of its requests has it among its extensions.
#[derive(Clone)]
pub struct Connection {
    id: u64,
    registry: Arc<Mutex<Registry>>,
}

impl Connection {
    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn move_to(&self, pool: Pool) {
        let mut registry = self.registry();
        if let Some(entry) = registry.open.get_mut(&self.id) {
            entry.pool = pool;
            registry.limit_connections(pool, self.id);
        }
    }

    fn add_answer(&self, bytes: u64) {
        let mut registry = self.registry();
        let Some(Entry { pool, unsent, .. }) = registry.open.get(&self.id) else { return };
        let pool = *pool;
        unsent.add(bytes);
        if bytes >= LARGE_ANSWER_BYTES {
            registry.limit_answers(pool, self.id);
        }
    }

    /// Registers the connection, and answers its requests in a new task.
    fn start(self, stream: TcpStream, router: Router) {
        let (keep_open, evicted) = oneshot::channel();
        let unsent = Unsent::default();
        let timeout = {
            let mut registry = self.registry();
            let entry = Entry { pool: Pool::Anonymous, unsent: unsent.clone(), _keep_open: keep_open };
            registry.open.insert(self.id, entry);
            registry.limit_connections(Pool::Anonymous, self.id);
            registry.limits.timeout
        };
        let router = TowerToHyperService::new(router);
        let connection = self.clone();
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            let connection = connection.clone();
            request.extensions_mut().insert(connection.clone());
            let response = router.call(request);
            async move { response.await.inspect(|response| connection.add_answer(response.size_hint().lower())) }
        });
        let _ = stream.set_nodelay(true);
        let socket = TokioIo::new(Socket::new(stream, timeout, unsent));
        let requests = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeout)
            .serve_connection(socket, service);
        tokio::spawn(async move {
            tokio::select! {
                _ = requests => {}
                _ = evicted => {}
            }
            self.registry().open.remove(&self.id);
        });
    }
}

/// Serves until the future is dropped.
pub async fn serve(listener: TcpListener, router: Router, limits: Limits) {
    let registry = Arc::new(Mutex::new(Registry { limits, open: BTreeMap::new() }));
    for id in 0.. {
        match listener.accept().await {
            Ok((stream, _)) => {
                Connection { id, registry: registry.clone() }.start(stream, router.clone());
                // A flood must not evict a connection before its first request has been read.
                tokio::task::yield_now().await;
            }
            // Descriptors have run out, or the client has left already.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};
    use std::sync::mpsc::{Receiver, Sender, channel};

    use axum::Extension;
    use axum::body::Bytes;
    use axum::routing::get;
    use tokio::runtime::Runtime;

    use super::*;

    /// Far more than the kernel's buffers take.
    const ANSWER_BYTES: usize = 64 << 20;
    /// Only a hang reaches this.
    const PATIENCE: Duration = Duration::from_secs(90);
    const NEVER: Duration = Duration::from_secs(3600);

    /// Tells when its memory is freed.
    struct Answer(Vec<u8>, Sender<()>);

    impl AsRef<[u8]> for Answer {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl Drop for Answer {
        fn drop(&mut self) {
            let _ = self.1.send(());
        }
    }

    struct Server {
        address: SocketAddr,
        freed: Receiver<()>,
        _runtime: Runtime,
    }

    impl Server {
        /// `/owner` and `/guest` each give a large answer.
        fn start(limits: Limits) -> Server {
            let (tell_freed, freed) = channel();
            let answer_as = |pool| {
                let tell_freed = tell_freed.clone();
                get(move |Extension(connection): Extension<Connection>| async move {
                    connection.move_to(pool);
                    Bytes::from_owner(Answer(vec![0; ANSWER_BYTES], tell_freed))
                })
            };
            let router = Router::new().route("/owner", answer_as(Pool::Owner)).route("/guest", answer_as(Pool::Guests));
            let runtime = Runtime::new().unwrap();
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let address = listener.local_addr().unwrap();
            runtime.spawn(serve(listener, router, limits));
            Server { address, freed, _runtime: runtime }
        }

        fn send(&self, text: &str) -> TcpStream {
            let mut stream = TcpStream::connect(self.address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(text.as_bytes()).unwrap();
            stream
        }

        /// Reads the first byte of the answer and no more.
        fn stall_on(&self, path: &str) -> TcpStream {
            let mut stream = self.send(&format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n"));
            stream.read_exact(&mut [0]).unwrap();
            stream
        }
    }

    /// Reads until the server closes the connection, and says whether a whole answer came.
    fn gets_whole_answer(mut stream: TcpStream) -> bool {
        let mut bytes = Vec::new();
        if let Err(cause) = stream.read_to_end(&mut bytes) {
            assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
        }
        bytes.len() > ANSWER_BYTES
    }

    #[test]
    fn an_answer_that_is_not_read_is_freed() {
        let server = Server::start(Limits { timeout: Duration::from_secs(2), ..Limits::for_open_files(1024) });
        let _stalled = server.stall_on("/owner");
        server.freed.recv_timeout(PATIENCE).unwrap();
    }

    #[test]
    fn a_request_that_is_never_finished_is_closed() {
        let server = Server::start(Limits { timeout: Duration::from_secs(2), ..Limits::for_open_files(1024) });
        assert!(!gets_whole_answer(server.send("GET /owner HTTP/1.1\r\n")));
    }

    #[test]
    fn a_full_pool_closes_its_oldest_and_nothing_of_another_pool() {
        let server = Server::start(Limits { timeout: NEVER, connections: 2, answer_bytes: u64::MAX });
        let owners = [(); 3].map(|()| server.stall_on("/owner"));
        let guests = [(); 3].map(|()| server.stall_on("/guest"));
        let [oldest, _second, _third] = [(); 3].map(|()| server.send("GET /"));
        assert!(!gets_whole_answer(oldest));
        server.freed.recv_timeout(PATIENCE).unwrap();
        assert_eq!(guests.map(gets_whole_answer), [false, true, true]);
        assert_eq!(owners.map(gets_whole_answer), [true; 3]);
    }

    #[test]
    fn guests_cannot_pile_up_answers() {
        let answer_bytes = 2 * ANSWER_BYTES as u64;
        let server = Server::start(Limits { timeout: NEVER, answer_bytes, ..Limits::for_open_files(1024) });
        let owner = server.stall_on("/owner");
        let guests = [(); 4].map(|()| server.stall_on("/guest"));
        for _ in 0..2 {
            server.freed.recv_timeout(PATIENCE).unwrap();
        }
        assert_eq!(guests.map(gets_whole_answer), [false, false, true, true]);
        assert!(gets_whole_answer(owner));
    }
}
