//! Charges each sample to the function in which the user could save it: their own innermost one, which also answers for
//! the library code that it calls.

use fathom_calls::{Calls, NodeId, ROOT};
use fathom_schemas::api::{CodeKind, Execution};
use fathom_schemas::stored::{COMPILATION, GARBAGE_COLLECTION};
use fathom_schemas::units::share;

use crate::model::{FunctionId, Selection, is_top_level};

/// A call starts a framework if this share of its weight is in functions of the user's that it calls back.
const CALLBACK_SHARE: f64 = 0.1;

/// What is known of a node from the path that leads to it.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The nearest node at or above it that is the user's and has a name, or `ROOT`.
    own: NodeId,
    /// The child of `own` on the way to it, or `ROOT` if it is `own`.
    call: NodeId,
    /// What the call is known by: `call`, or where that is only a script's native glue, the script function behind it.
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
    callbacks: Vec<i64>,
}

impl<'a> Charges<'a> {
    pub fn new(selection: &'a Selection) -> Charges<'a> {
        let functions = &selection.profile.functions;
        let nodes = &selection.tree().nodes;
        let is_own = Vec::from_iter(functions.all.iter().map(|function| function.is_named && function.label.is_own()));
        let is_third_party = functions.mask(|label| label.kind == Some(CodeKind::ThirdParty));
        let is_runtime_work =
            functions.mask(|label| [GARBAGE_COLLECTION, COMPILATION].contains(&label.module.as_str()));
        let is_script = functions.mask(|label| label.execution != Execution::Native);
        let is_import = functions.mask(|label| is_top_level(label.plain_name()));
        let totals = Calls::from(selection).node_totals();
        let mut contexts = vec![Context::default(); nodes.count()];
        let mut callbacks = vec![0; nodes.count()];
        for node in nodes.below_root().filter(|&node| totals[node] != 0) {
            let function = nodes.functions[node];
            let above = contexts[nodes.parents[node]];
            let is_under_third_party = above.is_under_third_party || is_third_party[function];
            contexts[node] = if is_own[function] {
                if !is_import[function] {
                    callbacks[above.call] += totals[node];
                }
                Context { own: node, call: ROOT, callee: ROOT, is_under_third_party, is_runtime_work: false }
            } else {
                let call = if above.call == ROOT { node } else { above.call };
                let is_script_at = |node: NodeId| node != ROOT && is_script[nodes.functions[node]];
                let is_behind_glue = is_script[function] && is_script_at(above.own) && !is_script_at(above.callee);
                let callee = if above.callee == ROOT || is_behind_glue { node } else { above.callee };
                let is_runtime_work = above.is_runtime_work || is_runtime_work[function];
                Context { own: above.own, call, callee, is_under_third_party, is_runtime_work }
            };
        }
        Charges { selection, is_own, totals, contexts, callbacks }
    }

    fn function_of(&self, node: NodeId) -> FunctionId {
        self.selection.tree().nodes.functions[node]
    }

    /// Whether a call hands the thread to a framework, as `app.run()` does. What that then does is not the caller's
    /// doing. A sort from the standard library calls back too, but is.
    fn starts_framework(&self, Context { own, call, .. }: Context) -> bool {
        let callee = self.selection.profile.label(self.function_of(call));
        let may_be_framework = match callee.kind {
            Some(CodeKind::System) => callee.execution != Execution::Native,
            kind => kind == Some(CodeKind::ThirdParty),
        };
        may_be_framework
            && !self.contexts[own].is_under_third_party
            && share(self.callbacks[call], self.totals[call]) >= CALLBACK_SHARE
    }

    /// Where the weight of the stacks that end in `leaf` goes.
    pub fn of(&self, leaf: NodeId) -> Charge {
        let context = self.contexts[leaf];
        let call = (context.call != ROOT).then(|| self.function_of(context.callee));
        match context {
            Context { is_runtime_work: true, .. } => Charge::RuntimeWork,
            Context { own: ROOT, .. } => Charge::Outside,
            _ if call.is_some() && self.starts_framework(context) => Charge::Outside,
            _ => Charge::Own { function: self.function_of(context.own), call },
        }
    }

    /// The nearest function of the user's above `node`.
    pub fn own_caller(&self, node: NodeId) -> Option<FunctionId> {
        let own = self.contexts[self.selection.tree().nodes.parents[node]].own;
        (own != ROOT).then(|| self.function_of(own))
    }
}
