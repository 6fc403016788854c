//! An sshd of our own on loopback. `box` logs in as an ordinary user, and `root-box` as root.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::chown;
use std::path::PathBuf;

use fathom_e2e::{Bench, Running, finish, wait_until};

pub const PASSWORD: &str = "open sesame";
const GUEST: u32 = 61234;

pub struct Host {
    _server: Running,
    /// Its commands reach the server through `FATHOM_SSH`.
    pub bench: Bench,
}

impl Host {
    pub fn start() -> Host {
        Host::start_with(Bench::new(), "")
    }

    /// `variables` are words such as `A=1`, which each session gets.
    pub fn start_with(bench: Bench, variables: &str) -> Host {
        let folder = bench.folder().display().to_string();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        for key in ["host", "user"] {
            bench.tool(&["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key]);
        }
        fs::create_dir(bench.path("home")).unwrap();
        chown(bench.path("home"), Some(GUEST), Some(GUEST)).unwrap();
        let hash = bench.tool(&["openssl", "passwd", "-6", PASSWORD]).stdout;
        let files = [
            (
                "passwd",
                fs::read_to_string("/etc/passwd").unwrap()
                    + &format!("guest:x:{GUEST}:{GUEST}::{folder}/home:/bin/bash\n"),
            ),
            ("shadow", format!("root:*:20000::::::\nguest:{}:20000::::::\n", hash.trim())),
            (
                "sudoers",
                "Defaults !fqdn, !lecture, timestamp_timeout=0, env_keep += TMPDIR\nguest ALL=(ALL) ALL\n".to_owned(),
            ),
            // Login scripts do print.
            ("home/.bashrc", "printf 'Welcome'\n".to_owned()),
            (
                "sshd_config",
                format!(
                    "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n\
                 UsePAM no\nPidFile none\nSetEnv TMPDIR={folder}/home HOME={folder}/home {variables}\n"
                ),
            ),
            (
                "ssh_config",
                format!(
                    "Host box\nUser guest\nHost *\nHostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {folder}/user\n\
                 StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel error\nBatchMode yes\n"
                ),
            ),
        ];
        for (name, text) in files {
            fs::write(bench.path(name), text).unwrap();
        }
        bench.tool(&["chmod", "755", "."]);
        bench.tool(&["chmod", "440", "sudoers"]);
        fs::create_dir_all("/run/sshd").unwrap();
        // The user exists only in the server's own mount namespace.
        let script = "for file in passwd shadow sudoers; do mount --bind $file /etc/$file; done; \
                      exec /usr/sbin/sshd -D -e -f sshd_config";
        let server = bench.start(&["unshare", "--mount", "sh", "-ec", script]);
        wait_until("sshd to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Host { _server: server, bench: bench.with_variable("FATHOM_SSH", format!("ssh -F {folder}/ssh_config")) }
    }

    pub fn home(&self) -> PathBuf {
        self.bench.path("home")
    }

    /// Whether a recorder runs there, or has left a scratch folder.
    pub fn has_recorder(&self) -> bool {
        let is_ours = |process: fs::DirEntry| {
            fs::read_link(process.path().join("exe")).is_ok_and(|program| program.starts_with(self.home()))
        };
        let scratch = finish(self.bench.command("find").args(["home", "-name", ".draft-*"])).stdout;
        fs::read_dir("/proc").unwrap().flatten().any(is_ours) || !scratch.is_empty()
    }
}
