//! The source of a comparison's row, from the side that has it.

use fathom_schemas::api::SourceView;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::view::ViewState;

use super::matching::Matcher;
use super::{Sides, title};
use crate::Result;
use crate::analysis::{self, function_weights};
use crate::profile::Selection;

const BASE: usize = 0;
const NEW: usize = 1;

struct Located<'a> {
    side: &'a Selection,
    is_base: bool,
    /// As that side names it. A row's name has lost suffixes such as `.isra.0`, and may have the other side's module.
    function: Option<FunctionName>,
}

/// Where neither side has a sample of the view's function, it is left to the new one to say so.
fn locate<'a>(Sides(sides): &'a Sides, view: &ViewState) -> Located<'a> {
    let matcher = Matcher::of(sides);
    let on_side = |index: usize| {
        let side = &sides[index];
        let wanted = view.function.as_ref()?;
        let (by_own_name, by_row_name) = (side.profile.functions.named(wanted), matcher.functions.named(wanted));
        let mut sampled = function_weights(side).into_iter().map(|weights| weights.function as usize);
        let found = sampled.find(|&id| by_own_name[id] || by_row_name[matcher.ids[index][id] as usize])?;
        Some(Located { side, is_base: index == BASE, function: side.profile.functions.all[found].label.function() })
    };
    let order = if view.shows_base_source { [BASE, NEW] } else { [NEW, BASE] };
    let found = order.into_iter().find_map(on_side);
    found.unwrap_or_else(|| Located { side: &sides[NEW], is_base: false, function: view.function.clone() })
}

pub fn source(sides: &Sides, view: &ViewState) -> Result<SourceView> {
    let Located { side, is_base, function } = locate(sides, view);
    Ok(SourceView { base: is_base.then(|| title(side)), ..analysis::source(side, function.as_ref())? })
}

/// The query is for the run of the side that [`source`] shows.
pub fn source_as_sql(sides: &Sides, view: &ViewState) -> Result<String> {
    let Located { side, function, .. } = locate(sides, view);
    analysis::as_sql(&side.profile, &ViewState { filter: side.filter.clone(), function, ..view.clone() })
}
