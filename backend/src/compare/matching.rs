//! Which functions of two builds are the same one.

use std::collections::{BTreeMap, BTreeSet};

use fathom_calls::Functions;
use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::stored::module_kind;
use rustc_hash::FxHashMap;

use crate::profile::{Profile, Selection};

/// What compilers append to the copies and parts that they make of a function.
const SUFFIXES: [&str; 7] = [".cold", ".constprop.", ".isra.", ".part.", ".llvm.", ".lto_priv.", ".__uniq."];

fn without_hash<'a>(name: &'a str, separator: &str) -> &'a str {
    let is_hash = |hash: &str| hash.len() == 16 && hash.chars().all(|c| c.is_ascii_hexdigit());
    name.rsplit_once(separator).filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name)
}

/// Fathom's own names are plain already, but those of imports are as their tools left them.
pub fn plain_function(name: &str) -> String {
    let is_suffix = |&(at, suffix): &(usize, &str)| {
        at > 0 && name[at + suffix.len()..].chars().next().is_none_or(|c| c.is_ascii_digit() || c == '.')
    };
    let suffix =
        SUFFIXES.iter().flat_map(|suffix| name.match_indices(suffix)).filter(is_suffix).map(|(at, _)| at).min();
    let name = without_hash(name[..suffix.unwrap_or(name.len())].trim_end_matches(" [clone "), "::h");
    // The JVM numbers its lambdas as it meets them, and adds an address.
    match name.split_once("$$Lambda").and_then(|(class, rest)| Some((class, rest.rsplit_once(['.', ':'])?.1))) {
        Some((class, method)) => format!("{class}$$Lambda.{method}"),
        None => name.to_owned(),
    }
}

/// Without its version or Cargo's hash.
pub fn plain_module(name: &str) -> &str {
    name.find(".so.").map_or(without_hash(name, "-"), |at| &name[..at + 3])
}

/// The builds of each binary that has code in the run.
pub fn builds(profile: &Profile) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut builds = BTreeMap::<_, BTreeSet<_>>::new();
    for module in profile
        .code
        .modules
        .iter()
        .filter(|module| [module_kind::FILE, module_kind::UNREADABLE].contains(&module.kind.as_str()))
    {
        builds
            .entry(plain_module(&module.name))
            .or_default()
            .extend(module.build_id.as_deref().or(module.stamp.as_deref()));
    }
    builds
}

/// One table of the functions of both sides. Their labels are those of the new side where it has them.
pub struct Matcher {
    pub functions: Functions,
    /// For each side, the place in that table of each of its own functions.
    pub ids: [Vec<u32>; 2],
}

impl Matcher {
    pub fn new([base, new]: &[Selection; 2]) -> Matcher {
        let (old_builds, new_builds) = (builds(&base.profile), builds(&new.profile));
        let (mut functions, mut known) = (Functions::default(), FxHashMap::default());
        let [new, base] = [new, base].map(|side| {
            let place = |function: &fathom_calls::Function| {
                let (label, module) = (&function.label, plain_module(&function.label.module));
                // An offset means nothing in another build.
                let is_moved = !function.is_named && old_builds.get(module) != new_builds.get(module);
                let name = if is_moved { format!("{module}+?") } else { plain_function(&label.name) };
                // A program's file may be renamed, and code may move into a library. A script's names repeat from file to file.
                let scope = match label.kind {
                    Some(CodeKind::Python | CodeKind::Jit | CodeKind::Kernel) => module.to_owned(),
                    _ => String::new(),
                };
                *known.entry((name, scope)).or_insert_with_key(|(name, _)| {
                    functions.add(Label { name: name.clone(), ..label.clone() }, function.is_named, None)
                })
            };
            side.profile.functions.all.iter().map(place).collect()
        });
        Matcher { functions, ids: [base, new] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_build_adds_to_a_name_is_taken_off() {
        for (name, plain) in [
            ("app::parse::h0123456789abcdef", "app::parse"),
            ("app::parse::h0123456789abcdef.llvm.77", "app::parse"),
            ("walk.part.0.cold", "walk"),
            ("walk(int) [clone .isra.0]", "walk(int)"),
            ("App$$Lambda$14/0x0000000800c03000.run", "App$$Lambda.run"),
            ("storage.coldStart", "storage.coldStart"),
            ("upload.part.Read", "upload.part.Read"),
        ] {
            assert_eq!(plain_function(name), plain);
        }
        assert_eq!(
            ["libssl.so.3.1", "bench-0123456789abcdef", "my-app"].map(plain_module),
            ["libssl.so", "bench", "my-app"]
        );
    }
}
