//! Puts a lead into words.

use fathom_schemas::api::{CodeKind, Finding, Label};
use fathom_schemas::own_code::{Branch, BranchStep};
use fathom_schemas::text::shorten_function;
use fathom_schemas::units::{percent, share};
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::Lead;
use crate::analyses::reporting::linked_finding;
use crate::model::{Selection, is_top_level};

const NAME_CHARS: usize = 80;
const NAMED_PACKAGES: usize = 3;
/// A function's calls are worth naming if they have this share of what is charged to it.
const CALLS_SHARE: f64 = 0.2;
/// A function's total is given too if it is this much more than what is charged to it.
const NOTABLE_DIFFERENCE: f64 = 0.02;

fn name(label: &Label) -> String {
    shorten_function(&label.name, NAME_CHARS)
}

/// A function's name, with its package unless it is the user's.
fn name_and_package(label: &Label) -> String {
    match label.kind {
        _ if label.name == label.module => format!("unnamed code in {}", label.module),
        Some(CodeKind::User) => name(label),
        _ if is_top_level(label.plain_name()) => format!("the import of {}", label.package),
        _ if label.name.starts_with(&label.package) => name(label),
        Some(CodeKind::Kernel) => format!("{} in the kernel", name(label)),
        _ => format!("{} in {}", name(label), label.package),
    }
}

/// Such as `. Its heaviest line is views.py:12`, or nothing.
fn at_line(step: &BranchStep) -> String {
    step.file_and_line().map(|place| format!(". Its heaviest line is {place}")).unwrap_or_default()
}

struct Wording<'a> {
    selection: &'a Selection,
    total: i64,
    quantity: &'a str,
}

impl Wording<'_> {
    fn percent(&self, weight: i64) -> String {
        percent(share(weight, self.total))
    }

    /// Such as `31.0% of the CPU time`.
    fn part(&self, weight: i64) -> String {
        format!("{} of the {}", self.percent(weight), self.quantity)
    }

    fn view(&self, page: Page, function: Option<&Label>) -> ViewState {
        let view = ViewState::of_run(&self.selection.profile.manifest().uuid, page);
        ViewState { filter: self.selection.filter.clone(), function: function.and_then(Label::function), ..view }
    }

    fn about_function(&self, code: &str, text: String, label: &Label) -> Finding {
        let has_lines = label.file.is_some() || (label.is_own() && self.selection.profile.manifest().import.is_none());
        let (link_text, page) =
            if has_lines { ("See its lines", Page::Source) } else { ("See its callers", Page::BottomUp) };
        linked_finding(code, text, link_text, self.view(page, Some(label)).query().to_string())
    }

    /// Such as `parse (12.0%) and loads in json (8.0%)`.
    fn callees(&self, branch: &Branch) -> String {
        let describe = |step: &BranchStep| format!("{} ({})", name_and_package(&step.label), self.percent(step.total));
        listed(branch.callees.iter().map(describe).collect())
    }

    fn finding(&self, lead: &Lead) -> Finding {
        let profile = &self.selection.profile;
        match lead {
            &Lead::Function { ref branch, weight, itself, inlined, heaviest_call } => {
                let label = &branch.function.label;
                let in_calls = weight - itself - inlined;
                let call = heaviest_call.map(|call| profile.label(call));
                let how = match call {
                    Some(call) if call.is_own() => " with the unnamed code that it calls",
                    Some(_) => " with the library code that it calls",
                    None if inlined > 0 => ", with the library code inlined into it",
                    None => " by itself",
                };
                let mut text = format!("{} takes {}{how}", name(label), self.part(weight));
                if share(branch.function.total - weight, self.total) >= NOTABLE_DIFFERENCE {
                    text += &format!(", and {} with all below it", self.percent(branch.function.total));
                }
                text += &at_line(&branch.function);
                if let Some(call) = call.filter(|_| share(in_calls, weight) >= CALLS_SHARE) {
                    text += &format!(". Its heaviest call is {}", name_and_package(call));
                }
                text += ". Start there.";
                self.about_function("hot_function", text, label)
            }
            Lead::Branch { branch, fork } => {
                let BranchStep { label, total, .. } = &branch.function;
                let fork = profile.label(*fork);
                let under = if fork == label { String::new() } else { format!(", under {},", name(fork)) };
                let line = at_line(&branch.function);
                let mut text =
                    format!("{}{under} takes {} with all that it calls{line}.", name(label), self.part(*total));
                if !branch.callees.is_empty() {
                    text += &format!(" It calls {}.", self.callees(branch));
                }
                self.about_function("heavy_branch", text + " Start there.", label)
            }
            &Lead::OutsideFunction { function, is_named: true, weight } => {
                let label = profile.label(function);
                let text = format!("{} takes {}. Start there.", name_and_package(label), self.part(weight));
                self.about_function("hot_function", text, label)
            }
            &Lead::OutsideFunction { function, is_named: false, weight } => {
                let module = &profile.label(function).module;
                let text = format!(
                    "{} is in code of {module} that has no symbols. Its debug files would name the function.",
                    self.part(weight)
                );
                let mut view = self.view(Page::BottomUp, None);
                view.filter.shape.modules = vec![module.clone()];
                linked_finding("unnamed_code", text, "See its addresses", view.query().to_string())
            }
            Lead::OutsidePackages { weight, own_weight, packages } => {
                let describe = |(package, weight): &(String, i64)| format!("{package} ({})", self.percent(*weight));
                let packages = listed(packages.iter().take(NAMED_PACKAGES).map(describe).collect());
                let text = format!(
                    "{} is in code that no function of yours asks for, mainly {packages}. Your own code has {}, \
                     so look at how those are set up.",
                    self.part(*weight),
                    self.percent(*own_weight)
                );
                let view = ViewState { grouping: Grouping::Package, ..self.view(Page::BottomUp, None) };
                linked_finding("outside_own_code", text, "See the packages", view.query().to_string())
            }
            Lead::Flat { largest, trunk } => {
                let mut text = format!(
                    "No function takes more than {}, with the library code that it calls.",
                    self.part(*largest)
                );
                match trunk.as_ref().filter(|trunk| !trunk.callees.is_empty()) {
                    Some(trunk) => {
                        text += &format!(
                            " The work divides at {}, into {}.",
                            name(&trunk.function.label),
                            self.callees(trunk)
                        );
                    }
                    None => text += " Look for a heavy branch, not a hot loop.",
                }
                linked_finding(
                    "flat_profile",
                    text,
                    "See the flame graph",
                    self.view(Page::FlameGraph, None).query().to_string(),
                )
            }
        }
    }
}

/// `a`, `a and b`, or `a, b and c`.
fn listed(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// `quantity` is what the weights measure, such as "CPU time".
pub fn finding(selection: &Selection, lead: &Lead, quantity: &str) -> Finding {
    Wording { selection, total: selection.total(), quantity }.finding(lead)
}
