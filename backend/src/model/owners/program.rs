//! A run of a program that was installed, such as a database or a compiler, has no code of the user's. Then that
//! program is what the user asks about, and counts as their own.

use fathom_schemas::api::CodeKind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::managed::is_main;
use super::modules::{is_shared_library, stem};
use super::scripts::is_top_level;
use super::{Language, Owner, Place, first_part};

/// The shortest name of a program by which a library is known to be part of it.
const LEAST_NAME_CHARS: usize = 3;

fn is_compiled(place: &Place) -> bool {
    matches!(place.language, Language::Go | Language::Rust | Language::Other)
}

/// Whether a function shows that the user has code in the run. A file of settings, a snippet that a package evaluates
/// and what stands for a whole module do not.
fn is_evidence(place: &Place) -> bool {
    !place.function.is_empty() && !is_top_level(place.function) && !place.file.starts_with('<')
}

/// Makes the program's packages the user's if they have no other code in the run, and returns whether it did.
pub fn adopt_if_none_is_own(
    places: &[Place],
    owners: &mut [Owner],
    count_entries: impl FnOnce(&[bool]) -> Vec<u32>,
) -> bool {
    let of_kind = |kind| places.iter().zip(&*owners).enumerate().filter(move |(_, (_, owner))| owner.kind == kind);
    if of_kind(CodeKind::User).any(|(_, (place, _))| is_evidence(place)) {
        return false;
    }
    // An unknown frame is not skipped, so a cut stack begins with its marker.
    let is_skipped: Vec<bool> =
        owners.iter().map(|it| matches!(it.kind, CodeKind::System | CodeKind::Kernel)).collect();
    let entries = count_entries(&is_skipped);
    if of_kind(CodeKind::User).any(|(index, (place, _))| entries[index] > 0 && !place.file.starts_with('<')) {
        return false;
    }

    let mut packages = FxHashSet::default();
    let mut executables = FxHashSet::default();
    let mut entries_by_package = FxHashMap::<&str, u32>::default();
    for (index, (place, owner)) in of_kind(CodeKind::ThirdParty) {
        if !is_compiled(place) {
            *entries_by_package.entry(&owner.package).or_default() += entries[index];
        } else if !is_shared_library(place.module) {
            executables.insert(stem(place.module));
            // A program that Cargo or Go has installed has its own source among its dependencies'.
            if is_main(place) {
                packages.insert(owner.package.clone());
            }
        }
    }
    let most_entered = entries_by_package.into_iter().max_by_key(|&(package, entries)| (entries, package));
    packages.extend(most_entered.filter(|&(_, entries)| entries > 0).map(|(package, _)| package.to_owned()));
    packages.extend(executables.iter().map(|&name| name.to_owned()));

    for (place, owner) in places.iter().zip(owners).filter(|(_, owner)| owner.kind == CodeKind::ThirdParty) {
        if packages.contains(&owner.package) || is_part_of(place, &executables) {
            owner.kind = CodeKind::User;
        }
    }
    true
}

/// Whether a function is in one of the programs with no sign of being a dependency's, or in a library that is named
/// after one, such as `librustc_driver` or `libsqlite3`.
fn is_part_of(place: &Place, executables: &FxHashSet<&str>) -> bool {
    let name = stem(place.module);
    if !is_shared_library(place.module) {
        let is_own_crate = place.language == Language::Rust && place.file.is_empty() && place.dependency.is_none();
        return is_own_crate && executables.contains(name);
    }
    let name = first_part(name.trim_start_matches("lib"), &['-', '_']);
    name.len() >= LEAST_NAME_CHARS && executables.iter().any(|program| first_part(program, &['-']) == name)
}
