//! Vectorization by function and by loop, from the machine code that the run has kept.

use fathom_schemas::analysis_report::ReportRow;
use fathom_schemas::row;
use fathom_schemas::table::Value;
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::instructions::{Layout, Mix, OTHER, SCALAR};
use super::scope::{Scope, Site, Votes, ranked};
use super::{Measured, Rows};

/// With less of its time in floating-point or vector code, a loop counts as having none.
const LEAST_SHARE: f64 = 0.1;

#[derive(Default)]
pub struct Decoded<'a> {
    /// The time in each part of a `Mix`.
    pub whole: Mix,
    functions: FxHashMap<u32, Mix>,
    /// By module and start, each with the lines that its samples fell on.
    loops: FxHashMap<(&'a str, u64), (Mix, Votes<Site<'a>>)>,
}

fn add(sum: &mut Mix, mix: Mix, weight: i64) {
    sum.iter_mut().zip(mix).for_each(|(sum, part)| *sum += part * weight as f64);
}

fn decode<'a>(scope: &Scope<'a>) -> Decoded<'a> {
    let (tables, mut decoded, mut layouts) = (&scope.profile.code, Decoded::default(), FxHashMap::default());
    let key = |module: u32| tables.modules.get(module as usize).map(|module| (module.name.as_str(), &module.build_id));
    let mut kept = FxHashMap::<_, Vec<_>>::default();
    scope
        .code
        .iter()
        .enumerate()
        .for_each(|(index, code)| kept.entry(key(code.module)).or_default().push((index, code)));
    let mut by_location = FxHashMap::<u32, (i64, u32)>::default();
    for &(stack, weight) in scope.first().by_stack() {
        by_location.entry(tables.stacks[stack as usize].location).or_insert((0, stack)).0 += weight;
    }
    for (location, (weight, stack)) in by_location {
        let (at, inlined) = (&tables.locations[location as usize], scope.profile.functions.at(location));
        let mut candidates = kept.get(&key(at.module)).into_iter().flatten();
        let Some((index, code)) =
            candidates.find(|(_, code)| at.address.wrapping_sub(code.address) < code.bytes.len() as u64)
        else {
            continue;
        };
        let layout = layouts.entry(index).or_insert_with(|| Layout::of(code.address, &code.bytes));
        // Intrinsics and iterators that are inlined here count for the code that uses them.
        let mut frames = scope.reader.all_frames(stack).take(inlined.len());
        let last = (scope.profile.functions.frame_rows(location).end - 1, inlined[inlined.len() - 1]);
        let site = scope.site(frames.find(|(_, function)| !scope.reader.meaning(*function).is_library).unwrap_or(last));
        let mix = layout.mix_at(at.address);
        add(&mut decoded.whole, mix, weight);
        add(decoded.functions.entry(site.function).or_default(), mix, weight);
        if let Some(start) = layout.loop_at(at.address) {
            let (sum, sites) = decoded.loops.entry((&tables.modules[at.module as usize].name, start)).or_default();
            add(sum, mix, weight);
            sites.add(site, weight);
        }
    }
    decoded
}

pub fn decoded<'s, 'a>(scope: &'s Scope<'a>) -> Measured<&'s Decoded<'a>> {
    match scope.manifest {
        manifest if manifest.machine.architecture != "x86_64" => Err("Only x86-64 code is decoded.".to_owned()),
        _ if !scope.first().event().is_time() => Err("The file has no clock among its events.".to_owned()),
        _ if scope.code.is_empty() => {
            Err("The run has kept no machine code. A live one does so at its end.".to_owned())
        }
        _ => Ok(scope.decoded.get_or_init(|| decode(scope))),
    }
}

pub fn packed(mix: &Mix) -> f64 {
    mix[SCALAR + 1..OTHER].iter().sum()
}

/// The time, the kind, the width and the parts.
fn cells(mix: &Mix) -> Vec<Value> {
    let all = mix.iter().sum::<f64>();
    let kind = match packed(mix) {
        packed if packed + mix[SCALAR] < LEAST_SHARE * all => "none",
        packed if packed > mix[SCALAR] => "packed",
        _ => "scalar",
    };
    let widest = (SCALAR + 1..OTHER).max_by(|&a, &b| mix[a].total_cmp(&mix[b])).filter(|_| kind == "packed");
    row![all.round() as i64, kind, widest.map(|place| 64i64 << place)]
        .into_iter()
        .chain(mix.map(|time| Value::from(time / all)))
        .collect()
}

fn time(mix: &Mix) -> i64 {
    mix.iter().sum::<f64>() as i64
}

pub fn by_function(scope: &Scope) -> Rows {
    let row = |(function, mix): (u32, Mix)| {
        let (label, link) = (scope.label(function), Some(scope.link(Page::Source, None, Some(function))));
        ReportRow { cells: [row![&label.name, &label.module], cells(&mix)].concat(), link }
    };
    Ok(ranked(decoded(scope)?.functions.clone(), time).into_iter().map(row).collect())
}

pub fn by_loop(scope: &Scope) -> Rows {
    let row = |((_, start), (mix, sites)): ((&str, u64), (Mix, Votes<Site>))| {
        scope.row_at(sites.most().unwrap_or_default(), None, [row![format!("{start:#x}")], cells(&mix)].concat())
    };
    Ok(ranked(decoded(scope)?.loops.clone(), |(mix, _)| time(mix)).into_iter().map(row).collect())
}
