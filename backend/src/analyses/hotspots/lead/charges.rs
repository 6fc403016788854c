//! Charges each sample to the function in which the user could save it: their own innermost one, which also answers for
//! the library code that it calls.

use fathom_calls::{Calls, NodeId, ROOT};
use fathom_schemas::api::{CodeKind, Execution, Label};
use fathom_schemas::stored::{COMPILATION, GARBAGE_COLLECTION};
use fathom_schemas::text::without_generics;

use crate::model::{FunctionId, Selection, is_top_level};

/// How the names of the functions begin that take a thread over, as in `app.run()` and `ListenAndServe`.
const LOOP_NAMES: [&str; 8] = ["run", "serve", "listen", "main", "start", "launch", "block_on", "exec_"];
/// What stands for V8's own time in Chrome's profiles.
const V8_STATES: [&str; 3] = ["(idle)", "(program)", "(garbage collector)"];

fn is_named_like_a_loop(label: &Label) -> bool {
    let name = without_generics(label.plain_name()).replace("<…>", "").to_lowercase();
    let method = name.rsplit(['.', ':']).next().unwrap_or_default();
    method == "exec" || method.ends_with("loop") || LOOP_NAMES.iter().any(|start| method.starts_with(start))
}

/// What is known of a node from the path that leads to it.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The nearest node at or above it that is the user's and has a name, or `ROOT`.
    own: NodeId,
    /// The child of `own` on the way to it, or `ROOT` if it is `own`.
    call: NodeId,
    /// What the call is known by: `call`, or where that is only native glue or Python's importer, the script behind it.
    callee: NodeId,
    is_under_third_party: bool,
    is_runtime_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    /// To a function of the user's. `call` is the function outside their code that it has called.
    Own { function: FunctionId, call: Option<FunctionId> },
    /// To code that no function of the user's has asked for.
    Outside,
    /// To garbage collection or compilation, which have findings of their own.
    RuntimeWork,
}

pub struct Charges<'a> {
    pub selection: &'a Selection,
    /// By function: whether it is the user's and has a name.
    pub is_own: Vec<bool>,
    /// These are by node.
    pub totals: Vec<i64>,
    contexts: Vec<Context>,
    /// Whether it is a call that hands the thread to a framework. What that then does is not the caller's doing.
    hands_over: Vec<bool>,
}

impl<'a> Charges<'a> {
    pub fn new(selection: &'a Selection) -> Charges<'a> {
        let functions = &selection.profile.functions;
        let nodes = &selection.tree().nodes;
        let is_own = Vec::from_iter(functions.all.iter().map(|function| function.is_named && function.label.is_own()));
        let is_third_party = functions.mask(|label| label.kind == Some(CodeKind::ThirdParty));
        let is_runtime_work = functions.mask(|label| {
            [GARBAGE_COLLECTION, COMPILATION].contains(&label.module.as_str())
                || V8_STATES.contains(&label.name.as_str())
        });
        let is_script = functions.mask(|label| label.execution != Execution::Native);
        let is_importer = functions.mask(|label| label.package == "importlib");
        let is_imported = functions.mask(|label| is_top_level(label.plain_name()));
        let totals = Calls::from(selection).node_totals();
        let mut contexts = vec![Context::default(); nodes.count()];
        let mut calls_back = vec![false; nodes.count()];
        for node in nodes.below_root().filter(|&node| totals[node] != 0) {
            let function = nodes.functions[node];
            let above = contexts[nodes.parents[node]];
            let is_under_third_party = above.is_under_third_party || is_third_party[function];
            contexts[node] = if is_own[function] {
                calls_back[above.call] |= !is_imported[function];
                Context { own: node, call: ROOT, callee: ROOT, is_under_third_party, is_runtime_work: false }
            } else {
                let call = if above.call == ROOT { node } else { above.call };
                let is_at = |mask: &[bool], node: NodeId| node != ROOT && mask[nodes.functions[node]];
                let is_behind_glue =
                    is_script[function] && is_at(&is_script, above.own) && !is_at(&is_script, above.callee);
                let is_behind_importer = is_imported[function] && is_at(&is_importer, above.callee);
                let callee =
                    if above.callee == ROOT || is_behind_glue || is_behind_importer { node } else { above.callee };
                let is_runtime_work = above.is_runtime_work || is_runtime_work[function];
                Context { own: above.own, call, callee, is_under_third_party, is_runtime_work }
            };
        }

        // A sort or a serializer calls back too, but works for its caller.
        let is_outermost = nodes.outermost(functions.all.len());
        let mut hands_over = vec![false; nodes.count()];
        for call in nodes.below_root().filter(|&call| calls_back[call] && contexts[call].own != ROOT) {
            let label = &functions.get(nodes.functions[call]).label;
            hands_over[call] = if label.is_own() {
                false
            } else if is_outermost[call] {
                !contexts[contexts[call].own].is_under_third_party && is_named_like_a_loop(label)
            } else {
                // A middleware calls on into the function that has called it.
                label.kind == Some(CodeKind::ThirdParty) || label.package == "net/http"
            };
        }
        Charges { selection, is_own, totals, contexts, hands_over }
    }

    fn function_of(&self, node: NodeId) -> FunctionId {
        self.selection.tree().nodes.functions[node]
    }

    /// Where the weight of the stacks that end in `leaf` goes.
    pub fn of(&self, leaf: NodeId) -> Charge {
        let context = self.contexts[leaf];
        let call = (context.call != ROOT).then(|| self.function_of(context.callee));
        match context {
            Context { is_runtime_work: true, .. } => Charge::RuntimeWork,
            Context { own: ROOT, .. } => Charge::Outside,
            _ if self.hands_over[context.call] => Charge::Outside,
            _ => Charge::Own { function: self.function_of(context.own), call },
        }
    }

    /// The nearest function of the user's above `node`.
    pub fn own_caller(&self, node: NodeId) -> Option<FunctionId> {
        let own = self.contexts[self.selection.tree().nodes.parents[node]].own;
        (own != ROOT).then(|| self.function_of(own))
    }
}
