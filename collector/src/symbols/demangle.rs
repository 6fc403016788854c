//! Plain names from symbols, in bounded time and space: a short symbol can stand for gigabytes of C++.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use fathom_schemas::text::clip;

const MAX_NAME_BYTES: usize = 1024;
const MAX_SYMBOL_BYTES: usize = 16 << 10;
const MAX_NESTING: u32 = 192;
/// What compilers append to the copies and parts that they make of a function.
const SUFFIXES: [&str; 10] =
    ["cold", "constprop", "isra", "part", "llvm", "lto_priv", "localalias", "__uniq", "specialized", "abi0"];

/// Refuses more text at the limit, which also ends the demangler's work.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let room = MAX_NAME_BYTES.saturating_sub(self.text.len());
        self.text.push_str(&more[..more.floor_char_boundary(room)]);
        self.is_full |= more.len() > room;
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Bounded {
    fn written_by(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
        let mut out = Bounded::default();
        match write(&mut out) {
            _ if out.is_full => Some(out.text + "…"),
            outcome => outcome.ok().map(|()| out.text),
        }
    }
}

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// The symbol of the function that a compiler made this copy or part of.
pub fn without_suffix(symbol: &str) -> &str {
    let is_suffix =
        |at: usize| at > 0 && symbol[at + 1..].split('.').next().is_some_and(|word| SUFFIXES.contains(&word));
    symbol.match_indices('.').find(|&(at, _)| is_suffix(at)).map_or(symbol, |(at, _)| &symbol[..at])
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Demangled {
    /// Without parameters, hash, version or compiler suffix.
    pub name: String,
    /// Where the mangling shows it.
    pub language: Option<&'static str>,
    /// Of a C++ function, such as `(int) const`.
    pub parameters: Option<String>,
}

pub fn demangle(symbol: &str) -> Demangled {
    let (symbol, stub) = symbol.strip_suffix("@plt").map_or((symbol, ""), |name| (name, "@plt"));
    let symbol = without_suffix(symbol.split_once('@').map_or(symbol, |(name, _version)| name));
    let demangled =
        (is_mangled(symbol) && symbol.len() <= MAX_SYMBOL_BYTES).then(|| rust(symbol).or_else(|| cpp(symbol)));
    let plain = || Demangled { name: clip(symbol, MAX_NAME_BYTES).into_owned(), ..Demangled::default() };
    let mut demangled = demangled.flatten().unwrap_or_else(plain);
    demangled.name += stub;
    demangled
}

fn rust(symbol: &str) -> Option<Demangled> {
    // Rust's older mangling is also valid C++; only the hash at its end tells them apart.
    let has_hash =
        symbol.len().checked_sub(20).and_then(|at| symbol.get(at..)).is_some_and(|end| end.starts_with("17h"));
    let name = rustc_demangle::try_demangle(symbol).ok().filter(|_| has_hash || symbol.starts_with("_R"))?;
    let name = Bounded::written_by(|out| write!(out, "{name:#}"))?;
    Some(Demangled { name, language: Some("rust"), parameters: None })
}

fn cpp(symbol: &str) -> Option<Demangled> {
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok()?;
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_NESTING);
    let written = |options| Bounded::written_by(|out| parsed.structured_demangle(out, &options));
    let (name, signature) = (written(options.no_params())?, written(options));
    let parameters = signature.as_deref().filter(|signature| *signature != name).and_then(parameters_in);
    Some(Demangled { name: name.replace("[abi:cxx11]", ""), language: Some("c++"), parameters })
}

/// The last group in parentheses, with the qualifiers after it. None if the signature was cut short.
fn parameters_in(signature: &str) -> Option<String> {
    let end = signature.rfind(')').filter(|_| !signature.ends_with('…'))?;
    let mut depth = 0;
    let start = signature.as_bytes()[..=end].iter().rposition(|&byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    })?;
    Some(signature[start..].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain() {
        for (symbol, name, language) in [
            ("_ZN6shapes6Circle4areaEd", "shapes::Circle::area", Some("c++")),
            ("_Z3maxIiET_S0_S0_.isra.0.cold", "max<int>", Some("c++")),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.77", "core::fmt::write", Some("rust")),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo", Some("rust")),
            ("hash.constprop.0", "hash", None),
            ("memcpy@@GLIBC_2.14", "memcpy", None),
            ("_Znwm@plt", "operator new@plt", Some("c++")),
            ("_Zbroken", "_Zbroken", None),
        ] {
            let found = demangle(symbol);
            assert_eq!((found.name.as_str(), found.language), (name, language));
        }
    }

    #[test]
    fn overloads_differ_in_their_parameters() {
        for (symbol, parameters) in [
            ("_ZN6shapes6Circle4areaEd", Some("(double)")),
            ("_ZNK6shapes6Circle4areaEv.cold", Some("() const")),
            ("_Z4callPFviE", Some("(void (*)(int))")),
            ("_ZN6shapes5countE", None),
            ("hash", None),
        ] {
            assert_eq!(demangle(symbol).parameters.as_deref(), parameters, "{symbol}");
        }
    }

    #[test]
    fn a_name_that_doubles_at_every_step_is_cut_off() {
        // Each argument is a pair of the one before: 2^34 of them when written out.
        let pairs: String =
            "123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|id| format!("S0_IS{id}_S{id}_E")).collect();
        let Demangled { name, language, .. } = demangle(&format!("_Z1fI1PIiiE{pairs}Evv"));
        assert!(name.starts_with("f<P<int, int>, P<P<int") && name.ends_with('…'), "{name}");
        assert!(name.len() <= MAX_NAME_BYTES + 3 && language == Some("c++"));
    }
}
