//! Vectorization by function and by loop, from the machine code that the run has kept.

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::listings::Listing;
use fathom_schemas::row;
use fathom_schemas::stored::Code;
use fathom_schemas::table::Value;
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::control_flow::{ControlFlow, Mix};
use crate::analyses::instructions::{InstructionKind, Processor};
use crate::analyses::reporting::{Measured, Scope, SourceLine, WeightByKey, ranked};
use crate::model::{FunctionId, LocationId, StackId};

/// With less of its time in floating-point or vector code, a loop counts as having none.
const LEAST_SHARE: f64 = 0.1;

#[derive(Default)]
struct LoopTime<'a> {
    mix: Mix,
    lines: WeightByKey<SourceLine<'a>>,
}

/// CPU time by kind of instruction.
#[derive(Default)]
pub struct Vectorization<'a> {
    pub total: Mix,
    has_x86_code: bool,
    has_arm_code: bool,
    functions: FxHashMap<FunctionId, Mix>,
    /// By the module's name and the loop's address.
    loops: FxHashMap<(&'a str, u64), LoopTime<'a>>,
}

pub fn contains_address(code: &Code, address: u64) -> bool {
    address.wrapping_sub(code.address) < code.bytes.len() as u64
}

/// The line to which a stack's own time is charged. Inlined intrinsics and iterators count for the code that uses them.
fn charged_line<'a>(scope: &Scope<'a>, stack: StackId) -> SourceLine<'a> {
    let frames_here = scope.profile.innermost_functions(stack).len();
    let frames = scope.profile.frames_of(stack).take(frames_here);
    let own = frames.clone().find(|frame| !scope.callers.is_library(frame.function));
    scope.line_of(own.or_else(|| frames.last()).unwrap_or_default())
}

impl<'a> Vectorization<'a> {
    pub fn of(scope: &Scope<'a>) -> Measured<Vectorization<'a>> {
        let processors = || scope.machine_code.iter().map(|code| Processor::of(code, scope.manifest));
        if let Some(Err(reason)) = processors().next().filter(|_| processors().all(|processor| processor.is_err())) {
            Err(reason)
        } else if !scope.primary().event().is_time() {
            Err("The file has no clock among its events.".to_owned())
        } else if scope.machine_code.is_empty() {
            Err("The run has kept no machine code. A live one does so at its end.".to_owned())
        } else {
            Ok(Vectorization::decode(scope))
        }
    }

    fn decode(scope: &Scope<'a>) -> Vectorization<'a> {
        let profile = scope.profile;
        let build_of =
            |module: u32| profile.code.modules.get(module as usize).map(|module| (&module.name, &module.build_id));
        let mut code_by_build = FxHashMap::<_, Vec<_>>::default();
        let mut vectorization = Vectorization::default();
        for (index, code) in scope.machine_code.iter().enumerate() {
            let Ok(processor) = Processor::of(code, scope.manifest) else { continue };
            vectorization.has_arm_code |= processor.is_arm();
            vectorization.has_x86_code |= !processor.is_arm();
            code_by_build.entry(build_of(code.module)).or_default().push((index, code, processor));
        }
        // For each sampled location: one stack that ends there, and the weight of all that do.
        let mut by_location = FxHashMap::<LocationId, (StackId, i64)>::default();
        for &(stack, weight) in scope.primary().by_stack() {
            let (_, sum) = by_location.entry(profile.location_id_of(stack)).or_insert((stack, 0));
            *sum += weight;
        }
        let mut control_flows = FxHashMap::default();
        for (stack, weight) in by_location.into_values() {
            let location = profile.location_of(stack);
            let mut functions = code_by_build.get(&build_of(location.module)).into_iter().flatten();
            let Some((index, code, processor)) =
                functions.find(|(_, code, _)| contains_address(code, location.address))
            else {
                continue;
            };
            let control_flow = control_flows
                .entry(index)
                .or_insert_with(|| ControlFlow::of(&processor.decode(code.address, &code.bytes)));
            let shares = control_flow.mix_at(location.address);
            let line = charged_line(scope, stack);
            vectorization.total.add(shares, weight);
            vectorization.functions.entry(line.function).or_default().add(shares, weight);
            if let Some(start) = control_flow.loop_at(location.address) {
                let time = vectorization.loops.entry((&profile.module_of(stack).name, start)).or_default();
                time.mix.add(shares, weight);
                time.lines.add(line, weight);
            }
        }
        vectorization
    }

    pub fn function_rows(&self, scope: &Scope) -> Vec<ReportRow> {
        let row = |(&function, mix): (&FunctionId, &Mix)| {
            let label = scope.profile.label(function);
            let cells = [row![&label.name, &label.module], self.mix_cells(mix)].concat();
            ReportRow {
                cells,
                link: Some(scope.link(Page::Source, Some(&scope.primary().event().name), Some(function))),
            }
        };
        ranked(&self.functions, |mix| mix.total() as i64).into_iter().map(row).collect()
    }

    pub fn loop_rows(&self, scope: &Scope) -> Vec<ReportRow> {
        let loops = ranked(&self.loops, |time| time.mix.total() as i64);
        let rows = loops.into_iter().map(|((_, start), time)| {
            let cells = [row![format!("{start:#x}")], self.mix_cells(&time.mix)].concat();
            scope.row_at(time.lines.heaviest().unwrap_or_default(), Some(&scope.primary().event().name), cells)
        });
        rows.collect()
    }

    /// Whether the run's processor has instructions of this kind.
    pub fn can_have(&self, kind: InstructionKind) -> bool {
        match kind {
            InstructionKind::Packed256 | InstructionKind::Packed512 => self.has_x86_code,
            InstructionKind::Packed64 | InstructionKind::Scalable => self.has_arm_code,
            InstructionKind::Scalar | InstructionKind::Packed128 | InstructionKind::Other => true,
        }
    }

    /// The time, the main kind, the main width in bits, and the share of each kind.
    fn mix_cells(&self, mix: &Mix) -> Vec<Value> {
        use InstructionKind::{Other, Packed128, Packed256, Packed512, Scalable, Scalar};
        let (kind, bits) = if mix.packed() + mix.of(Scalar) < LEAST_SHARE * mix.total() {
            ("none", None)
        } else if mix.packed() > mix.of(Scalar) {
            let main = InstructionKind::PACKED.into_iter().max_by(|(a, _), (b, _)| mix.of(*a).total_cmp(&mix.of(*b)));
            ("packed", main.and_then(|(_, bits)| bits))
        } else {
            ("scalar", None)
        };
        let share = |kind| Value::from(self.can_have(kind).then(|| mix.in_column(kind) / mix.total()));
        let mut cells = row![mix.total().round() as i64, kind, bits];
        cells.extend([Scalar, Packed128, Packed256, Packed512, Scalable, Other].map(share));
        cells
    }
}

pub fn functions_section(scope: &Scope) -> Section {
    scope.section(
        Listing::Vectorization,
        Vectorization::of(scope).map(|vectorization| vectorization.function_rows(scope)),
    )
}

pub fn loops_section(scope: &Scope) -> Section {
    scope.section(Listing::Loops, Vectorization::of(scope).map(|vectorization| vectorization.loop_rows(scope)))
}
