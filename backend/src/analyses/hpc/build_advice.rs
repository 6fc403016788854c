//! What to try on a loop that uses no vectors or narrow ones, given how it was built.

use fathom_schemas::stored::Code;
use iced_x86::{Decoder, DecoderOptions, EncodingKind};

/// What is known of how a function was compiled.
pub struct Build<'a> {
    /// The compiler's flags, if it has recorded them.
    flags: Option<&'a str>,
    /// Read from the instructions, so it is known for any compiler.
    has_avx: bool,
    is_rust: bool,
}

impl<'a> Build<'a> {
    pub fn of(code: Option<&'a Code>, file: Option<&str>) -> Build<'a> {
        let mut instructions = code.into_iter().flat_map(|code| Decoder::new(64, &code.bytes, DecoderOptions::NONE));
        Build {
            flags: code.and_then(|code| code.flags.as_deref()),
            has_avx: instructions
                .any(|instruction| matches!(instruction.encoding(), EncodingKind::VEX | EncodingKind::EVEX)),
            is_rust: file.is_some_and(|file| file.ends_with(".rs")),
        }
    }

    /// The last flag with this prefix, which is the one that counts.
    fn flag(&self, prefix: &str) -> Option<&str> {
        self.flags?.split(' ').rfind(|flag| flag.starts_with(prefix))
    }

    /// The flag that allows all of this processor's instructions, unless the build does.
    fn missing_target(&self) -> Option<&'static str> {
        let is_chosen = self.has_avx || self.flag("-march=").is_some_and(|flag| !flag.starts_with("-march=x86-64"));
        (!is_chosen).then_some(if self.is_rust { "-C target-cpu=native" } else { "-march=native" })
    }

    pub fn advice_for_scalar_loop(&self) -> String {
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

    pub fn advice_for_narrow_loop(&self) -> String {
        match self.missing_target() {
            Some(flag) => format!("`{flag}` allows wider ones."),
            None => "Its build allows wider ones, so see the compiler's vectorization report.".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flags that the advice names. `addss` and `vaddss` are the code.
    fn advised(flags: Option<&str>, has_avx: bool) -> String {
        let bytes = if has_avx { vec![0xc5, 0xfa, 0x58, 0xc1] } else { vec![0xf3, 0x0f, 0x58, 0xc1] };
        let code = Code { bytes, flags: flags.map(str::to_owned), ..Code::default() };
        Build::of(Some(&code), None).advice_for_scalar_loop().split('`').nth(1).unwrap_or_default().to_owned()
    }

    #[test]
    fn no_flag_is_advised_that_the_build_had() {
        assert_eq!(advised(Some("-march=x86-64 -O3 -O2"), false), "-O3 -march=native");
        assert_eq!(advised(Some("-march=x86-64 -O3"), false), "-march=native");
        assert_eq!(advised(Some("-march=znver3 -O2"), false), "-O3");
        assert_eq!(advised(Some("-mavx2 -O3"), true), "");
        assert_eq!(advised(None, true), "");
    }
}
