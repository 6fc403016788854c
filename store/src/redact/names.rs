//! Decides whether the name of an option, variable, property or header says that its value is a credential.

/// Words that mark a credential anywhere in a name, also glued to a prefix, as in `PGPASSWORD`.
const CREDENTIAL_WORDS: [&str; 5] = ["password", "passwd", "passphrase", "secret", "apikey"];
/// Words that mark a credential at the end of a name: `--auth-token`, but not `--token-budget`.
const ENDINGS: [&str; 14] = [
    "token",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "accesskey",
    "secretkey",
    "privatekey",
    "requirepass",
    "masterauth",
    "storepass",
    "keypass",
    "sshpass",
    "rootpw",
];
/// Words that mark a credential only as the whole last word, so that `--bypass` and `--compat` do not.
const SHORT_ENDINGS: [&str; 10] = ["pass", "pwd", "pw", "auth", "pat", "jwt", "bearer", "creds", "passin", "passout"];
/// The words before `key` that make it a credential. Alone it is more often a sort key or a file.
const KEY_KINDS: [&str; 13] = [
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "encryption",
    "license",
    "master",
    "private",
    "session",
    "signing",
    "subscription",
];
/// The words before `key`, `pass` or `token` that give it another meaning.
const OTHER_MEANINGS: [&str; 17] = [
    "bos",
    "cache",
    "eos",
    "first",
    "foreign",
    "max",
    "multi",
    "one",
    "pad",
    "partition",
    "per",
    "primary",
    "public",
    "second",
    "single",
    "sort",
    "two",
];
/// A name that ends with one of these is about a credential, and does not hold it: `--password-file`.
const PROPERTIES: [&str; 18] = [
    "command", "count", "dir", "env", "fd", "file", "length", "limit", "mode", "name", "path", "policy", "size",
    "stdin", "store", "timeout", "ttl", "type",
];
/// An option that begins with one of these takes no value: `--no-password`.
const SWITCHES: [&str; 8] = ["ask", "disable", "enable", "no", "prompt", "show", "skip", "without"];
/// Words that mark a credential only in a URL's query.
const QUERY_KEYS: [&str; 4] = ["key", "sig", "signature", "code"];

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}

/// Splits a name into words, in lower case and without digits: `-Ddb.apiKey2` has `db`, `api` and `key`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.strip_prefix("-D").unwrap_or(name).chars() {
        if previous.is_ascii_lowercase() && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether `value` is a credential when it is given under `name`.
pub fn is_credential(name: &str, value: &str) -> bool {
    let words = words_of(name);
    let Some((last, earlier)) = words.split_last() else { return false };
    let last = last.as_str();
    let qualifier = earlier.last().map_or("", String::as_str);
    if PROPERTIES.contains(&last) {
        return false;
    }
    if words.iter().any(|word| CREDENTIAL_WORDS.iter().any(|ending| word.ends_with(ending))) {
        return true;
    }
    // As in ffmpeg's `-pass 2`, `--auth=none` and the shell's `PWD=/home`.
    let is_setting = matches!(value, "0" | "1" | "2" | "true" | "false" | "yes" | "no" | "on" | "off" | "none");
    if is_setting || OTHER_MEANINGS.contains(&qualifier) || (name == "PWD" && value.starts_with('/')) {
        return false;
    }
    let is_variable = !name.starts_with('-') && !name.contains(|character: char| character.is_ascii_lowercase());
    if last == "key" {
        return is_variable || KEY_KINDS.contains(&qualifier);
    }
    SHORT_ENDINGS.contains(&last)
        || ENDINGS.iter().any(|ending| last.ends_with(ending))
        || (is_variable && earlier.iter().any(|word| word == "token"))
}

/// Whether the option takes no value.
pub fn is_switch(option: &str) -> bool {
    words_of(option).first().is_some_and(|first| SWITCHES.contains(&first.as_str()))
}

/// Whether a parameter of this name in a URL's query holds a credential.
pub fn is_query_credential(name: &str) -> bool {
    words_of(name).last().is_some_and(|last| QUERY_KEYS.contains(&last.as_str()))
}
