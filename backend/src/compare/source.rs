//! The source of a comparison's row, from the side that has it.

use fathom_schemas::api::SourceView;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::view::ViewState;

use super::per_side::Side;
use super::sides::{Sides, title};
use crate::Result;
use crate::analyses::{hotspots, view_sql};

/// The side to show, and the view's function as that side names it. A row's name has lost suffixes such as `.isra.0`,
/// and may have the other side's module. A view that comes from one side's source has that side's name.
fn locate(sides: &Sides, view: &ViewState) -> (Side, Option<FunctionName>) {
    let Some(wanted) = &view.function else { return (Side::New, None) };
    let matcher = sides.matcher();
    let mut is_wanted = matcher.functions.named(wanted);
    for side in Side::BOTH {
        let has_own_name = sides.selections[side].profile.functions.named(wanted);
        for (&function, _) in matcher.ids[side].iter().zip(has_own_name).filter(|(_, has_name)| *has_name) {
            is_wanted[function] = true;
        }
    }
    let preferred = if view.shows_base_source { Side::Base } else { Side::New };
    for side in [preferred, preferred.other()] {
        let selection = &sides.selections[side];
        for weights in hotspots::function_weights(selection) {
            let function = weights.function;
            if is_wanted[matcher.ids[side][function]] {
                return (side, selection.profile.label(function).function());
            }
        }
    }
    // Neither side has a sample of it, which the new side's Source view will report.
    (Side::New, Some(wanted.clone()))
}

pub fn source(sides: &Sides, view: &ViewState) -> Result<SourceView> {
    let (side, function) = locate(sides, view);
    let selection = &sides.selections[side];
    let base = (side == Side::Base).then(|| title(selection));
    Ok(SourceView { base, ..hotspots::source(selection, function.as_ref())? })
}

/// The query behind [`source`], over the run of the side that it shows.
pub fn source_as_sql(sides: &Sides, view: &ViewState) -> Result<String> {
    let (side, function) = locate(sides, view);
    let selection = &sides.selections[side];
    view_sql(&selection.profile, &ViewState { filter: selection.filter.clone(), function, ..view.clone() })
}
