//! Finds the source of a class, which names only its package and its file.
//!
//! It looks in the projects around the working folder and the class path, in the `-sources.jar` beside a library, and
//! in the JDK's `src.zip`.

use std::cell::LazyCell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fathom_core::Pid;
use fathom_linux::proc;
use fathom_symbols::source_archive;
use rustc_hash::FxHashMap;

/// Where projects keep their packages.
const SOURCE_FOLDERS: [&str; 7] =
    ["", "src", "src/main/java", "src/main/kotlin", "src/main/scala", "src/test/java", "src/test/kotlin"];
/// Gradle's `build/classes/java/main` is this far below its project.
const MAX_LEVELS_TO_PROJECT: usize = 4;
const MAX_CLASS_PATH_ENTRIES: usize = 500;
const MAX_ROOTS: usize = 200;
const CLASS_PATH_OPTIONS: [&str; 6] = ["-cp", "-classpath", "--class-path", "-jar", "-p", "--module-path"];

type Index = FxHashMap<String, String>;

pub struct Sources {
    class_path: Vec<PathBuf>,
    roots: Vec<Root>,
    /// From a source's path in its packages to its path in an archive. It is read when it is first needed.
    archived: LazyCell<Index, Box<dyn FnOnce() -> Index>>,
}

/// A folder that may have packages.
struct Root {
    folder: PathBuf,
    /// When the newest jar was built by which it was found.
    built: Option<SystemTime>,
}

impl Sources {
    /// `library` is the path of the JVM's own library.
    pub fn of(pid: Pid, library: &Path) -> Sources {
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_else(|_| "/".into());
        let arguments = proc::arguments(pid.main_thread()).unwrap_or_default();
        let environment = proc::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let variable = environment.split('\0').find_map(|entry| entry.strip_prefix("CLASSPATH="));
        // In a container, a path may name another file than it does here.
        let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let in_target = |path: &Path| PathBuf::from(format!("/proc/{pid}/root{}", path.display()));
        let is_shared = |path: &Path| identity(path).is_some_and(|here| identity(&in_target(path)) == Some(here));
        Sources::around(&folder, class_path(&arguments, variable), library, is_shared)
    }

    fn around(working_folder: &Path, entries: Vec<&str>, library: &Path, is_shared: impl Fn(&Path) -> bool) -> Sources {
        let mut class_path = Vec::new();
        for entry in entries.into_iter().chain(["."]).take(MAX_CLASS_PATH_ENTRIES) {
            match entry.strip_suffix('*') {
                Some(folder) => class_path.extend(jars_in(&working_folder.join(folder))),
                None => class_path.extend(working_folder.join(entry).canonicalize()),
            }
        }
        class_path.truncate(MAX_CLASS_PATH_ENTRIES);
        class_path.retain(|entry| is_shared(entry));

        let mut roots: Vec<Root> = Vec::new();
        for entry in &class_path {
            let built = match entry.extension().and_then(|extension| extension.to_str()) {
                Some("jar") => modified(entry),
                // The JVM has just compiled it.
                Some("java") => Some(SystemTime::now()),
                _ => None,
            };
            let projects = entry.ancestors().take(1 + MAX_LEVELS_TO_PROJECT);
            for (level, project) in projects.enumerate() {
                // Further up, only a project's own folders say that it is one.
                for name in SOURCE_FOLDERS.iter().filter(|name| level <= 1 || !name.is_empty()) {
                    let folder = project.join(name);
                    if let Some(known) = roots.iter_mut().find(|root| root.folder == folder) {
                        known.built = known.built.max(built);
                    } else if roots.len() < MAX_ROOTS && folder.is_dir() && is_shared(&folder) {
                        roots.push(Root { folder, built });
                    }
                }
            }
        }

        let jars = class_path.iter().filter(|entry| is_jar(entry));
        let jars: Vec<_> = jars.map(|jar| format!("{}-sources.jar", jar.with_extension("").display())).collect();
        // The library is lib/server/libjvm.so.
        let jdk = library.ancestors().nth(2).map(|lib| lib.join("src.zip")).filter(|zip| is_shared(zip));
        Sources { class_path, roots, archived: LazyCell::new(Box::new(move || index(&jars, jdk.as_deref()))) }
    }

    /// The full path of `source`, which `class` was compiled from. None unless it is known to be the older.
    pub fn find(&self, source: &str, class: &str) -> Option<String> {
        for root in &self.roots {
            let path = root.folder.join(source);
            let Some(edited) = modified(&path) else { continue };
            let compiled = self.class_path.iter().find_map(|entry| modified(&entry.join(format!("{class}.class"))));
            let is_current = compiled.or(root.built).is_some_and(|built| edited <= built);
            return is_current.then(|| path.to_string_lossy().into_owned());
        }
        self.archived.get(source).cloned()
    }
}

/// The entries of the class path and of the module path, and a source file that is run as it is.
fn class_path<'a>(arguments: &'a [String], variable: Option<&'a str>) -> Vec<&'a str> {
    let options = arguments.windows(2).filter(|pair| CLASS_PATH_OPTIONS.contains(&pair[0].as_str()));
    let joined = arguments.iter().filter_map(|word| word.split_once('='));
    let joined = joined.filter(|(option, _)| CLASS_PATH_OPTIONS.contains(option) || *option == "-Djava.class.path");
    let scripts = arguments.iter().map(String::as_str).filter(|word| word.ends_with(".java")).take(1);
    let lists = options.map(|pair| pair[1].as_str()).chain(joined.map(|(_, list)| list)).chain(variable);
    lists.flat_map(|list| list.split(':')).chain(scripts).collect()
}

fn is_jar(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "jar")
}

fn jars_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.take(MAX_CLASS_PATH_ENTRIES).map(|entry| entry.path()).filter(|path| is_jar(path))
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn index(source_jars: &[String], jdk_sources: Option<&Path>) -> Index {
    let mut index = Index::default();
    for jar in source_jars.iter().map(Path::new) {
        for entry in source_archive::entries(jar) {
            let path = source_archive::path_of(jar, &entry);
            index.entry(entry).or_insert(path);
        }
    }
    if let Some(archive) = jdk_sources {
        for entry in source_archive::entries(archive) {
            // Each module has a folder there.
            if let Some((_module, source)) = entry.split_once('/') {
                index.insert(source.to_owned(), source_archive::path_of(archive, &entry));
            }
        }
    }
    index
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_source_is_found_from_its_classes_unless_it_was_edited_since() {
        let project = tempfile::tempdir().unwrap();
        let root = project.path().canonicalize().unwrap();
        let create = |path: &str, second: u64| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::create(root.join(path)).unwrap().set_modified(time).unwrap();
        };
        create("shop/src/main/java/a/Till.java", 1);
        create("shop/target/classes/a/Till.class", 2);
        create("bank/src/main/java/b/Safe.java", 4);
        create("bank/build/libs/bank.jar", 3);
        let arguments = ["java", "-cp", "shop/target/classes:bank/build/libs/*", "a.Till"].map(str::to_owned);
        let sources = Sources::around(&root, class_path(&arguments, None), Path::new("libjvm.so"), |_| true);
        let till = root.join("shop/src/main/java/a/Till.java");
        assert_eq!(sources.find("a/Till.java", "a/Till").as_deref(), till.to_str());
        assert_eq!(sources.find("b/Safe.java", "b/Safe"), None);
        create("shop/src/main/java/a/Stray.java", 1);
        assert_eq!(sources.find("a/Stray.java", "a/Stray"), None);
        create("bank/src/main/java/b/Safe.java", 2);
        assert!(sources.find("b/Safe.java", "b/Safe").is_some());
    }
}
