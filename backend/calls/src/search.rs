//! Which functions a search finds.

use fathom_schemas::api::Label;

pub struct Search {
    /// In lower case, and without spaces at its ends.
    text: String,
    /// The text as a path, and again with a package's dots as slashes. Each begins with a slash.
    paths: Vec<String>,
}

impl Search {
    /// A text that is the whole name of one of `labels` is not looked for in paths, or `main` would find all of main.c.
    pub fn new<'a>(text: &str, mut labels: impl Iterator<Item = &'a Label>) -> Search {
        let text = text.trim().to_lowercase();
        let is_function = labels.any(|label| label.plain_name().eq_ignore_ascii_case(&text));
        let forms = [text.clone(), text.replace('.', "/")].map(|path| format!("/{}", path.trim_matches('/')));
        Search { text, paths: forms.into_iter().filter(|path| !is_function && path.len() > 1).collect() }
    }

    /// Whether the text is part of the name or the module, or is one or more whole components of the file's path.
    pub fn matches(&self, label: &Label) -> bool {
        let is_in_path = |file: &String| {
            let file = format!("/{}/", file.to_lowercase());
            let is_whole = |(at, path): (usize, &str)| file[at + path.len()..].starts_with(['/', '.']);
            self.paths.iter().any(|path| file.match_indices(path.as_str()).any(is_whole))
        };
        [&label.name, &label.module].iter().any(|text| text.to_lowercase().contains(&self.text))
            || label.file.as_ref().is_some_and(is_in_path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_or_path_finds_the_functions_in_it() {
        let label = |name: &str, file: &str| Label { name: name.into(), file: Some(file.into()), ..Label::default() };
        let labels = [label("index", "/srv/Shop/cart/views.py"), label("run", "/srv/main.py"), label("main", "a.c")];
        for (text, expected) in [
            ("shop", "index"),
            ("shop.cart.views", "index"),
            ("/srv/shop/cart/views.py", "index"),
            ("srv/", "index run"),
            ("hop", ""),
            ("main", "main"),
            (" main ", "main"),
            ("main.py", "run"),
        ] {
            let search = Search::new(text, labels.iter());
            let found: Vec<_> = labels.iter().filter(|label| search.matches(label)).map(Label::plain_name).collect();
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
