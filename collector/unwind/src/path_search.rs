//! The bookkeeping of a search for the returns of a function. Each processor's folder follows the instructions.

use rustc_hash::FxHashSet;

use crate::ReturnPaths;
use crate::machine_state::MachineState;
use crate::return_paths::{ReturnPath, Value};

/// The most instructions that one search visits. The largest unrolled kernels of OpenBLAS have about half as many.
const MAX_INSTRUCTIONS: usize = 40_000;
/// How many paths are collected if none of them is certain.
pub const MAX_PATHS: usize = 3;

/// How sure it is that a path can be taken, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    Certain,
    /// The callee might not return.
    AfterCall,
    Guess,
}

/// A path through the code that has been followed as far as `pc`.
#[derive(Clone)]
pub struct Path<const REGISTERS: usize> {
    pub pc: u64,
    pub state: MachineState<REGISTERS>,
    pub certainty: Certainty,
}

pub struct PathSearch<'a, const REGISTERS: usize> {
    code: &'a [u8],
    /// The address of `code`.
    start: u64,
    pub is_in_other_function: &'a dyn Fn(u64) -> bool,
    /// The paths that are still to be followed, by their certainty.
    pending: [Vec<Path<REGISTERS>>; 3],
    /// The addresses of the instructions that some path has reached.
    visited: FxHashSet<u64>,
    found: ReturnPaths,
}

impl<'a, const REGISTERS: usize> PathSearch<'a, REGISTERS> {
    pub fn new(code: &'a [u8], start: u64, is_in_other_function: &'a dyn Fn(u64) -> bool) -> Self {
        PathSearch {
            code,
            start,
            is_in_other_function,
            pending: Default::default(),
            visited: FxHashSet::default(),
            found: ReturnPaths { paths: Vec::new(), may_return: false },
        }
    }

    /// Finds the paths from `pc` to a return, the most certain first. `follow` takes one path until it ends, loses
    /// certainty, or reaches code that was visited before.
    pub fn run(mut self, pc: u64, mut follow: impl FnMut(&mut Self, Path<REGISTERS>)) -> ReturnPaths {
        self.queue(Path { pc, state: MachineState::initial(), certainty: Certainty::Certain });
        while let Some(path) = self.pending.iter_mut().find_map(Vec::pop) {
            let wanted_paths = if path.certainty == Certainty::Certain { 1 } else { MAX_PATHS };
            follow(&mut self, path);
            if self.visited.len() >= MAX_INSTRUCTIONS {
                self.found.may_return = true;
                break;
            }
            if self.found.paths.len() >= wanted_paths {
                break;
            }
        }
        self.found
    }

    pub fn queue(&mut self, path: Path<REGISTERS>) {
        self.pending[path.certainty as usize].push(path);
    }

    /// Whether a path may go on to the instruction at `pc`.
    pub fn visit(&mut self, pc: u64) -> bool {
        self.visited.len() < MAX_INSTRUCTIONS && self.visited.insert(pc)
    }

    pub fn code_from(&self, address: u64) -> Option<&'a [u8]> {
        self.code.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)
    }

    pub fn note_possible_return(&mut self, path: &Path<REGISTERS>) {
        if path.certainty != Certainty::Guess {
            self.found.may_return = true;
        }
    }

    /// Takes the side of a conditional branch that leads further ahead, which is likelier to end soon.
    pub fn fork(&mut self, path: &mut Path<REGISTERS>, target: u64) {
        if (self.is_in_other_function)(target) {
            self.note_possible_return(path);
            return;
        }
        self.queue(Path { pc: target.min(path.pc), ..path.clone() });
        path.pc = target.max(path.pc);
    }

    /// Records a path that leaves the function. `sp` is the number of the stack pointer, which then rises by
    /// `popped_bytes`.
    pub fn record_return(&mut self, path: &Path<REGISTERS>, return_address: Option<Value>, sp: u16, popped_bytes: i64) {
        self.note_possible_return(path);
        let Some(return_address) = return_address else { return };
        let stack_pointer = path.state.register(sp).plus(popped_bytes);
        let is_duplicate = self.found.paths.iter().any(|known| known.return_address == return_address);
        if is_duplicate || !return_address.can_be_evaluated() || !stack_pointer.can_be_evaluated() {
            return;
        }
        self.found.paths.push(ReturnPath {
            return_address,
            stack_pointer,
            changed_registers: path.state.changed_registers().filter(|(number, _)| *number != sp).collect(),
            is_guess: path.certainty == Certainty::Guess,
        });
    }
}
