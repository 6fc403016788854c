//! What stands out in a profile, in plain words, each with a link to its evidence.

use fathom_schemas::api::{CodeKind, Finding, Label};
use fathom_schemas::events::CPU_TIME;
use fathom_schemas::text::shorten;
use fathom_schemas::units::{percent, share};
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::{FunctionWeights, unsampled_kernel_ns};
use crate::profile::{Selection, weighted};

const DOMINANT_SHARE: f64 = 0.2;
const KERNEL_SHARE: f64 = 0.2;
const FAMILY_SHARE: f64 = 0.1;
const NAME_CHARS: usize = 80;
/// In fewer samples of CPU time than this, anything can stand out.
const LEAST_SAMPLES: i64 = 10;

/// Functions whose time has one usual cure: what they do, the cure, and how their names begin.
const FAMILIES: [(&str, &str, &[&str]); 3] = [
    (
        "allocating and freeing memory",
        "Reuse buffers, or reserve room ahead.",
        &[
            "malloc",
            "free",
            "cfree",
            "calloc",
            "realloc",
            "libc_malloc",
            "libc_free",
            "GI___libc_malloc",
            "GI___libc_free",
            "int_malloc",
            "int_free",
            "int_realloc",
            "runtime.mallocgc",
        ],
    ),
    (
        "copying and filling memory",
        "Look for copies that could be borrows or moves.",
        &["memcpy", "memmove", "memset", "runtime.memmove", "runtime.memclr"],
    ),
    (
        "taking and releasing locks",
        "Threads may be contending.",
        &["pthread_mutex_", "pthread_spin_", "pthread_rwlock_", "lll_lock", "GI___lll_lock"],
    ),
];

/// The function with the most self weight. Library code that is inlined into the user's counts as the user's,
/// since that is where it can be changed.
fn heaviest(selection: &Selection) -> Option<(&Label, i64)> {
    let (profile, tree) = (&selection.profile, selection.tree());
    let mut weights = vec![0; profile.functions.all.len()];
    for &(stack, weight) in selection.by_stack() {
        let here = profile.functions.at(profile.code.stacks[stack as usize].location);
        let leaf = tree.of_stack[stack as usize];
        let path = tree.nodes.path(leaf).map(|node| tree.nodes.functions[node as usize]);
        let mut inlined = path.take(here.len()).take_while(|function| here.contains(function));
        let user = inlined.find(|&function| profile.functions.get(function).label.kind.is_some_and(CodeKind::is_own));
        weights[user.unwrap_or(tree.nodes.functions[leaf as usize]) as usize] += weight;
    }
    let (function, weight) = weighted(weights).into_iter().max_by_key(|&(_, weight)| weight)?;
    Some((&profile.functions.get(function).label, weight))
}

/// `weights` are the selection's functions, heaviest first, and `by_thread` its weight in each thread.
pub fn findings(selection: &Selection, weights: &[FunctionWeights], by_thread: &[i64]) -> Vec<Finding> {
    let (profile, total) = (&selection.profile, selection.total());
    let label = |weights: &FunctionWeights| &profile.functions.get(weights.function).label;
    let link = |code: &str, text: String, link_text: &str, page, change: &dyn Fn(&mut ViewState)| {
        let mut view =
            ViewState { filter: selection.filter.clone(), ..ViewState::of_run(&profile.manifest().uuid, page) };
        change(&mut view);
        let (code, link_text) = (code.to_owned(), link_text.to_owned());
        Finding { code, saving_ns: None, text, link_text, link: view.query().to_string() }
    };
    // The share of the functions that pass, and the heaviest of them.
    let group = |is_member: &dyn Fn(&Label) -> bool| {
        let members: Vec<_> = weights.iter().filter(|found| is_member(label(found))).collect();
        Some((share(members.iter().map(|found| found.own).sum(), total), label(members.first()?)))
    };
    let (is_cpu_time, unsampled_ns) = (selection.event().name == CPU_TIME, unsampled_kernel_ns(selection));
    let what = match (is_cpu_time, unsampled_ns) {
        (true, 0) => "CPU time".to_owned(),
        (true, _) => "sampled CPU time".to_owned(),
        (false, _) => selection.event().name.replace('_', " "),
    };
    let least_ns = LEAST_SAMPLES * profile.manifest().sampling.interval_ns;
    let mut findings = Vec::new();
    if unsampled_ns >= least_ns && share(unsampled_ns, unsampled_ns + total) >= KERNEL_SHARE {
        let text = format!(
            "{} of the CPU time is in the kernel, which these rights cannot sample. Record with sudo to see what enters it.",
            percent(share(unsampled_ns, unsampled_ns + total))
        );
        findings.push(Finding { code: "kernel_time".to_owned(), text, ..Finding::default() });
    }
    // Shares mean nothing where weights cancel.
    if (is_cpu_time && total < least_ns) || selection.by_stack().iter().any(|(_, weight)| *weight < 0) {
        return findings;
    }

    match heaviest(selection).map(|(top, weight)| (top, share(weight, total), weight)) {
        Some((top, part, weight)) if part >= DOMINANT_SHARE => {
            let own = weights.iter().find(|found| label(found) == top).map_or(0, |found| found.own);
            let how = if own == weight { " by itself" } else { ", with the library code inlined into it" };
            let text =
                format!("{} takes {} of the {what}{how}. Start there.", shorten(&top.name, NAME_CHARS), percent(part));
            let (link_text, page) = if top.kind.is_some_and(CodeKind::is_own)
                && (top.file.is_some() || profile.manifest().import.is_none())
            {
                ("See its lines", Page::Source)
            } else {
                ("See its callers", Page::BottomUp)
            };
            findings.push(link("hot_function", text, link_text, page, &|view| view.function = top.function()));
        }
        Some((_, part, _)) => {
            let text = format!(
                "No function takes more than {} of the {what} by itself. Look for a heavy branch, not a hot loop.",
                percent(part)
            );
            findings.push(link("flat_profile", text, "See the flame graph", Page::FlameGraph, &|_| {}));
        }
        None => {}
    }
    for (activity, cure, prefixes) in FAMILIES {
        let is_member = |label: &Label| {
            label.kind == Some(CodeKind::System)
                && prefixes.iter().any(|prefix| label.name.trim_start_matches('_').starts_with(prefix))
        };
        if let Some((part, top)) = group(&is_member).filter(|(part, _)| *part >= FAMILY_SHARE) {
            let text = format!("{} of the {what} goes into {activity}. {cure}", percent(part));
            findings.push(link("library_time", text, "See who calls it", Page::BottomUp, &|view| {
                view.function = top.function()
            }));
        }
    }
    if let Some((part, top)) =
        group(&|label| label.kind == Some(CodeKind::Kernel)).filter(|(part, _)| *part >= KERNEL_SHARE)
    {
        let text = format!("{} of the {what} is in the kernel, in system calls or page faults.", percent(part));
        findings.push(link("kernel_time", text, "See what enters it", Page::FlameGraph, &|view| {
            view.filter.shape.modules = vec![top.module.clone()]
        }));
    }
    let (busy, busiest) =
        (by_thread.iter().filter(|&&weight| weight > 0).count(), by_thread.iter().copied().max().unwrap_or(0));
    if busy >= 3 && share(busiest, total) >= 0.8 {
        let text = format!(
            "One of {busy} threads has {} of the {what}, so more cores would help little.",
            percent(share(busiest, total))
        );
        findings.push(link("one_busy_thread", text, "See the threads", Page::BottomUp, &|view| {
            view.grouping = Grouping::Thread
        }));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::function_weights;
    use crate::profile::testing::select;

    #[test]
    fn only_what_stands_out_is_reported() {
        let selection = select("main;solve 70\nmain;libc:_int_malloc 25\nmain;libc:memcpy 4\nmain;kernel:read 1", "");
        let found = findings(&selection, &function_weights(&selection), &[100]);
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(
            found[0].text.starts_with("solve takes 70.0%")
                && found[0].link.contains("view=source&function=app%2Fsolve")
        );
        assert!(found[1].text.starts_with("25.0% of the CPU time goes into allocating"));
    }

    #[test]
    fn inlined_library_code_counts_for_the_function_that_it_is_in() {
        let selection = select("main;solve;+std_less 40\nmain;solve 20\nmain;print 35\nmain;solve;libc:abs 5", "");
        let first = &findings(&selection, &function_weights(&selection), &[100])[0];
        assert!(first.text.starts_with("solve takes 60.0% of the CPU time, with the library code"), "{first:?}");
    }
}
