//! The list of findings, each with a link to its evidence.

use fathom_schemas::api::Finding;
use fathom_schemas::text::printable;
use leptos::prelude::*;

use super::status::prose;
use crate::navigation::href_of_query;

fn finding(finding: &Finding) -> impl IntoView + use<> {
    let has_link = !finding.link.is_empty();
    let link = has_link.then(|| view! { <a href=href_of_query(&finding.link)>{finding.link_text.clone()}</a> });
    view! { <li>{prose(&printable(&finding.text))}" "{link}</li> }
}

pub fn findings<'a>(all: impl Iterator<Item = &'a Finding>) -> AnyView {
    let items: Vec<_> = all.map(finding).collect();
    let none = items.is_empty().then(|| view! { <li class="dim">"No one cause stands out in what was recorded."</li> });
    view! { <h2>"Findings"</h2><ul class="findings" aria-label="Findings">{items}{none}</ul> }.into_any()
}
