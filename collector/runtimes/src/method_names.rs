//! Takes the file, line and language out of the names that runtimes give their generated code.

use std::ops::Range;

use fathom_core::generated::{Definition, LineEntry, Method};
use fathom_schemas::text::file_name;
use fathom_symbols::demangle;

use crate::clr_names;

const V8_PREFIXES: [&str; 7] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:", "Builtin:"];
/// One of these before a name says which compiler made the code. All tiers are one function.
const V8_TIERS: [char; 5] = ['*', '~', '^', '+', '\''];

/// The method of a symbol as a perf map, a jitdump or an ELF object has it: V8's or .NET's form, a mangled name, or any text.
pub fn method(range: Range<u64>, symbol: &str) -> Method {
    if let Some(rest) = V8_PREFIXES.iter().find_map(|prefix| symbol.strip_prefix(prefix)) {
        return Method { range, ..v8_method(rest.trim_start_matches(V8_TIERS)) };
    }
    if let Some(method) = clr_names::parse(symbol) {
        return Method { range, ..method };
    }
    let demangled = demangle(symbol);
    if demangled.language.is_none() {
        return Method { range, name: symbol.to_owned(), ..Method::default() };
    }
    Method {
        range,
        name: demangled.name,
        language: demangled.language,
        parameters: demangled.parameters,
        ..Method::default()
    }
}

/// The parts of `name /path/file.js:4:17`. Both the name and the path may have spaces.
struct V8Symbol<'a> {
    name: &'a str,
    file: &'a str,
    line: u32,
}

impl<'a> V8Symbol<'a> {
    fn parse(symbol: &'a str) -> Option<V8Symbol<'a>> {
        let (before_column, _column) = symbol.rsplit_once(':')?;
        let (name_and_file, line) = before_column.rsplit_once(':')?;
        let path_start = [" /", " file://", " node:"].iter().find_map(|start| name_and_file.find(start));
        let space = path_start.or_else(|| name_and_file.rfind(' '))?;
        let file = name_and_file[space + 1..].trim_start_matches("file://");
        Some(V8Symbol { name: &name_and_file[..space], file, line: line.parse().ok()? })
    }
}

fn v8_method(symbol: &str) -> Method {
    let mut method = Method { module: Some("[v8]".to_owned()), language: Some("javascript"), ..Method::default() };
    let Some(V8Symbol { name, file, line }) = V8Symbol::parse(symbol) else {
        let name = symbol.trim_end();
        method.name = if name.is_empty() { "(anonymous)" } else { name }.to_owned();
        return method;
    };
    method.name = if name.is_empty() { format!("(anonymous at {}:{line})", file_name(file)) } else { name.to_owned() };
    method.lines.push(LineEntry { offset: 0, line: Some(line), file: None });
    if !file.is_empty() {
        method.file = Some(file.into());
        method.definition = Some(Definition { file: file.into(), line: Some(line) });
    }
    method
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_and_keep_their_file() {
        for (symbol, name, file) in [
            ("JS:*get total /my app/a.js:4:17", "get total", Some("/my app/a.js")),
            ("JS:~ file:///a.mjs:4:1", "(anonymous at a.mjs:4)", Some("/a.mjs")),
            ("Builtin:ArrayMap", "ArrayMap", None),
            ("wasm[0]::function[1]::a@b", "wasm[0]::function[1]::a@b", None),
        ] {
            let method = method(0..1, symbol);
            assert_eq!((&*method.name, method.file.as_deref()), (name, file));
        }
    }
}
