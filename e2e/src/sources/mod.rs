//! Reads the workspace's own source code, for the tests of its structure.

mod imports;
mod module;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use imports::{Edge, Imports};
pub use module::Module;

pub struct Crate {
    pub name: String,
    /// Relative to the workspace's root.
    pub folder: PathBuf,
    /// Without those of its tests.
    pub dependencies: Vec<String>,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn workspace() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--format-version=1", "--offline"]).current_dir(root());
    let metadata: serde_json::Value = serde_json::from_str(&crate::finish(&mut cargo).ok().stdout).unwrap();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let mut crates = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        let manifest = PathBuf::from(text(&package["manifest_path"]));
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        crates.push(Crate {
            name: text(&package["name"]),
            folder: manifest.parent().unwrap().strip_prefix(root()).unwrap().to_owned(),
            dependencies: dependencies.filter(|used| used["kind"] != "dev").map(|used| text(&used["name"])).collect(),
        });
    }
    crates
}

impl Crate {
    pub fn named(name: &str) -> Crate {
        workspace().into_iter().find(|found| found.name == name).unwrap_or_else(|| panic!("there is no crate {name}"))
    }

    /// Every module that has a file, but for those of tests.
    pub fn modules(&self) -> Vec<Module> {
        let sources = self.folder.join("src");
        let root_file =
            ["lib.rs", "main.rs"].map(|name| sources.join(name)).into_iter().find(|file| root().join(file).exists());
        let mut modules = vec![Module::read(root(), root_file.unwrap(), Vec::new())];
        let mut next = 0;
        while let Some(parent) = modules.get(next) {
            let paths: Vec<_> =
                parent.children.iter().map(|child| [&parent.path[..], std::slice::from_ref(child)].concat()).collect();
            for path in paths {
                let folder = sources.join(path.join("/"));
                let file = if root().join(&folder).join("mod.rs").exists() {
                    folder.join("mod.rs")
                } else {
                    folder.with_extension("rs")
                };
                modules.push(Module::read(root(), file, path));
            }
            next += 1;
        }
        modules
    }

    pub fn imports(&self) -> Imports {
        Imports::between(&self.modules())
    }
}
