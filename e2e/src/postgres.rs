//! A private PostgreSQL server, on a Unix socket in a scratch folder.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::bench::NOBODY;
use crate::process::{Running, finish, runs_as_root};
use crate::requirements::skip;

/// It refuses to run as root, so it runs as the user of `Bench::unprivileged`. Its user and its database are both named
/// `postgres`, and it asks for no password. Dropping it stops it and removes its data.
pub struct Postgres {
    server: Running,
    folder: TempDir,
    programs: PathBuf,
}

/// The folder of the server's programs. Debian has one for each version, and none of them on the PATH.
fn find_programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = versions.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    folders.find(|folder| ["initdb", "postgres", "pgbench", "psql"].iter().all(|name| folder.join(name).is_file()))
}

/// A command that no `PG*` variable of the developer's can send to another server.
fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().stdin(Stdio::null());
    if runs_as_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Postgres {
    /// `settings` are such as `fsync=off`. None is a skip.
    #[track_caller]
    pub fn start(settings: &[&str]) -> Option<Postgres> {
        let Some(programs) = find_programs() else {
            skip("PostgreSQL is not installed; scripts/test installs it");
            return None;
        };
        let folder = tempfile::Builder::new().prefix("fathom-postgres-").tempdir().unwrap();
        if runs_as_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut initdb = command(&programs.join("initdb"), folder.path());
        initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]);
        finish(&mut initdb).ok();

        let mut postgres = command(&programs.join("postgres"), folder.path());
        postgres.args(["-D", "data", "-c", "listen_addresses=", "-k"]).arg(folder.path());
        postgres.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let server = Running::start(&mut postgres);
        server.wait_for_output("ready to accept connections");
        Some(Postgres { server, folder, programs })
    }

    /// The process that starts all its others.
    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// The folder of its socket, which clients take for the host's name.
    pub fn host(&self) -> String {
        self.folder.path().display().to_string()
    }

    /// The command line of a client such as `pgbench` or `psql`, connected to this server.
    pub fn client(&self, program: &str, arguments: &[&str]) -> Vec<String> {
        let program = self.programs.join(program).display().to_string();
        let host = self.host();
        let connection = [program.as_str(), "-h", &host, "-p", "5432", "-U", "postgres"];
        [&connection, arguments, &["postgres"]].concat().into_iter().map(str::to_owned).collect()
    }

    /// The same as a command, not yet started.
    pub fn client_command(&self, program: &str, arguments: &[&str]) -> Command {
        let words = self.client(program, arguments);
        let mut client = command(Path::new(&words[0]), self.folder.path());
        client.args(&words[1..]);
        client
    }

    /// Runs statements, which must succeed, and returns their rows.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let flags = ["--no-psqlrc", "--no-align", "--tuples-only", "--command", statements];
        finish(&mut self.client_command("psql", &flags)).ok().stdout
    }
}

impl Drop for Postgres {
    /// Its children have process groups of their own, so only it can end them. It also frees its shared memory.
    fn drop(&mut self) {
        if self.server.exit_code().is_none() {
            self.server.signal(Signal::QUIT);
            self.server.wait();
        }
    }
}
