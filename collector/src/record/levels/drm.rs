//! How busy the target keeps each engine of a GPU, as DRM drivers report it with its descriptors.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::procfs;

const SEARCH_EVERY_NS: i64 = 500_000_000;

/// A device, a client of it, and an engine.
type Key = (String, String, String);

#[derive(Default)]
pub struct Engines {
    /// The `fdinfo` of each DRM descriptor.
    paths: Vec<String>,
    searched_ns: Option<i64>,
    /// How much it has been busy, and how much time had passed by then, in the driver's units.
    last: BTreeMap<Key, (u64, u64)>,
}

/// Each engine with how much it has been busy, how much time has passed, and how many of it there are.
fn parse(text: &str, now_ns: i64) -> Vec<(Key, u64, u64, u64)> {
    let fields: BTreeMap<&str, &str> =
        text.lines().filter_map(|line| line.split_once(':')).map(|(key, value)| (key, value.trim())).collect();
    let number = |key: &str| fields.get(key)?.split(' ').next()?.parse::<u64>().ok();
    let engine = |key: &&str| {
        let (name, passed) = match key.strip_prefix("drm-engine-") {
            Some(name) => (Some(name).filter(|name| !name.starts_with("capacity-"))?, now_ns as u64),
            None => key
                .strip_prefix("drm-cycles-")
                .and_then(|name| Some((name, number(&format!("drm-total-cycles-{name}"))?)))?,
        };
        let device = fields.get("drm-pdev").or(fields.get("drm-driver"))?;
        let capacity = number(&format!("drm-engine-capacity-{name}")).unwrap_or(1).max(1);
        Some((
            (device.to_string(), fields.get("drm-client-id")?.to_string(), name.to_owned()),
            number(key)?,
            passed,
            capacity,
        ))
    };
    fields.keys().filter_map(engine).collect()
}

impl Engines {
    fn search(&mut self, pids: &FxHashSet<u32>) {
        let of_process = |pid: &u32| {
            let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            let drm = entries.filter(|entry| entry.path().read_link().is_ok_and(|path| path.starts_with("/dev/dri")));
            drm.map(|entry| format!("/proc/{pid}/fdinfo/{}", entry.file_name().display())).collect::<Vec<_>>()
        };
        self.paths = pids.iter().flat_map(of_process).collect();
    }

    /// A client counts once, however many descriptors it has.
    fn shares(&mut self, texts: impl Iterator<Item = String>, now_ns: i64) -> Vec<(String, f64)> {
        let found = texts
            .flat_map(|text| parse(&text, now_ns))
            .map(|(key, busy, passed, capacity)| (key, (busy, passed, capacity)));
        let (before, mut shares) = (std::mem::take(&mut self.last), BTreeMap::<String, f64>::new());
        before.keys().for_each(|(device, _, engine)| _ = shares.insert(format!("{engine} ({device})"), 0.0));
        for (key, (busy, passed, capacity)) in found.collect::<BTreeMap<_, _>>() {
            let (busy_before, passed_before) = before.get(&key).copied().unwrap_or((busy, passed));
            let share = busy.saturating_sub(busy_before) as f64 / passed.saturating_sub(passed_before).max(1) as f64;
            let sum = shares.entry(format!("{} ({})", key.2, key.0)).or_default();
            *sum = (*sum + share / capacity as f64).min(1.0);
            // A driver's value may dip for a moment.
            self.last.insert(key, (busy.max(busy_before), passed));
        }
        shares.into_iter().collect()
    }

    /// Each engine's busy share since the last look.
    pub fn look(&mut self, pids: &FxHashSet<u32>, now_ns: i64) -> Vec<(String, f64)> {
        if self.searched_ns.is_none_or(|searched_ns| now_ns - searched_ns >= SEARCH_EVERY_NS) {
            self.searched_ns = Some(now_ns);
            self.search(pids);
        }
        self.shares(self.paths.clone().into_iter().filter_map(procfs::read), now_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_counts_once_by_time_or_by_cycles_and_a_dip_is_no_work() {
        let mut engines = Engines::default();
        let mut look = |now_ns: i64, video_ns: u64, cycles: u64| {
            let text = format!(
                "pos:\t0\ndrm-driver:\txe\ndrm-pdev:\t0000:03:00.0\ndrm-client-id:\t7\ndrm-engine-video:\t{video_ns} ns\n\
                 drm-engine-capacity-video:\t2\ndrm-cycles-rcs:\t{cycles}\ndrm-total-cycles-rcs:\t{}\n",
                now_ns * 2
            );
            engines.shares([text.clone(), text].into_iter(), now_ns)
        };
        look(1000, 500, 0);
        assert_eq!(
            look(2000, 1500, 500),
            [("rcs (0000:03:00.0)".to_owned(), 0.25), ("video (0000:03:00.0)".to_owned(), 0.5)]
        );
        assert_eq!([look(3000, 1400, 500)[1].1, look(4000, 1700, 500)[1].1], [0.0, 0.1]);
    }
}
