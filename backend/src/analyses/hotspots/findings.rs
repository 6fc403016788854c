//! What stands out in a profile, in plain words, each with a link to its evidence.

use fathom_calls::FunctionWeights;
use fathom_schemas::api::{CodeKind, Finding, Label};
use fathom_schemas::events::CPU_TIME;
use fathom_schemas::stored::{COMPILATION, GARBAGE_COLLECTION};
use fathom_schemas::text::shorten;
use fathom_schemas::units::{percent, share};
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::unsampled::unsampled_kernel_ns;
use crate::analyses::reporting::{finding, linked_finding};
use crate::model::{FunctionId, Selection, nonzero_sums};

const HOT_FUNCTION: &str = "hot_function";
const DOMINANT_SHARE: f64 = 0.2;
const KERNEL_SHARE: f64 = 0.2;
const FAMILY_SHARE: f64 = 0.1;
const RUNTIME_WORK_SHARE: f64 = 0.15;
const BUSIEST_THREAD_SHARE: f64 = 0.8;
const NAME_CHARS: usize = 80;
/// The fewest samples of CPU time that a finding may rest on. In fewer, anything can stand out.
const LEAST_SAMPLES: i64 = 10;

/// Library functions whose time has one usual cure.
struct Family {
    activity: &'static str,
    cure: &'static str,
    /// How the functions' names begin, without leading underscores.
    prefixes: &'static [&'static str],
}

const FAMILIES: [Family; 3] = [
    Family {
        activity: "allocating and freeing memory",
        cure: "Reuse buffers, or reserve room ahead.",
        prefixes: &[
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
    },
    Family {
        activity: "copying and filling memory",
        cure: "Look for copies that could be borrows or moves.",
        prefixes: &["memcpy", "memmove", "memset", "runtime.memmove", "runtime.memclr"],
    },
    Family {
        activity: "taking and releasing locks",
        cure: "Threads may be contending.",
        prefixes: &["pthread_mutex_", "pthread_spin_", "pthread_rwlock_", "lll_lock", "GI___lll_lock"],
    },
];

/// Work that a language runtime does for itself, for which one frame stands.
struct RuntimeWork {
    frame: &'static str,
    code: &'static str,
    activity: &'static str,
    cure: &'static str,
}

const RUNTIME_WORK: [RuntimeWork; 2] = [
    RuntimeWork {
        frame: GARBAGE_COLLECTION,
        code: "garbage_collection",
        activity: "garbage collection",
        cure: "Allocate less, or give the heap more room.",
    },
    RuntimeWork {
        frame: COMPILATION,
        code: "compilation",
        activity: "compiling code while the program runs",
        cure: "That is warm-up: do more work in one process, or record once it has settled.",
    },
];

impl Family {
    fn contains(&self, label: &Label) -> bool {
        let name = label.name.trim_start_matches('_');
        label.kind == Some(CodeKind::System) && self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// The function with the most self weight. Library code that is inlined into the user's counts as the user's,
/// since that is where it can be changed.
fn heaviest(selection: &Selection) -> Option<(&Label, i64)> {
    let profile = &selection.profile;
    let tree = selection.tree();
    let mut weights = vec![0; profile.functions.all.len()];
    for &(stack, weight) in selection.by_stack() {
        let at_location = profile.innermost_functions(stack);
        let leaf = tree.of_stack[stack];
        let path = tree.nodes.path(leaf).map(|node| tree.nodes.functions[node]);
        let mut inlined = path.take(at_location.len()).take_while(|function| at_location.contains(function));
        let own = inlined.find(|&function| profile.label(function).kind.is_some_and(CodeKind::is_own));
        weights[own.unwrap_or(tree.nodes.functions[leaf])] += weight;
    }
    let is_runtime_work =
        |function| RUNTIME_WORK.iter().any(|work| profile.label(FunctionId(function)).module == work.frame);
    let candidates = nonzero_sums(weights).into_iter().filter(|&(function, _)| !is_runtime_work(function));
    let (function, weight) = candidates.max_by_key(|&(_, weight)| weight)?;
    Some((profile.label(FunctionId(function)), weight))
}

struct Context<'a> {
    selection: &'a Selection,
    weights: &'a [FunctionWeights],
    total: i64,
    /// What the weights measure, such as "CPU time".
    quantity: String,
}

impl Context<'_> {
    fn label(&self, weights: &FunctionWeights) -> &Label {
        self.selection.profile.label(weights.function)
    }

    fn view(&self, page: Page) -> ViewState {
        let uuid = &self.selection.profile.manifest().uuid;
        ViewState { filter: self.selection.filter.clone(), ..ViewState::of_run(uuid, page) }
    }

    /// The share of the functions that pass and the heaviest of them, if that share reaches `least_share`.
    fn group(&self, least_share: f64, is_member: impl Fn(&Label) -> bool) -> Option<(f64, &Label)> {
        let members: Vec<_> = self.weights.iter().filter(|weights| is_member(self.label(weights))).collect();
        let heaviest = self.label(members.first()?);
        let part = share(members.iter().map(|weights| weights.own).sum(), self.total);
        (part >= least_share).then_some((part, heaviest))
    }

    fn hot_function(&self) -> Option<Finding> {
        let quantity = &self.quantity;
        let (label, weight) = heaviest(self.selection)?;
        let part = share(weight, self.total);
        if part < DOMINANT_SHARE {
            let text = format!(
                "No function takes more than {} of the {quantity} by itself. Look for a heavy branch, not a hot loop.",
                percent(part)
            );
            return Some(linked("flat_profile", text, "See the flame graph", self.view(Page::FlameGraph)));
        }
        let own = self.weights.iter().find(|weights| self.label(weights) == label).map_or(0, |weights| weights.own);
        let how = if own == weight { " by itself" } else { ", with the library code inlined into it" };
        let name = shorten(&label.name, NAME_CHARS);
        let text = format!("{name} takes {} of the {quantity}{how}. Start there.", percent(part));
        let has_lines = label.kind.is_some_and(CodeKind::is_own)
            && (label.file.is_some() || self.selection.profile.manifest().import.is_none());
        let (link_text, page) =
            if has_lines { ("See its lines", Page::Source) } else { ("See its callers", Page::BottomUp) };
        Some(linked(HOT_FUNCTION, text, link_text, ViewState { function: label.function(), ..self.view(page) }))
    }

    fn library_time(&self, family: &Family) -> Option<Finding> {
        let (part, heaviest) = self.group(FAMILY_SHARE, |label| family.contains(label))?;
        let text = format!("{} of the {} goes into {}. {}", percent(part), self.quantity, family.activity, family.cure);
        let view = ViewState { function: heaviest.function(), ..self.view(Page::BottomUp) };
        Some(linked("library_time", text, "See who calls it", view))
    }

    fn runtime_work(&self, work: &RuntimeWork) -> Option<Finding> {
        let weights = self.weights.iter().find(|weights| self.label(weights).module == work.frame)?;
        let part = share(weights.total, self.total);
        let text = format!("{} of the {} goes into {}. {}", percent(part), self.quantity, work.activity, work.cure);
        let view = ViewState { function: self.label(weights).function(), ..self.view(Page::BottomUp) };
        (part >= RUNTIME_WORK_SHARE).then(|| linked(work.code, text, "See where", view))
    }

    fn kernel_time(&self) -> Option<Finding> {
        let (part, heaviest) = self.group(KERNEL_SHARE, |label| label.kind == Some(CodeKind::Kernel))?;
        let text =
            format!("{} of the {} is in the kernel, in system calls or page faults.", percent(part), self.quantity);
        let mut view = self.view(Page::FlameGraph);
        view.filter.shape.modules = vec![heaviest.module.clone()];
        Some(linked("kernel_time", text, "See what enters it", view))
    }

    fn one_busy_thread(&self, by_thread: &[i64]) -> Option<Finding> {
        let threads = by_thread.iter().filter(|&&weight| weight > 0).count();
        let part = share(*by_thread.iter().max()?, self.total);
        if threads < 3 || part < BUSIEST_THREAD_SHARE {
            return None;
        }
        let text = format!(
            "One of {threads} threads has {} of the {}, so more cores would help little.",
            percent(part),
            self.quantity
        );
        let view = ViewState { grouping: Grouping::Thread, ..self.view(Page::BottomUp) };
        Some(linked("one_busy_thread", text, "See the threads", view))
    }
}

fn linked(code: &str, text: String, link_text: &str, view: ViewState) -> Finding {
    linked_finding(code, text, link_text, view.query().to_string())
}

/// The findings about a selection's hotspots. `weights` are the selection's functions, heaviest first, and `by_thread`
/// its weight in each thread.
pub fn findings(selection: &Selection, weights: &[FunctionWeights], by_thread: &[i64]) -> Vec<Finding> {
    let total = selection.total();
    let unsampled_ns = unsampled_kernel_ns(selection);
    let least_ns = LEAST_SAMPLES * selection.profile.manifest().sampling.interval_ns;
    let mut findings = Vec::new();

    let unsampled_share = share(unsampled_ns, unsampled_ns + total);
    if unsampled_ns >= least_ns && unsampled_share >= KERNEL_SHARE {
        let text = format!(
            "{} of the CPU time is in the kernel, which these rights cannot sample. Record with sudo to see what enters it.",
            percent(unsampled_share)
        );
        findings.push(finding("kernel_time", text));
    }

    let is_cpu_time = selection.event().name == CPU_TIME;
    // Shares mean nothing where weights cancel.
    let has_negative_weights = selection.by_stack().iter().any(|(_, weight)| *weight < 0);
    if (is_cpu_time && total < least_ns) || has_negative_weights {
        return findings;
    }
    let quantity = match (is_cpu_time, unsampled_ns) {
        (true, 0) => "CPU time".to_owned(),
        (true, _) => "sampled CPU time".to_owned(),
        (false, _) => selection.event().name.replace('_', " "),
    };
    let context = Context { selection, weights, total, quantity };
    // A function that stands out is the thing to change. Where none does, the runtime's own work says more.
    let (hot, flat): (Vec<_>, Vec<_>) =
        context.hot_function().into_iter().partition(|found| found.code == HOT_FUNCTION);
    findings.extend(hot);
    findings.extend(RUNTIME_WORK.iter().filter_map(|work| context.runtime_work(work)));
    findings.extend(flat);
    findings.extend(FAMILIES.iter().filter_map(|family| context.library_time(family)));
    findings.extend(context.kernel_time());
    findings.extend(context.one_busy_thread(by_thread));
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyses::hotspots::function_weights;
    use crate::model::testing::select;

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
