//! Which Rust crate a function or a source file belongs to.

const STANDARD_CRATES: [&str; 4] = ["std", "core", "alloc", "hashbrown"];
/// In Cargo's home, what comes before `INDEX/NAME-VERSION/` and before `NAME-HASH/`.
pub const REGISTRY_FOLDER: &str = "/registry/src/";
pub const GIT_FOLDER: &str = "/git/checkouts/";

pub fn is_standard(name: &str) -> bool {
    STANDARD_CRATES.contains(&name)
}

/// The crate that a path such as `&mut shop::Cart` begins with.
fn first_crate(path: &str) -> Option<&str> {
    let (before, _) = path.split_once("::")?;
    let name = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    (!name.is_empty()).then_some(name)
}

/// The crate of a demangled function. That of `<Type as Trait>::method` is the type's, unless that is a standard type.
pub fn of_function(function: &str) -> Option<&str> {
    let Some((type_name, trait_name)) = function.strip_prefix('<').and_then(|inner| inner.split_once(" as ")) else {
        return first_crate(function);
    };
    first_crate(type_name).filter(|name| !is_standard(name)).or_else(|| first_crate(trait_name))
}

/// The crate of a file that Cargo has downloaded, as its functions' names spell it.
pub fn of_downloaded_file(path: &str) -> Option<String> {
    let name = match path.split_once(REGISTRY_FOLDER) {
        Some((_, in_registry)) => without_version(in_registry.split('/').nth(1)?)?,
        None => path.split_once(GIT_FOLDER)?.1.split('/').next()?.rsplit_once('-')?.0,
    };
    Some(name.replace('-', "_"))
}

/// `sha-1` of `sha-1-0.10.1+extra-2`.
fn without_version(folder: &str) -> Option<&str> {
    let (name_and_major, _) = folder.split_once('.')?;
    let (name, major) = name_and_major.rsplit_once('-')?;
    major.parse::<u32>().is_ok().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_of_the_crate_that_has_its_code() {
        for (function, name) in [
            ("shop::cart::add", Some("shop")),
            ("<&mut serde_json::de::Deserializer<R> as serde::Deserializer>::deserialize_any", Some("serde_json")),
            ("<alloc::vec::Vec<T> as shop::Priced>::price", Some("shop")),
            ("<u8 as core::fmt::Debug>::fmt", Some("core")),
            ("<shop::Cart>::add", Some("shop")),
            ("core::ptr::drop_in_place<shop::Cart>", Some("core")),
            ("main", None),
        ] {
            assert_eq!(of_function(function), name, "{function}");
        }
    }

    #[test]
    fn a_downloaded_file_is_known_by_cargos_folders() {
        for (path, name) in [
            ("/home/a/.cargo/registry/src/index.crates.io-19/sha-1-0.10.1+x-2/src/lib.rs", Some("sha_1")),
            ("/usr/local/cargo/git/checkouts/tokio-util-0a1b/9f8e/src/lib.rs", Some("tokio_util")),
            ("/srv/registry/src/store/index.rs", None),
        ] {
            assert_eq!(of_downloaded_file(path).as_deref(), name, "{path}");
        }
    }
}
