//! Which processor a machine has, as far as its events depend on that.

use crate::procfs;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Processor {
    pub vendor: String,
    /// Arm's implementer.
    pub family: u32,
    /// Arm's part.
    pub model: u32,
    /// Arm's variant and revision as two hexadecimal digits.
    pub revision: u32,
    pub has_smt: bool,
}

impl Processor {
    pub fn of_machine() -> Processor {
        let field = |key| procfs::field("/proc/cpuinfo", key);
        let x86 = || Some([field("vendor_id")?, field("cpu family")?, field("model")?].join(","));
        let id = x86().or_else(|| procfs::read("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"));
        let has_smt = procfs::read("/sys/devices/system/cpu/smt/active").is_some_and(|active| active.trim() == "1");
        Processor { has_smt, ..id.and_then(|id| Processor::parse(id.trim())).unwrap_or_default() }
    }

    /// From perf's CPUID: `GenuineIntel,6,85,4`, `GenuineIntel-6-55-4`, or Arm's register in hexadecimal.
    pub fn parse(id: &str) -> Option<Processor> {
        if let Some(digits) = id.strip_prefix("0x") {
            let bits = u64::from_str_radix(digits, 16).ok()? as u32;
            let (family, model, revision) = (bits >> 24, bits >> 4 & 0xfff, (bits >> 16 & 0xf0) | (bits & 0xf));
            return Some(Processor { vendor: "Arm".to_owned(), family, model, revision, has_smt: false });
        }
        let mut parts = id.split([',', '-']);
        let (vendor, family) = (parts.next()?.to_owned(), parts.next()?.parse().ok()?);
        let model = u32::from_str_radix(parts.next()?, if id.contains(',') { 10 } else { 16 }).ok()?;
        Some(Processor { vendor, family, model, ..Processor::default() })
    }

    /// A pattern is a vendor, a family, and a model or range of them in hexadecimal: `AuthenticAMD-25-60..af`.
    pub fn is(&self, pattern: &str) -> bool {
        let within = || {
            let models = pattern.strip_prefix(&format!("{}-{}-", self.vendor, self.family))?;
            let (first, last) = models.split_once("..").unwrap_or((models, models));
            Some((u32::from_str_radix(first, 16).ok()?..=u32::from_str_radix(last, 16).ok()?).contains(&self.model))
        };
        within() == Some(true)
    }
}
