//! What one Rust file declares and refers to. Its comments and its tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, UseTree};

/// The parts of a path such as `crate::stack::StackResolver`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// From the crate's root, which has an empty one.
    pub path: Segments,
    /// The modules that it declares with files of their own.
    pub children: Vec<String>,
    /// Every path in it, as it is written.
    pub paths: Vec<Segments>,
    /// The path behind each name that a `use` brings in.
    pub imported: BTreeMap<String, Segments>,
    /// How often each occurs.
    pub identifiers: BTreeMap<String, usize>,
    /// The words of its identifiers and strings, in lower case.
    pub words: BTreeSet<String>,
    /// How many inline modules the visitor is in.
    depth: usize,
}

impl Module {
    pub fn read(root: &Path, file: PathBuf, path: Segments) -> Module {
        let text = fs::read_to_string(root.join(&file)).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        Module::parse(&text, file, path)
    }

    pub fn parse(text: &str, file: PathBuf, path: Segments) -> Module {
        let mut module = Module { file, path, ..Module::default() };
        module.visit_file(&syn::parse_file(text).unwrap());
        module
    }

    fn add_path(&mut self, mut path: Segments) {
        // An inline module counts as part of its file.
        for _ in 0..self.depth {
            if path.first().is_some_and(|first| first == "super") {
                path.remove(0);
            }
        }
        self.paths.push(path);
    }

    fn add_use(&mut self, tree: &UseTree, prefix: &[String]) {
        let with =
            |name: &syn::Ident| if name == "self" { prefix.to_vec() } else { [prefix, &[name.to_string()]].concat() };
        let (path, alias) = match tree {
            UseTree::Path(part) => return self.add_use(&part.tree, &[prefix, &[part.ident.to_string()]].concat()),
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(item, prefix)),
            UseTree::Glob(_) => return self.add_path(prefix.to_vec()),
            UseTree::Name(leaf) => (with(&leaf.ident), None),
            UseTree::Rename(leaf) => (with(&leaf.ident), Some(leaf.rename.to_string())),
        };
        self.imported.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.add_path(path);
    }

    fn add_words(&mut self, text: &str) {
        let mut spaced = String::new();
        let mut previous = ' ';
        for character in text.chars() {
            if previous.is_lowercase() && character.is_uppercase() {
                spaced.push(' ');
            }
            spaced.push(character.to_ascii_lowercase());
            previous = character;
        }
        self.words.extend(spaced.split(|character: char| !character.is_alphanumeric()).map(str::to_owned));
    }

    /// A macro's input has no known grammar, so its paths and `mod` declarations are found in its tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut follows_colon = false;
        for token in tokens {
            let is_colon = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
            match token {
                TokenTree::Ident(name) => {
                    self.visit_ident(&name);
                    if path == ["mod"] {
                        self.children.push(name.to_string());
                    }
                    if !follows_colon || name == "crate" {
                        self.add_path(std::mem::take(&mut path));
                    }
                    path.push(name.to_string());
                }
                TokenTree::Punct(_) if is_colon => {}
                TokenTree::Punct(_) => self.add_path(std::mem::take(&mut path)),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Literal(literal) => self.add_words(&literal.to_string()),
            }
            follows_colon = is_colon;
        }
        self.add_path(path);
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
    })
}

impl Visit<'_> for Module {
    /// Doc comments are attributes.
    fn visit_attribute(&mut self, _: &Attribute) {}

    /// `pub(super)` refers to nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if is_test_only(&item.attrs) {
            return;
        }
        // One whose file depends on the processor is left out.
        if item.content.is_none() && !item.attrs.iter().any(|attribute| attribute.path().is_ident("cfg_attr")) {
            self.children.push(item.ident.to_string());
        }
        self.depth += 1;
        visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_use(&item.tree, &[]);
            visit::visit_item_use(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.add_tokens(invocation.tokens.clone());
    }

    fn visit_ident(&mut self, name: &syn::Ident) {
        *self.identifiers.entry(name.to_string()).or_default() += 1;
        self.add_words(&name.to_string());
    }

    fn visit_lit_str(&mut self, text: &syn::LitStr) {
        self.add_words(&text.value());
    }
}
