//! Which functions of two builds are the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use fathom_calls::{Function, Functions};
use fathom_schemas::api::Label;
use fathom_schemas::stored::module_kind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::identity::{Definition, MAX_PATH_PARTS, add_variants, path_end};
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

/// What a function is matched by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    name: String,
    module: String,
    definition: Definition,
}

impl Key {
    pub fn new(name: &str, module: &str, definition: Definition) -> Key {
        Key { name: plain_function(name), module: plain_module(module).to_owned(), definition }
    }

    /// A program's file may be renamed, and code may move into a library, but not into the kernel or a runtime.
    fn realm(&self) -> &str {
        if self.module.starts_with('[') && self.module != "[unknown]" { &self.module } else { "" }
    }
}

/// The items of two lists that stand for each other, found in passes of ever looser likeness.
struct Pairs([Vec<Option<usize>>; 2]);

impl Pairs {
    fn new(lengths: [usize; 2]) -> Pairs {
        Pairs(lengths.map(|length| vec![None; length]))
    }

    /// Pairs the items left over that have the same key, in their order, where both sides have as many and at most `most`.
    fn pass<K: Hash + Eq>(&mut self, most: usize, key: impl Fn(usize, usize) -> Option<K>) {
        let mut groups = FxHashMap::<K, [Vec<usize>; 2]>::default();
        for side in 0..2 {
            for index in (0..self.0[side].len()).filter(|&index| self.0[side][index].is_none()) {
                key(side, index).into_iter().for_each(|key| groups.entry(key).or_default()[side].push(index));
            }
        }
        for [left, right] in
            groups.into_values().filter(|[left, right]| left.len() == right.len() && left.len() <= most)
        {
            left.into_iter().zip(right).for_each(|(a, b)| (self.0[0][a], self.0[1][b]) = (Some(b), Some(a)));
        }
    }
}

/// For each file of the second list, the one of the first whose path ends most like it. A checkout may be anywhere.
pub fn same_files(files: [BTreeSet<&str>; 2]) -> FxHashMap<&str, &str> {
    let files = files.map(Vec::from_iter);
    let mut pairs = Pairs::new(files.each_ref().map(Vec::len));
    for parts in [usize::MAX].into_iter().chain((1..=MAX_PATH_PARTS).rev()) {
        pairs.pass(1, |side, index| Some(path_end(files[side][index], parts)));
    }
    files[1].iter().zip(&pairs.0[1]).filter_map(|(file, other)| Some((*file, files[0][(*other)?]))).collect()
}

/// For each key of the second list, the index of the same function in the first. Both are sorted, without repeats.
pub fn same_functions(keys: [&[Key]; 2]) -> Vec<Option<usize>> {
    let files = same_files(keys.map(|keys| keys.iter().filter_map(|key| key.definition.file.as_deref()).collect()));
    let file = |side: usize, index: usize| {
        let own = keys[side][index].definition.file.as_deref()?;
        Some(if side == 0 { (0, own) } else { files.get(own).map_or((1, own), |same| (0, *same)) })
    };
    let place = |side: usize, index: usize| {
        let key = &keys[side][index];
        (&key.name, key.realm(), file(side, index), &key.definition.parameters)
    };
    let mut pairs = Pairs::new(keys.map(<[Key]>::len));
    pairs.pass(1, |side, at| Some((place(side, at), &keys[side][at].module, keys[side][at].definition.line)));
    pairs.pass(1, |side, at| Some((place(side, at), keys[side][at].definition.line)));
    // An edit moves the functions below it, but keeps their order.
    pairs.pass(usize::MAX, |side, at| Some((place(side, at), &keys[side][at].module)));
    pairs.pass(1, |side, at| Some(place(side, at)));
    // The only function of a name may get other parameters, or become static, or lose its debug information.
    let is_alone = |side: usize, at: usize| {
        let is_alike = |other: usize| keys[side].get(other).is_some_and(|other| other.name == keys[side][at].name);
        !is_alike(at + 1) && !is_alike(at.wrapping_sub(1))
    };
    let mut loose = Pairs(pairs.0.clone());
    loose.pass(1, |side, at| is_alone(side, at).then(|| (&keys[side][at].name, keys[side][at].realm())));
    let local_file = |side, at| file(side, at).filter(|(_, file)| !file.is_empty());
    let may_be_same = |(at, other): (usize, &Option<usize>)| {
        other.filter(|&other| local_file(0, other).zip(local_file(1, at)).is_none_or(|(a, b)| a == b))
    };
    loose.0[1].iter().enumerate().map(may_be_same).collect()
}

/// The distinct keys in order, and the place of each of the given ones among them.
pub fn distinct(keys: Vec<Key>) -> (Vec<Key>, Vec<usize>) {
    let mut order: Vec<(Key, usize)> = keys.into_iter().zip(0..).collect();
    order.sort_unstable();
    let (mut sorted, mut places) = (Vec::new(), vec![0; order.len()]);
    for (key, index) in order {
        if sorted.last() != Some(&key) {
            sorted.push(key);
        }
        places[index] = sorted.len() - 1;
    }
    (sorted, places)
}

/// One table of the functions of both sides. Their labels are those of the new side where it has them.
pub struct Matcher {
    pub functions: Functions,
    /// For each side, the place in that table of each of its own functions.
    pub ids: [Vec<u32>; 2],
}

impl Matcher {
    pub fn of(sides: &[Selection; 2]) -> Matcher {
        Matcher::new(sides.each_ref().map(|side| &*side.profile))
    }

    pub fn new(profiles @ [base, new]: [&Profile; 2]) -> Matcher {
        let (old_builds, new_builds) = (builds(base), builds(new));
        let key = |(function, definition): (&Function, &Definition)| {
            let (label, module) = (&function.label, plain_module(&function.label.module));
            // An offset means nothing in another build.
            match !function.is_named && old_builds.get(module) != new_builds.get(module) {
                true => Key::new(&format!("{module}+?"), module, Definition::default()),
                false => Key::new(label.plain_name(), module, definition.clone()),
            }
        };
        let [(old_keys, old_places), (new_keys, new_places)] = profiles
            .map(|side| distinct(side.functions.all.iter().zip(&side.functions.definitions).map(key).collect()));
        let in_new = same_functions([&new_keys, &old_keys]);
        // The table has the new side's keys, and then those that only the base has.
        let mut only_old = new_keys.len()..;
        let of_old_key: Vec<usize> = in_new.iter().filter_map(|same| same.or_else(|| only_old.next())).collect();
        let ids = [
            old_places.iter().map(|&place| of_old_key[place] as u32).collect(),
            Vec::from_iter(new_places.iter().map(|&place| place as u32)),
        ];

        let mut rows = BTreeMap::new();
        for (side, keys, places) in [(1, &new_keys, &new_places), (0, &old_keys, &old_places)] {
            for ((function, &place), &id) in profiles[side].functions.all.iter().zip(places).zip(&ids[side]) {
                let Key { name, definition, .. } = &keys[place];
                let label = || Label { name: name.clone(), variant: None, ..function.label.clone() };
                rows.entry(id)
                    .or_insert_with(|| (label(), definition, function.is_named, function.label.variant.is_some()));
            }
        }
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for (label, definition, _, has_variant) in rows.values_mut() {
            // The module tells the others apart.
            let module = if *has_variant { String::new() } else { label.module.clone() };
            by_name.entry((label.name.clone(), module)).or_default().push((label, *definition));
        }
        by_name.into_values().for_each(add_variants);
        let mut functions = Functions::default();
        rows.into_values().for_each(|(label, _, is_named, _)| _ = functions.add(label, is_named, None));
        Matcher { functions, ids }
    }

    /// The functions of the base that are the same as those of the new side in `mask`.
    pub fn in_base(&self, mask: &[bool]) -> impl Iterator<Item = u32> {
        let wanted: FxHashSet<u32> =
            self.ids[1].iter().zip(mask).filter(|(_, is_in)| **is_in).map(|(id, _)| *id).collect();
        (0..).zip(&self.ids[0]).filter(move |(_, id)| wanted.contains(id)).map(|(function, _)| function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::identity::testing::definition;

    /// For each definition of one name in the second run, that of the first which it is taken for.
    fn matched<const N: usize>(first: &[&'static str], second: [&str; N]) -> [&'static str; N] {
        let keys = |texts: &[&str]| distinct(texts.iter().map(|text| Key::new("f", "app", definition(text))).collect());
        let ((old_keys, old_places), (new_keys, new_places)) = (keys(first), keys(&second));
        let same = same_functions([&old_keys, &new_keys]);
        let text = |place| first[old_places.iter().position(|&own| own == place).unwrap()];
        std::array::from_fn(|index| same[new_places[index]].map_or("none", text))
    }

    #[test]
    fn functions_of_one_name_match_across_checkouts_and_edits() {
        let (shop, pay) = ("/v1/shop/views.py:3", "/v1/pay/views.py:3");
        assert_eq!(matched(&[shop, pay], ["/b/v2/pay/views.py:8", "/b/v2/shop/views.py:3"]), [pay, shop]);
        assert_eq!(matched(&["a.py:3", "a.py:9"], ["a.py:5", "a.py:11"]), ["a.py:3", "a.py:9"]);
        assert_eq!(matched(&["/src/left.c", "/src/right.c"], ["right.c"]), ["/src/right.c"]);
        assert_eq!(matched(&[" (int)", " (long)"], [" (long)", " (char)"]), [" (long)", "none"]);
        assert_eq!(matched(&[" (std::string)"], [" (std::string const&)"]), [" (std::string)"]);
        assert_eq!(matched(&["?"], ["left.c"]), ["?"]);
        assert_eq!(matched(&["left.c"], ["right.c"]), ["none"]);
    }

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
