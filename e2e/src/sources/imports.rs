//! Which modules of a crate use which. A name that is re-exported counts for the module that defines it.
//!
//! Only siblings are compared, each with all that is below it. A parent and its own children may use each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use super::module::{Module, Segments};

/// Something in or below `from` uses something in or below its sibling `to`.
pub struct Edge {
    pub from: Segments,
    pub to: Segments,
    /// One place where it does.
    file: PathBuf,
    written: Segments,
}

impl fmt::Display for Edge {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} uses {}", self.file.display(), self.written.join("::"))
    }
}

pub struct Imports {
    /// By `from` and `to`.
    edges: BTreeMap<(Segments, Segments), Edge>,
}

impl Imports {
    pub fn between(modules: &[Module]) -> Imports {
        let by_path: BTreeMap<&[String], &Module> = modules.iter().map(|module| (&module.path[..], module)).collect();
        let mut edges = BTreeMap::new();
        for module in modules {
            for written in &module.paths {
                let target = defining_module(module, written, &by_path);
                let shared = module.path.iter().zip(&target.path).take_while(|(ours, theirs)| ours == theirs).count();
                if let (Some(from), Some(to)) = (module.path.get(..=shared), target.path.get(..=shared)) {
                    let edge = Edge {
                        from: from.to_vec(),
                        to: to.to_vec(),
                        file: module.file.clone(),
                        written: written.clone(),
                    };
                    edges.entry((from.to_vec(), to.to_vec())).or_insert(edge);
                }
            }
        }
        Imports { edges }
    }

    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.edges.values()
    }

    /// Each edge that is part of a cycle, as text.
    pub fn cycles(&self) -> Vec<String> {
        self.edges().filter(|edge| self.reaches(&edge.to, &edge.from)).map(Edge::to_string).collect()
    }

    fn reaches(&self, start: &Segments, goal: &Segments) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(module) = pending.pop() {
            if seen.insert(module) {
                pending.extend(self.edges().filter(|edge| edge.from == *module).map(|edge| &edge.to));
            }
        }
        seen.contains(goal)
    }
}

/// Where a path that is written in `start` leads. For a local name, or one of another crate, that is `start`.
fn defining_module<'a>(start: &'a Module, path: &[String], by_path: &BTreeMap<&[String], &'a Module>) -> &'a Module {
    let mut module = start;
    for (index, segment) in path.iter().enumerate() {
        if segment == "crate" {
            module = by_path[&[][..]];
        } else if segment == "super" {
            module = by_path[&module.path[..module.path.len().saturating_sub(1)]];
        } else if module.children.contains(segment) && index + 1 < path.len() {
            module = by_path[&[&module.path[..], std::slice::from_ref(segment)].concat()[..]];
        } else if let Some(child) = by_path.get(&[&module.path[..], std::slice::from_ref(segment)].concat()[..]) {
            // Alone, the name may be a variable's.
            return if index > 0 { child } else { module };
        } else if index > 0
            && let Some(original) = module.imported.get(segment)
        {
            return defining_module(module, &[original, &path[index + 1..]].concat(), by_path);
        } else if segment != "self" {
            break;
        }
    }
    module
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(files: &[(&str, &str)]) -> Vec<String> {
        let parse = |(path, text): &(&str, &str)| {
            Module::parse(text, path.into(), path.split_terminator('/').map(str::to_owned).collect())
        };
        Imports::between(&files.iter().map(parse).collect::<Vec<_>>()).cycles()
    }

    #[test]
    fn a_cycle_is_found_through_a_re_export_a_child_and_a_macro() {
        let root = ("", "mod a; mod b; pub use b::B;");
        let a = ("a", "mod inner;");
        let inner = ("a/inner", "use crate::{B}; pub struct A;");
        let b = ("b", r#"pub struct B; fn f() { println!("{}", super::a::inner::A); }"#);
        assert_eq!(cycles(&[root, a, inner, b]), ["a/inner uses crate::B", "b uses super::a::inner::A"]);

        let b_with_test = ("b", "pub struct B; #[cfg(test)] mod tests { use crate::a::inner::A; }");
        assert_eq!(cycles(&[root, a, inner, b_with_test]), [""; 0]);
    }
}
