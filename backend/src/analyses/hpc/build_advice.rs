//! What to try on a loop that uses no vectors or narrow ones, given how it was built.

use fathom_schemas::stored::Code;

use crate::analyses::instructions::Processor;

/// What is known of how a function was compiled.
pub struct Build<'a> {
    processor: Processor,
    /// The compiler's flags, if it has recorded them.
    flags: Option<&'a str>,
    /// Whether it uses AVX or SVE. That is read from the instructions, so it is known for any compiler.
    has_extensions: bool,
    is_rust: bool,
}

impl<'a> Build<'a> {
    pub fn of(processor: Processor, code: &'a Code, file: Option<&str>) -> Build<'a> {
        Build {
            processor,
            flags: code.flags.as_deref(),
            has_extensions: processor.decode(code.address, &code.bytes).iter().any(|decoded| decoded.is_extension),
            is_rust: file.is_some_and(|file| file.ends_with(".rs")),
        }
    }

    /// The last flag with this prefix, which is the one that counts.
    fn flag(&self, prefix: &str) -> Option<&str> {
        self.flags?.split(' ').rfind(|flag| flag.starts_with(prefix))
    }

    /// The flag that allows all of this processor's instructions, unless the build does.
    fn missing_target(&self) -> Option<&'static str> {
        let (is_chosen, flag) = match (self.processor.is_arm(), self.flag("-march=")) {
            (false, architecture) => {
                let is_baseline = |flag: &str| flag.starts_with("-march=x86-64") || flag == "-march=i686";
                (architecture.is_some_and(|flag| !is_baseline(flag)), "-march=native")
            }
            // On Arm, `-mcpu` also tunes for the processor, but any `-march` overrides its instructions.
            (true, Some(architecture)) => (architecture != "-march=armv8-a", "-march=native"),
            (true, None) => (self.flag("-mcpu=").is_some_and(|flag| flag != "-mcpu=generic"), "-mcpu=native"),
        };
        (!is_chosen && !self.has_extensions).then_some(if self.is_rust { "-C target-cpu=native" } else { flag })
    }

    /// The flag that keeps the compiler from vectorizing, if the build has one.
    fn forbidding_flag(&self) -> Option<&str> {
        let last_switch = self.flags?.split(' ').rfind(|flag| flag.ends_with("tree-vectorize"));
        let without_neon = ["-march=", "-mcpu="].into_iter().filter_map(|prefix| self.flag(prefix));
        let mut forbidding = without_neon.filter(|flag| flag.contains("+nosimd"));
        last_switch.filter(|flag| flag.starts_with("-fno-")).or_else(|| forbidding.next())
    }

    pub fn advice_for_scalar_loop(&self) -> String {
        if let Some(flag) = self.forbidding_flag() {
            return format!("It is built with `{flag}`, which forbids vectors.");
        }
        let is_optimised = matches!(self.flag("-O"), Some("-O3" | "-Ofast"));
        let mut missing = Vec::new();
        if self.flags.is_some() && !is_optimised {
            missing.push("-O3");
        }
        if let Some(flag) = self.missing_target() {
            missing.push(flag);
        }
        let missing = missing.join(" ");
        let to_try = match (missing.as_str(), self.flags) {
            ("", Some(_)) => "Its flags already allow vectors.".to_owned(),
            (_, Some(_)) => format!("Try `{missing}`."),
            ("", None) => "Check that it is built at optimisation level 3.".to_owned(),
            (_, None) => format!("Try `{missing}`, at optimisation level 3."),
        };
        format!(
            "{to_try} The compiler's vectorization report says what prevents them, such as a step that needs the one \
             before, pointers that may overlap, or a floating-point sum."
        )
    }

    /// None if vectors of this width are not narrow. On Arm 128 bits are not: NEON has no more, and nor has SVE on
    /// most processors.
    pub fn advice_for_packed_loop(&self, bits: u32) -> Option<String> {
        match (self.processor.is_arm(), bits, self.missing_target()) {
            (false, 128, Some(flag)) => Some(format!("`{flag}` allows wider ones.")),
            (false, 128, None) | (true, 64, _) => {
                Some("Its build allows wider ones, so see the compiler's vectorization report.".to_owned())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(processor: Processor, flags: Option<&str>, has_extensions: bool) -> Code {
        // `addss`, `vaddss`, `fmadd` and SVE's `fmad`.
        let bytes = match (processor.is_arm(), has_extensions) {
            (false, false) => [0xf3, 0x0f, 0x58, 0xc1],
            (false, true) => [0xc5, 0xfa, 0x58, 0xc1],
            (true, false) => 0x1f02_0c20_u32.to_le_bytes(),
            (true, true) => 0x65a2_8420_u32.to_le_bytes(),
        };
        Code { bytes: bytes.to_vec(), flags: flags.map(str::to_owned), ..Code::default() }
    }

    /// The flags that the advice names.
    fn advised(processor: Processor, flags: Option<&str>, has_extensions: bool) -> String {
        let advice = Build::of(processor, &code(processor, flags, has_extensions), None).advice_for_scalar_loop();
        advice.split('`').nth(1).unwrap_or_default().to_owned()
    }

    #[test]
    fn no_flag_is_advised_that_the_build_had_on_x86() {
        let advised = |flags, has_avx| advised(Processor::X86_64, flags, has_avx);
        assert_eq!(advised(Some("-march=x86-64 -O3 -O2"), false), "-O3 -march=native");
        assert_eq!(advised(Some("-march=x86-64 -O3"), false), "-march=native");
        assert_eq!(advised(Some("-march=znver3 -O2"), false), "-O3");
        assert_eq!(advised(Some("-mavx2 -O3"), true), "");
        assert_eq!(advised(None, true), "");
        assert_eq!(advised(Some("-O3 -fno-tree-vectorize"), false), "-fno-tree-vectorize");
    }

    #[test]
    fn no_flag_is_advised_that_the_build_had_on_arm() {
        let advised = |flags, has_sve| advised(Processor::Aarch64, flags, has_sve);
        assert_eq!(advised(Some("-mlittle-endian -mabi=lp64 -O2"), false), "-O3 -mcpu=native");
        assert_eq!(advised(Some("-march=armv8-a -O3"), false), "-march=native");
        assert_eq!(advised(Some("-mcpu=neoverse-n1 -O2"), false), "-O3");
        assert_eq!(advised(Some("-march=armv8-a+sve -O3"), false), "");
        assert_eq!(advised(None, true), "");
        assert_eq!(advised(Some("-march=armv8-a+nosimd -O3"), false), "-march=armv8-a+nosimd");
    }

    #[test]
    fn what_is_narrow_depends_on_the_processor() {
        let narrow_widths = |processor| {
            let code = code(processor, None, false);
            let is_narrow = |&bits: &u32| Build::of(processor, &code, None).advice_for_packed_loop(bits).is_some();
            Vec::from_iter([0, 64, 128, 256].into_iter().filter(is_narrow))
        };
        assert_eq!([Processor::X86_64, Processor::Aarch64].map(narrow_widths), [[128], [64]]);
    }
}
