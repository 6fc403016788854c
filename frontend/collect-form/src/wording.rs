//! Words an error of `fathom collect` for a user who has filled in the form, and has seen no flag.

/// Each flag, and what the form has in its place.
const CONTROLS: [(&str, &str); 18] = [
    ("cgroup", "“A cgroup”"),
    ("container", "“A container”"),
    ("duration", "“Duration”"),
    ("engine", "“Engine”"),
    ("interval", "“Interval”"),
    ("keep-last", "“Keep last”"),
    ("kernel-source", "“Kernel source”"),
    ("label", "“Labels”"),
    ("name", "“Name”"),
    ("no-stacks", "“No stacks”"),
    ("pid", "“Attach to a process”"),
    ("process", "“By name”"),
    ("repeat", "“Iterations”"),
    ("results", "`fathom serve --results`"),
    ("ssh", "“Host”"),
    ("start-paused", "“Start paused”"),
    ("system", "“The whole system”"),
    ("work", "“Requests”"),
];

fn replace_flags(text: &str) -> String {
    let mut parts = text.split("--");
    let mut reworded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let flag_length = part.find(|letter: char| !letter.is_ascii_lowercase() && letter != '-').unwrap_or(part.len());
        let (flag, mut rest) = part.split_at(flag_length);
        let Some((_, control)) = CONTROLS.iter().find(|(known, _)| *known == flag) else {
            reworded += &format!("--{part}");
            continue;
        };
        // The argument parser writes `'--flag <VALUE>'`.
        if reworded.ends_with('\'')
            && let Some((_, after_quote)) = rest.split_once('\'')
        {
            reworded.pop();
            rest = after_quote;
        }
        reworded += control;
        reworded += rest;
    }
    reworded
}

/// The message with the form's controls in place of their flags. A command in backticks stays as it is.
pub fn in_form_terms(message: &str) -> String {
    let message =
        message.replace("pass `--engine ptrace`", "choose the ptrace engine").replace("the argument '--", "'--");
    let reword = |(index, part): (usize, &str)| if index % 2 == 0 { replace_flags(part) } else { part.to_owned() };
    Vec::from_iter(message.split('`').enumerate().map(reword)).join("`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_become_controls_except_in_a_command() {
        for (message, expected) in [
            ("invalid value '9s' for '--interval <TIME>': too long", "invalid value '9s' for “Interval”: too long"),
            (
                "the argument '--repeat <N>' cannot be used with '--system'",
                "“Iterations” cannot be used with “The whole system”",
            ),
            ("Use --duration, not --keep-last", "Use “Duration”, not “Keep last”"),
            ("Start it with `docker run --pid=host` -- or not", "Start it with `docker run --pid=host` -- or not"),
        ] {
            assert_eq!(in_form_terms(message), expected);
        }
    }
}
