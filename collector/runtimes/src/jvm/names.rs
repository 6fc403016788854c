//! Turns the names of class files into those of Java's source.

/// Such as `java.util.HashMap$Node`.
///
/// A class that the JVM has made, as for a lambda, loses the address and the number that differ from run to run.
pub fn class(internal: &str) -> String {
    let mut name = internal.split_once("+0x").map_or(internal, |(name, _address)| name);
    if let Some((before, number)) = name.rsplit_once('$')
        && before.ends_with("$$Lambda")
        && number.bytes().all(|byte| byte.is_ascii_digit())
    {
        name = before;
    }
    name.replace('/', ".")
}

/// Such as `(int, java.lang.String[])` for `(I[Ljava/lang/String;)V`. None for what is no method's descriptor.
pub fn parameters(descriptor: &str) -> Option<String> {
    let mut rest = descriptor.strip_prefix('(')?;
    let mut types = Vec::new();
    while !rest.starts_with(')') {
        let element = rest.trim_start_matches('[');
        let brackets = "[]".repeat(rest.len() - element.len());
        let (letter, after) = element.split_at_checked(1)?;
        let name;
        (name, rest) = match letter {
            "L" => after.split_once(';').map(|(internal, after)| (class(internal), after))?,
            _ => (primitive(letter)?.to_owned(), after),
        };
        types.push(name + &brackets);
    }
    Some(format!("({})", types.join(", ")))
}

fn primitive(letter: &str) -> Option<&'static str> {
    Some(match letter {
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => return None,
    })
}

/// The path of a class's source below the root of its packages. None if either name could lead out of that.
pub fn source_path(internal_class: &str, file_name: &str) -> Option<String> {
    let path = match internal_class.rsplit_once('/') {
        Some((package, _)) => format!("{package}/{file_name}"),
        None => file_name.to_owned(),
    };
    path.split('/').all(|part| !matches!(part, "" | "." | "..")).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_the_source_and_the_same_in_every_run() {
        assert_eq!(class("shop/Till$1"), "shop.Till$1");
        assert_eq!(class("shop/Till$$Lambda$14+0x00007f3e54001208"), "shop.Till$$Lambda");
        assert_eq!(class("shop/Till$$Lambda+0x000000004b040210"), "shop.Till$$Lambda");
        assert_eq!(parameters("(I[[Lshop/Till;J)Z").unwrap(), "(int, shop.Till[][], long)");
        assert_eq!(parameters("()V").unwrap(), "()");
        for wrong in ["", "I", "(", "([)V", "(Lshop", "(é)V"] {
            assert_eq!(parameters(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_source_stays_below_its_root() {
        assert_eq!(source_path("shop/Till$1", "Till.java").unwrap(), "shop/Till.java");
        assert_eq!([source_path("Till", "../Key.java"), source_path("Till", "/Key.java")], [None, None]);
    }
}
