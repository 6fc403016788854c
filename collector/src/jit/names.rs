//! Takes the file, line and language out of the names that runtimes put into perf maps and jitdumps.

use std::ops::Range;

use super::Method;
use crate::symbols::{Demangled, demangle};

const V8_KINDS: [&str; 7] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:", "Builtin:"];

/// `JS:*name /path/file.js:4:17`. The mark before the name is its tier, and all tiers are one function.
fn of_v8(symbol: &str) -> Option<Method> {
    let rest =
        V8_KINDS.iter().find_map(|kind| symbol.strip_prefix(kind))?.trim_start_matches(['*', '~', '^', '+', '\'']);
    let placed = || {
        let [_column, line, before] = rest.rsplitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let start =
            [" /", " file://", " node:"].iter().find_map(|start| before.find(start)).or_else(|| before.rfind(' '))?;
        Some((&before[..start], Some((before[start + 1..].trim_start_matches("file://"), line.parse().ok()?))))
    };
    let (name, place) = placed().unwrap_or((rest.trim_end(), None));
    let nameless = || {
        place.map_or("(anonymous)".to_owned(), |(file, line)| {
            format!("(anonymous at {}:{line})", fathom_schemas::text::file_name(file))
        })
    };
    Some(Method {
        name: if name.is_empty() { nameless() } else { name.to_owned() },
        module: Some("[v8]".to_owned()),
        language: Some("javascript"),
        file: place.map(|(file, _)| file.into()).filter(|file: &std::rc::Rc<str>| !file.is_empty()),
        definition: place.filter(|(file, _)| !file.is_empty()).map(|(file, line)| (file.into(), Some(line))),
        lines: Vec::from_iter(place.map(|(_, line)| (0, Some(line), None))),
        ..Method::default()
    })
}

/// `void shop.Till.open(int)`, or the name of one of the JVM's own stubs.
pub fn of_java(range: Range<u64>, symbol: &str) -> Method {
    let method =
        symbol.split_once('(').filter(|_| symbol.ends_with(')')).and_then(|(before, _)| before.split_once(' '));
    let method = method.map(|(_returned, name)| name).filter(|name| name.contains('.'));
    Method {
        range,
        name: method.unwrap_or(symbol).to_owned(),
        module: Some(super::jvm::MODULE.to_owned()),
        language: method.map(|_| "java"),
        parameters: method.and_then(|_| Some(symbol[symbol.find('(')?..].to_owned())),
        ..Method::default()
    }
}

pub fn of_symbol(range: Range<u64>, symbol: &str) -> Method {
    let plain = || match demangle(symbol) {
        Demangled { name, language: language @ Some(_), parameters } => {
            Method { name, language, parameters, ..Method::default() }
        }
        _ => Method { name: symbol.to_owned(), ..Method::default() },
    };
    Method { range, ..of_v8(symbol).unwrap_or_else(plain) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_and_keep_their_place() {
        for (symbol, name, file) in [
            ("JS:*get total /my app/a.js:4:17", "get total", Some("/my app/a.js")),
            ("JS:~ file:///a.mjs:4:1", "(anonymous at a.mjs:4)", Some("/a.mjs")),
            ("Builtin:ArrayMap", "ArrayMap", None),
            ("wasm[0]::function[1]::a@b", "wasm[0]::function[1]::a@b", None),
        ] {
            let method = of_symbol(0..1, symbol);
            assert_eq!((&*method.name, method.file.as_deref()), (name, file));
        }
        assert_eq!(of_java(0..1, "int[] shop.Till.open(int, long)").name, "shop.Till.open");
        assert_eq!(of_java(0..1, "StubRoutines (1)").name, "StubRoutines (1)");
    }
}
