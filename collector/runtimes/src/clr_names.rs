//! Simplifies the names that .NET's runtime gives its code in a jitdump or a perf map.
//!
//! A method is as in IL: ``instance void [Shop] Shop.Cart`1+Line[System.Int32]::Add(int32)[QuickJitted]``. That becomes
//! `Shop.Cart<>.Line.Add` in the module `Shop.dll`. So all tiers and instantiations are one function, and its
//! parameters tell it from its overloads.

use fathom_core::generated::Method;

pub const STUB_MODULE: &str = "[.NET stubs]";
/// The methods whose overloads may differ only in what they return.
const CONVERSIONS: [&str; 3] = ["op_Implicit", "op_Explicit", "op_CheckedExplicit"];
/// No type has more parameters than this.
const MAX_ARITY: usize = 64;

/// None if the symbol is not of that form. The method has no range yet.
pub fn parse(symbol: &str) -> Option<Method> {
    parse_method(symbol).or_else(|| parse_stub(symbol))
}

fn parse_method(symbol: &str) -> Option<Method> {
    let (before_name, from_name) = symbol.split_once("::")?;
    // The assemblies of other types are followed by no space.
    let (result, from_assembly) = rsplit_at_assembly(before_name)?;
    let (assembly, class) = from_assembly.split_once("] ")?;
    let (name, from_parameters) = from_name.split_once('(')?;
    // Without its end, the symbol was cut for its length.
    let parameters = from_parameters.rsplit_once(')').map_or(from_parameters, |(parameters, _tier)| parameters);

    let mut parameters = format!("({})", plain_types(parameters));
    if CONVERSIONS.contains(&name) {
        parameters = format!("{parameters} {}", plain_types(result));
    }
    let without_arguments = class.split('[').next().unwrap_or(class);
    let nested: Vec<String> = without_arguments.split('+').map(with_empty_arguments).collect();
    Some(Method {
        // The names of constructors begin with a dot of their own.
        name: format!("{}.{}", nested.join("."), name.trim_start_matches('.')),
        module: Some(format!("{assembly}.dll")),
        parameters: Some(parameters),
        ..Method::default()
    })
}

/// Splits `RESULT [ASSEMBLY] CLASS` after the bracket that opens the assembly.
fn rsplit_at_assembly(text: &str) -> Option<(&str, &str)> {
    let assembly_end = text.rfind("] ")?;
    let start = text[..assembly_end].rfind(" [")?;
    Some((&text[..start], &text[start + 2..]))
}

/// ``Dictionary`2`` becomes `Dictionary<,>`, as C# has it.
fn with_empty_arguments(class: &str) -> String {
    match class.rsplit_once('`').map(|(name, arity)| (name, arity.parse())) {
        Some((name, Ok(arity @ 1..=MAX_ARITY))) => format!("{name}<{}>", ",".repeat(arity - 1)),
        _ => class.to_owned(),
    }
}

/// Takes IL's keywords, assemblies and arities out of a list of types.
fn plain_types(types: &str) -> String {
    let mut plain = String::new();
    let mut rest = types;
    loop {
        let begins_type = plain.is_empty() || plain.ends_with([' ', '<', '(']);
        let after_keyword = ["class ", "valuetype "].iter().find_map(|keyword| rest.strip_prefix(keyword));
        if let Some(after) = after_keyword.filter(|_| begins_type) {
            rest =
                after.strip_prefix('[').and_then(|assembly| assembly.split_once(']')).map_or(after, |(_, name)| name);
        }
        let mut characters = rest.chars();
        let Some(character) = characters.next() else { return plain };
        rest = characters.as_str();
        match character {
            '`' => rest = rest.trim_start_matches(|digit: char| digit.is_ascii_digit()),
            ',' if !rest.starts_with([',', ']', ' ']) => plain.push_str(", "),
            '/' => plain.push('.'),
            other => plain.push(other),
        }
    }
}

/// A stub is `stub MAKER<KIND>`, or `stub<NUMBER> MAKER<KIND>`.
fn parse_stub(symbol: &str) -> Option<Method> {
    let (prefix, rest) = symbol.split_once(' ')?;
    if prefix != "stub" && !prefix.starts_with("stub<") {
        return None;
    }
    let (_maker, kind) = rest.strip_suffix('>')?.split_once('<')?;
    let name = format!("[stub {}]", kind.trim_start_matches("Generate"));
    Some(Method { name, module: Some(STUB_MODULE.to_owned()), ..Method::default() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const EXAMPLES: [(&str, &str); 8] = [
        ("int64 [s] Shop.Bill::Sum(int64,string)[OptimizedTier1OSR]", "s.dll Shop.Bill.Sum(int64, string)"),
        ("instance void [My App] Shop.Box`2[System.Int32,A.B[]]::.ctor()", "My App.dll Shop.Box<,>.ctor()"),
        (
            "!!0[] [s] Box`1+Inner[System.__Canon]::Map(!0,int32[,]&,class [Lib]A.List`1<valuetype [B]C/D>[])[PreJIT]",
            "s.dll Box<>.Inner.Map(!0, int32[,]&, A.List<C.D>[])",
        ),
        (
            "instance class [Lib]A.Task [s] Shop.Bill+<>c::<Main>b__3_0()[Optimized]",
            "s.dll Shop.Bill.<>c.<Main>b__3_0()",
        ),
        ("int32 [s] Money::op_Explicit(valuetype Money)[Optimized]", "s.dll Money.op_Explicit(Money) int32"),
        (
            "instance bool [s] Cart::System.IEquatable<Cart>.Equals(cla",
            "s.dll Cart.System.IEquatable<Cart>.Equals(cla)",
        ),
        ("stub Allocate<FixupPrecode>", "[.NET stubs] [stub FixupPrecode]"),
        ("stub<12> GenerateResolveStub<GenerateResolveStub>", "[.NET stubs] [stub ResolveStub]"),
    ];

    #[test]
    fn a_name_has_its_namespace_and_types_but_no_tier_or_instantiation() {
        for (symbol, expected) in EXAMPLES {
            let Method { name, module, parameters, .. } = parse(symbol).unwrap();
            assert_eq!(format!("{} {name}{}", module.unwrap(), parameters.unwrap_or_default()), expected);
        }
    }

    #[test]
    fn the_names_of_other_runtimes_are_left_alone() {
        for symbol in ["wasm[0]::function[1]::a(b)", "void java.util.List.add(int[] a)", "py::f:/a [b] c.py", "stub x"]
        {
            assert_eq!(parse(symbol), None, "{symbol}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_name_stays_in_proportion(
            example in 0..EXAMPLES.len(), position: prop::sample::Index, inserted in "[\\[\\]`9:(), <>+é]{1,4}",
        ) {
            let mut symbol = EXAMPLES[example].0.to_owned();
            symbol.insert_str(position.index(symbol.len()), &inserted);
            prop_assert!(parse(&symbol).is_none_or(|method| method.name.len() < symbol.len() + MAX_ARITY));
        }
    }
}
