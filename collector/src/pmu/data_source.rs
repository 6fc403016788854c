//! Where the processor says that a sampled load found its data.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub level: &'static str,
    /// In cycles.
    pub latency: u32,
    /// Another core had modified the line.
    pub is_contended: bool,
}

/// The older field has a bit for each level.
const LEVEL_BITS: [(u64, &str); 7] = [
    (0x8, "L1"),
    (0x10, "fill buffer"),
    (0x20, "L2"),
    (0x40, "L3"),
    (0x80, "RAM"),
    (0x300, "remote RAM"),
    (0xc00, "remote cache"),
];

impl Load {
    /// From perf's `data_src` and weight. None for any other operation.
    pub fn of(source: u64, weight: u64) -> Option<Load> {
        let (older, is_remote) = (source >> 5 & 0x3fff, source >> 37 & 1 == 1);
        let is_miss = older & 0x6 == 0x4;
        let level = match (source >> 33 & 0xf, is_remote) {
            (3, false) if is_miss => "beyond L3",
            _ if is_miss && !is_remote => "unknown",
            (1..=4 | 11, true) => "remote cache",
            (13, true) => "remote RAM",
            (number @ 1..=4, _) => ["L1", "L2", "L3", "L4"][number as usize - 1],
            (5, _) => "L2 miss buffer",
            (6, _) => "memory-side cache",
            (8, _) => "uncached",
            (9, _) => "CXL",
            (10, _) => "I/O",
            (11, _) => "another cache",
            (12, _) => "fill buffer",
            (13, _) => "RAM",
            (14, _) => "persistent memory",
            _ => LEVEL_BITS.iter().find(|(bits, _)| older & bits != 0).map_or("unknown", |(_, name)| name),
        };
        (source & 0x2 != 0).then_some(Load { level, latency: weight as u32, is_contended: source >> 19 & 0x10 != 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_field_gives_the_level_and_a_store_is_no_load() {
        let load =
            |older: u64, number: u64, more: u64| Load::of(2 | older << 5 | number << 33 | more, 7 << 32 | 90).unwrap();
        assert_eq!(load(0x42, 3, 0x10 << 19), Load { level: "L3", latency: 90, is_contended: true });
        let levels = [load(0x12, 0, 0), load(0x102, 15, 0), load(2, 13, 1 << 37), load(0x44, 3, 0), load(1, 15, 0)];
        assert_eq!(levels.map(|load| load.level), ["fill buffer", "remote RAM", "remote RAM", "beyond L3", "unknown"]);
        assert_eq!(
            [5, 6, 8].map(|number| load(2, number, 0).level),
            ["L2 miss buffer", "memory-side cache", "uncached"]
        );
        assert_eq!(Load::of(4 | 0xa << 5, 1), None);
    }
}
