//! Tells apart the functions, and the modules, that share a name.
//!
//! A variant is what is added to a name for that, as in `step (left.c)` or `add(int)`.

use fathom_schemas::api::Label;
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

/// Paths that agree in this many parts from their ends are shown whole.
pub const MAX_PATH_PARTS: usize = 32;

/// What is known of a function beside its name and module. None is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Definition {
    /// The file that it is local to. It is empty for a function that is global in its module.
    pub file: Option<String>,
    pub parameters: Option<String>,
    pub line: Option<u32>,
}

impl Definition {
    fn known_parts(&self) -> usize {
        usize::from(self.file.is_some()) + usize::from(self.parameters.is_some()) + usize::from(self.line.is_some())
    }

    /// Whether it says all that `other` does, and more.
    fn refines(&self, other: &Definition) -> bool {
        self.known_parts() > other.known_parts()
            && (other.file.is_none() || other.file == self.file)
            && (other.parameters.is_none() || other.parameters == self.parameters)
            && (other.line.is_none() || other.line == self.line)
    }
}

/// The last `parts` of a path.
pub fn path_end(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(at, _)| &path[at + 1..])
}

/// For each path, the shortest end that none of the others has.
pub fn distinct_ends<'a>(paths: impl IntoIterator<Item = &'a str>) -> FxHashMap<&'a str, &'a str> {
    let mut ends: FxHashMap<&str, &str> = paths.into_iter().map(|path| (path, path)).collect();
    let mut ambiguous: Vec<&str> = ends.keys().copied().collect();
    for parts in 1..=MAX_PATH_PARTS {
        let mut counts = FxHashMap::<&str, u32>::default();
        for path in &ambiguous {
            *counts.entry(path_end(path, parts)).or_default() += 1;
        }
        let unique = ambiguous.extract_if(.., |path| counts[path_end(path, parts)] == 1);
        ends.extend(unique.map(|path| (path, path_end(path, parts))));
    }
    ends
}

/// For each of the sorted definitions of one name, the index of the one that stands for it.
///
/// Debug information describes some copies of a function in less detail. Such a copy joins a fuller definition, if
/// only one function fits.
pub fn representatives(sorted: &[&Definition]) -> Vec<usize> {
    let most_known = sorted.iter().map(|definition| definition.known_parts()).max();
    let representative = |index: usize| {
        let is_fullest = Some(sorted[index].known_parts()) == most_known;
        if is_fullest { index } else { only_refinement(sorted, index).unwrap_or(index) }
    };
    (0..sorted.len()).map(representative).collect()
}

/// The fullest definition that refines the one at `index`. None if there is none, or if two contradict each other.
fn only_refinement(sorted: &[&Definition], index: usize) -> Option<usize> {
    let definition = sorted[index];
    let may_share_file = |&other: &usize| definition.file.is_none() || sorted[other].file == definition.file;
    let later = (index..sorted.len()).take_while(may_share_file);
    let mut refinements = later.filter(|&other| sorted[other].refines(definition));
    let mut fullest = refinements.next()?;
    for other in refinements {
        if sorted[other].refines(sorted[fullest]) {
            fullest = other;
        } else if !sorted[fullest].refines(sorted[other]) {
            return None;
        }
    }
    Some(fullest)
}

/// Adds to each of the labels of one name what tells its definition from the others.
pub fn add_variants(functions: Vec<(&mut Label, &Definition)>) {
    let definitions: Vec<&Definition> = functions.iter().map(|(_, definition)| *definition).collect();
    if definitions.iter().all(|definition| *definition == definitions[0]) {
        return;
    }
    let is_overloaded = definitions.iter().any(|definition| definition.parameters != definitions[0].parameters);
    let ends = distinct_ends(definitions.iter().filter_map(|definition| definition.file.as_deref()));
    let mut by_parameters = FxHashMap::<_, u32>::default();
    let mut by_file = FxHashMap::<_, u32>::default();
    for Definition { file, parameters, .. } in &definitions {
        *by_parameters.entry(parameters).or_default() += 1;
        *by_file.entry((parameters, file)).or_default() += 1;
    }
    for (label, Definition { file, parameters, line }) in functions {
        let shown_parameters = parameters.as_ref().filter(|_| is_overloaded);
        let place = match (file.as_deref(), line.filter(|_| by_file[&(parameters, file)] > 1)) {
            _ if shown_parameters.is_some() && by_parameters[parameters] == 1 => None,
            (None, _) => Some("(file unknown)".to_owned()),
            (Some(""), _) => Some("(global)".to_owned()),
            (Some(file), None) => Some(format!("({})", ends[file])),
            (Some(file), Some(line)) if ends.len() == 1 => Some(format!("({}:{line})", file_name(file))),
            (Some(file), Some(line)) => Some(format!("({}:{line})", ends[file])),
        };
        let variant = shown_parameters.cloned().into_iter().chain(place).collect::<Vec<_>>().join(" ");
        label.name = format!("{}{}{variant}", label.name, if shown_parameters.is_some() { "" } else { " " });
        label.variant = Some(variant);
    }
}

#[cfg(test)]
pub mod testing {
    use super::Definition;

    /// From `FILE:LINE PARAMETERS`, where `?` is an unknown file.
    pub fn definition(text: &str) -> Definition {
        let (place, parameters) = text.split_once(' ').map_or((text, None), |(place, rest)| (place, Some(rest.into())));
        let (file, line) = place.split_once(':').map_or((place, None), |(file, line)| (file, line.parse().ok()));
        Definition { file: (file != "?").then(|| file.to_owned()), parameters, line }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::definition;
    use super::*;

    fn names(definitions: &[&str]) -> Vec<String> {
        let definitions: Vec<_> = definitions.iter().map(|text| definition(text)).collect();
        let mut labels = vec![Label { name: "f".into(), ..Label::default() }; definitions.len()];
        add_variants(labels.iter_mut().zip(&definitions).collect());
        assert!(labels.iter().all(|label| label.plain_name() == "f"));
        labels.into_iter().map(|label| label.name).collect()
    }

    #[test]
    fn a_name_gets_only_what_tells_it_apart() {
        assert_eq!(names(&["/a/shop/views.py:3"]), ["f"]);
        assert_eq!(names(&["/a/shop/views.py:3", "/a/pay/views.py:9"]), ["f (shop/views.py)", "f (pay/views.py)"]);
        assert_eq!(names(&["/a/app.py:3", "/a/app.py:9"]), ["f (app.py:3)", "f (app.py:9)"]);
        assert_eq!(names(&["/a/left.c", ""]), ["f (left.c)", "f (global)"]);
        assert_eq!(
            names(&[" (int)", "/a/b.cc:1 (long)", "/a/c.cc:1 (long)"]),
            ["f(int)", "f(long) (b.cc)", "f(long) (c.cc)"]
        );
    }

    #[test]
    fn a_copy_of_which_less_is_known_joins_only_the_one_function_that_it_can_be() {
        let chosen = |texts: &[&str]| {
            let definitions: Vec<_> = texts.iter().map(|text| definition(text)).collect();
            assert!(definitions.is_sorted());
            representatives(&definitions.iter().collect::<Vec<_>>())
        };
        assert_eq!(chosen(&["?", "a.cc:1", "a.cc:1 (int)"]), [2, 2, 2]);
        assert_eq!(chosen(&["?", "a.cc:1", "a.cc:1 (int)", "b.cc:1 (int)"]), [0, 2, 2, 3]);
    }
}
