//! Podman with its storage in a bench's folder, and containers whose root is a folder there.

use std::fs;

use fathom_e2e::{Bench, finish};

/// The variables that give Podman its configuration, which this writes.
pub fn configure(bench: &Bench) -> [(&'static str, String); 2] {
    let folder = bench.folder().display();
    let engine = format!(
        "[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\ntmp_dir = '{folder}/podman'\n"
    );
    let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{folder}/graph'\nrunroot = '{folder}/run'\n");
    fs::write(bench.path("containers.conf"), engine).unwrap();
    fs::write(bench.path("storage.conf"), storage).unwrap();
    fs::create_dir(bench.path("root")).unwrap();
    [
        ("CONTAINERS_CONF", format!("{folder}/containers.conf")),
        ("CONTAINERS_STORAGE_CONF", format!("{folder}/storage.conf")),
    ]
}

pub fn bench() -> Bench {
    let bench = Bench::new();
    configure(&bench).into_iter().fold(bench, |bench, (name, value)| bench.with_variable(name, value))
}

/// A container named `shop`. Dropping it removes it.
pub struct Container<'a>(&'a Bench);

impl Container<'_> {
    /// `options` are those of `podman run`.
    pub fn start<'a>(bench: &'a Bench, options: &[&str], command: &[&str]) -> Container<'a> {
        let container = Container(bench);
        let mut run = bench.command("podman");
        run.args("run -d --name shop --network none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024".split(' '));
        finish(run.args(options).arg("--rootfs").arg(bench.path("root")).args(command)).ok();
        container
    }

    pub fn podman(&self, arguments: &[&str]) -> String {
        finish(self.0.command("podman").args(arguments)).ok().stdout
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        finish(self.0.command("podman").args(["rm", "--force", "--time=0", "shop"]));
    }
}
