//! Memory Access: page faults and sampled loads by data object, by line and by level, and contended lines.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use fathom_schemas::analysis_report::{AnalysisReport, Bar, ReportRow, Tone};
use fathom_schemas::events::{LOAD_LATENCY, PAGE_FAULTS};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::lack;
use fathom_schemas::row;
use fathom_schemas::stored::{Access, data_kind};
use fathom_schemas::table::Value;
use fathom_schemas::text::file_name;
use fathom_schemas::units::{Unit, count, percent, share};
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::scope::{Entry, Scope, Site, Votes, part, ranked};
use super::{Measured, Rows, metric};
use crate::profile::Profile;

const LINE_BYTES: u64 = 64;
const NOTABLE_FAULTS: f64 = 1000.0;
const NEAR_LEVELS: [&str; 6] = ["L1", "fill buffer", "L2", "L2 miss buffer", "L3", "unknown"];

/// For each access, the stack that allocated the sampled heap block that it fell in.
pub fn heap_names(profile: &Profile) -> Vec<Option<u32>> {
    let (heap, process) = (&profile.heap, |thread: u32| profile.tasks.threads[thread as usize].process);
    let mut order: Vec<usize> = (0..profile.accesses.len()).collect();
    order.sort_by_key(|&index| profile.accesses[index].time_ns);
    let mut blocks: Vec<_> = heap.blocks.iter().collect();
    blocks.sort_by_key(|block| block.time_ns);
    let (mut blocks, mut known, mut stacks) = (blocks.into_iter().peekable(), BTreeMap::new(), vec![None; order.len()]);
    for index in order {
        let access = &profile.accesses[index];
        while let Some(block) = blocks.next_if(|block| block.time_ns <= access.time_ns) {
            known.insert((process(block.thread), block.address), block);
        }
        let Some(address) = access.address.filter(|_| access.kind != data_kind::STACK) else { continue };
        let below = (process(access.thread), 0)..=(process(access.thread), address);
        // Blocks that have ended are dropped only once they are in the way.
        while let Some((&key, &block)) = known.range(below.clone()).next_back() {
            if heap.life(block).contains(access.time_ns) {
                stacks[index] = (address - block.address < block.size as u64).then_some(block.stack);
                break;
            }
            known.remove(&key);
        }
    }
    stacks
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Object<'a> {
    kind: &'a str,
    name: Option<&'a str>,
    allocated_at: Option<Site<'a>>,
}

impl Object<'_> {
    fn text(self, scope: &Scope) -> String {
        let name = self.name.map(|name| if self.kind == data_kind::FILE { file_name(name) } else { name }.to_owned());
        self.allocated_at.map(|site| scope.describe(site)).or(name).unwrap_or_else(|| format!("[{}]", self.kind))
    }
}

/// What a group of accesses adds up to.
#[derive(Default)]
struct Sum<'a> {
    faults: i64,
    loads: i64,
    /// Those that have a latency. AMD's IBS measures only the loads that miss L1.
    timed_loads: i64,
    latency: i64,
    contended: i64,
    levels: Votes<&'a str>,
    functions: Votes<u32>,
    objects: Votes<Object<'a>>,
    /// Of contended lines alone: each thread with each address that it loaded.
    touched: BTreeSet<(u64, u32)>,
}

fn kept<'a>(scope: &Scope<'a>) -> impl Iterator<Item = (&'a Access, Object<'a>)> {
    let named = scope.profile.accesses.iter().zip(heap_names(scope.profile));
    named.filter(|(access, _)| scope.keeps(access.time_ns, access.thread, access.stack)).map(|(access, block)| {
        let kind = if block.is_some() { data_kind::HEAP } else { &access.kind };
        (access, Object { kind, name: access.object.as_deref(), allocated_at: block.map(|stack| scope.caller(stack)) })
    })
}

/// The groups, and the latency of all loads. An access whose key is None is in no group.
fn group<'a, K: Hash + Ord + Clone>(
    scope: &Scope<'a>,
    key: impl Fn(&'a Access, Object<'a>) -> Option<K>,
) -> (Vec<(K, Sum<'a>)>, i64) {
    let (mut groups, mut all) = (FxHashMap::<K, Sum>::default(), 0);
    for (access, object) in kept(scope) {
        let latency = i64::from(access.latency.unwrap_or(0));
        all += latency;
        let Some(sum) = key(access, object).map(|key| groups.entry(key).or_default()) else { continue };
        match &access.level {
            Some(level) => sum.levels.add(level, latency),
            None => sum.faults += access.weight,
        }
        (sum.loads, sum.latency) = (sum.loads + i64::from(access.level.is_some()), sum.latency + latency);
        sum.contended += i64::from(access.is_contended);
        sum.touched.extend(access.address.filter(|_| access.is_contended).map(|address| (address, access.thread)));
        sum.timed_loads += i64::from(latency > 0);
        let weight = if access.level.is_some() { latency } else { access.weight };
        sum.functions.add(scope.caller(access.stack).function, weight);
        sum.objects.add(object, weight);
    }
    (ranked(groups, |sum| (sum.latency, sum.faults)), all)
}

fn has_faults(scope: &Scope) -> bool {
    scope.manifest.import.is_none() || scope.profile.accesses.iter().any(|access| access.level.is_none())
}

impl Sum<'_> {
    /// The fields that objects and lines share.
    fn cells(&self, scope: &Scope, all: i64) -> Vec<Value> {
        let (faults, has_loads) = (has_faults(scope).then_some(self.faults), scope.manifest.sampling.has_loads);
        let (loads, latency) = has_loads.then_some((self.loads, share(self.latency, all))).unzip();
        row![faults, loads, latency, self.latency.checked_div(self.timed_loads), self.levels.most()]
    }

    fn event(&self) -> Option<&'static str> {
        (self.loads > 0).then_some(LOAD_LATENCY)
    }

    fn row(&self, scope: &Scope, cells: Vec<Value>) -> ReportRow {
        ReportRow { cells, link: Some(scope.link(Page::Source, self.event(), self.functions.most())) }
    }

    fn function(&self, scope: &Scope) -> Option<String> {
        self.functions.most().map(|function| scope.label(function).name.clone())
    }
}

fn recorded(scope: &Scope) -> Measured<()> {
    scope.needs(
        scope.manifest.analysis == Analysis::MemoryAccess || !scope.profile.accesses.is_empty(),
        Analysis::MemoryAccess,
    )
}

fn with_loads(scope: &Scope) -> Measured<()> {
    recorded(scope)?;
    scope
        .manifest
        .sampling
        .has_loads
        .then_some(())
        .ok_or_else(|| scope.lack(&[lack::LOADS], "The file has no loads. Record with `perf mem record`."))
}

pub fn objects(scope: &Scope) -> Rows {
    recorded(scope)?;
    Some(scope.lack(&[lack::ADDRESSES], "")).filter(|why| !why.is_empty()).map_or(Ok(()), Err)?;
    let (groups, all) = group(scope, |_, object| Some(object));
    let row = |(object, sum): (Object, Sum)| {
        sum.row(scope, [row![object.text(scope), object.kind, sum.function(scope)], sum.cells(scope, all)].concat())
    };
    Ok(groups.into_iter().map(row).collect())
}

pub fn sites(scope: &Scope) -> Rows {
    recorded(scope)?;
    let (groups, all) = group(scope, |access, _| Some(scope.caller(access.stack)));
    let row = |(site, sum): (Site, Sum)| {
        let object =
            sum.objects.most().filter(|object| object.kind != data_kind::UNKNOWN).map(|object| object.text(scope));
        scope.row_at(site, sum.event(), [row![object], sum.cells(scope, all)].concat())
    };
    Ok(groups.into_iter().map(row).collect())
}

/// As perf does, it shares out the latency that was sampled, whatever each sample's period.
pub fn levels(scope: &Scope) -> Rows {
    with_loads(scope)?;
    let (groups, all) = group(scope, |access, _| access.level.as_deref());
    let row = |(level, sum): (&str, Sum)| {
        let part = (sum.timed_loads > 0).then(|| share(sum.latency, all));
        sum.row(scope, row![level, sum.loads, part, sum.latency.checked_div(sum.timed_loads)])
    };
    Ok(groups.into_iter().map(row).collect())
}

pub fn contended_lines(scope: &Scope) -> Rows {
    with_loads(scope)?;
    let process = |access: &Access| scope.profile.tasks.threads[access.thread as usize].process;
    let (groups, all) =
        group(scope, |access, _| Some((process(access), access.address.filter(|_| access.is_contended)? / LINE_BYTES)));
    let row = |((_, line), sum): ((u32, u64), Sum)| {
        let (threads, addresses): (BTreeSet<_>, BTreeSet<_>) =
            sum.touched.iter().map(|(address, thread)| (*thread, *address)).unzip();
        let sharing =
            (threads.len() > 1).then_some(if addresses.len() == sum.touched.len() { "false" } else { "true" });
        let (address, object) =
            (format!("{:#x}", line * LINE_BYTES), sum.objects.most().map(|object| object.text(scope)));
        sum.row(
            scope,
            row![
                address,
                object,
                sum.function(scope),
                sum.contended,
                threads.len() as i64,
                sharing,
                share(sum.latency, all)
            ],
        )
    };
    Ok(groups.into_iter().map(row).collect())
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let (kinds, latency) = group(scope, |_, object| Some(object.kind));
    let sum = |field: fn(&Sum) -> i64| kinds.iter().map(|(_, sum)| field(sum)).sum::<i64>();
    let (faults, loads) = (sum(|sum| sum.faults) as f64, sum(|sum| sum.loads));
    let levels = Entry::all(&sheet.sections, Listing::CacheLevels);
    let far = levels.clone().filter(|row| !NEAR_LEVELS.contains(&row.text("level").unwrap_or_default()));
    let far = far.map(|row| row.number("latency_share")).sum::<f64>() + 0.0;
    let of_loads = |value: f64| with_loads(scope).map(|()| value);
    let metrics = vec![
        metric(
            0,
            PAGE_FAULTS,
            "Page Faults",
            Unit::Count,
            has_faults(scope).then_some(faults).ok_or("The file has no page faults.".to_owned()),
        ),
        metric(0, "loads", "Load Samples", Unit::Count, of_loads(loads as f64)),
        metric(
            1,
            "mean_latency",
            "Mean Latency in Cycles",
            Unit::Count,
            of_loads(share(latency, sum(|sum| sum.timed_loads))),
        ),
        metric(1, "beyond_caches", "Latency beyond the Caches", Unit::Share, of_loads(far)),
        metric(1, "contended_loads", "On Contended Lines", Unit::Count, of_loads(sum(|sum| sum.contended) as f64)),
    ];
    let tone_of_level = |level: &str| match level {
        "L1" => Tone::Green,
        "fill buffer" => Tone::Blue,
        "L2" => Tone::Olive,
        "L3" => Tone::Orange,
        "unknown" => Tone::Grey,
        _ if level.starts_with("remote") => Tone::Purple,
        _ => Tone::Red,
    };
    let of_level =
        |row: Entry| row.text("level").map(|level| part(level, tone_of_level(level), row.number("latency_share")));
    let all_kinds =
        [data_kind::UNKNOWN, data_kind::STACK, data_kind::FILE, data_kind::HEAP, data_kind::KERNEL, data_kind::GLOBAL];
    let tone_of_kind =
        |kind: &str| Tone::ALL[all_kinds.iter().position(|known| *known == kind).unwrap_or(all_kinds.len())];
    let bars = vec![
        Bar {
            title: "Load Latency by Level".to_owned(),
            unit: Unit::Share,
            parts: levels.filter_map(of_level).collect(),
        },
        Bar {
            title: "Page Faults by Kind of Data".to_owned(),
            unit: Unit::Count,
            parts: kinds.iter().map(|(kind, sum)| part(kind, tone_of_kind(kind), sum.faults as f64)).collect(),
        },
    ];

    let (sites, mut findings) = (Entry::all(&sheet.sections, Listing::AccessSites), Vec::new());
    let on = |row: Entry| row.text("object").map_or(String::new(), |object| format!(", on {object}"));
    if let Some(row) = Entry::all(&sheet.sections, Listing::ContendedLines).next() {
        let cure = match row.text("sharing") {
            Some("false") => "Its threads use different parts of it, so pad those apart.",
            _ => "Write to it less often, or give each thread a copy.",
        };
        let text = format!(
            "Cores take the cache line at {} from each other{}, for {} of the load latency. {cure}",
            row.text("address").unwrap_or_default(),
            on(row),
            percent(row.number("latency_share"))
        );
        findings.push(row.finding("contended_line", text, "See its loads"));
    }
    if let Some(row) = sites.clone().next().filter(|row| row.number("latency_share") > 0.0) {
        let text = format!(
            "{} has {} of the load latency{}. Its data came mostly from {}.",
            row.place(),
            percent(row.number("latency_share")),
            on(row),
            row.text("level").unwrap_or("an unknown level")
        );
        findings.push(row.finding("slow_loads", text, "See its lines"));
    }
    if let Some(row) = sites
        .max_by(|a, b| a.number(PAGE_FAULTS).total_cmp(&b.number(PAGE_FAULTS)))
        .filter(|_| faults >= NOTABLE_FAULTS)
    {
        let text = format!(
            "{} takes {} of the {} page faults{}. Each is the first touch of a page: reuse the memory, or ask for huge pages.",
            row.place(),
            percent(row.number(PAGE_FAULTS) / faults),
            count(faults as i64),
            on(row)
        );
        findings.push(row.finding("page_faults", text, "See its lines"));
    }
    (sheet.metrics, sheet.bars, sheet.findings) = (metrics, bars, findings);
}
