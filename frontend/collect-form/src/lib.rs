//! Turns the browser's Collect form into a `fathom collect` command.
//!
//! The browser shows the command and the server runs it, so both use this code. An error is a sentence for the user.

use fathom_schemas::api::{CollectForm, TargetKind};
use fathom_schemas::manifest::Analysis;
use fathom_schemas::text::shell_line;

/// The arguments of the `fathom` command that does what the form says.
pub fn arguments(form: &CollectForm) -> Result<Vec<String>, String> {
    let mut words = vec!["collect".to_owned(), form.analysis.name().to_owned()];
    push_options(form, &mut words);
    for label in shlex::split(&form.labels).ok_or("The labels have an unclosed quote.")? {
        words.push(format!("--label={label}"));
    }
    push_target(form, &mut words)?;
    Ok(words)
}

/// Whether the form has a command to run: the target itself, or the load of an attach.
pub fn runs_command(form: &CollectForm) -> bool {
    form.target == TargetKind::Launch || !form.load.trim().is_empty()
}

/// The whole command as a line for a shell, with a change to the working folder if the form has one.
pub fn command_line(form: &CollectForm) -> Result<String, String> {
    let arguments = shell_line(&arguments(form)?);
    if runs_command(form) && !form.folder.is_empty() {
        Ok(format!("cd {} && fathom {arguments}", shell_line(&[&form.folder])))
    } else {
        Ok(format!("fathom {arguments}"))
    }
}

/// Adds the options that apply to the target and analysis. The form also keeps the values of fields that it hides.
fn push_options(form: &CollectForm, words: &mut Vec<String>) {
    let mut push_option = |flag: &str, value: &str| {
        let value = value.trim();
        if !value.is_empty() {
            words.push(format!("--{flag}={value}"));
        }
    };
    push_option("name", &form.name);
    if let Some(engine) = form.engine
        && form.analysis.has_samples()
    {
        push_option("engine", engine.name());
    }
    push_option("interval", &form.interval);
    push_option("duration", &form.duration);
    push_option("keep-last", &form.keep_last);
    if runs_command(form) {
        push_option("repeat", &form.repeat);
    }
    push_option("work", &form.work);

    if form.no_stacks {
        words.push("--no-stacks".to_owned());
    }
    if form.start_paused {
        words.push("--start-paused".to_owned());
    }
    if form.kernel_source && form.analysis == Analysis::Gpu {
        words.push("--kernel-source".to_owned());
    }
}

fn push_target(form: &CollectForm, words: &mut Vec<String>) -> Result<(), &'static str> {
    match form.target {
        TargetKind::System => words.push("--system".to_owned()),
        TargetKind::Pid => words.push(format!("--pid={}", form.pid.ok_or("Choose a process.")?)),
        TargetKind::Process if form.process.is_empty() => return Err("Type the process's name."),
        TargetKind::Process => words.push(format!("--process={}", form.process)),
        TargetKind::Cgroup if form.cgroup.is_empty() => return Err("Type the cgroup's path."),
        TargetKind::Cgroup => words.push(format!("--cgroup={}", form.cgroup)),
        TargetKind::Launch => {
            let command = shlex::split(&form.command).ok_or("The command has an unclosed quote.")?;
            if command.is_empty() {
                return Err("Type the command to launch.");
            }
            words.push("--".to_owned());
            words.extend(command);
            return Ok(());
        }
    }
    if runs_command(form) {
        words.push("--".to_owned());
        words.extend(shlex::split(&form.load).ok_or("The load command has an unclosed quote.")?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_that_apply_reach_the_command() {
        let launch = CollectForm {
            command: "./app 'a b'".into(),
            folder: "/srv/my app".into(),
            repeat: " 3 ".into(),
            kernel_source: true,
            ..CollectForm::default()
        };
        let expected = "cd '/srv/my app' && fathom collect hotspots --repeat=3 -- ./app 'a b'";
        assert_eq!(command_line(&launch).unwrap(), expected);

        let attach = CollectForm { target: TargetKind::Pid, pid: Some(7), ..launch };
        assert_eq!(command_line(&attach).unwrap(), "fathom collect hotspots --pid=7");
        let loaded = CollectForm { load: "./client 300".into(), work: "300".into(), ..attach };
        let expected = "cd '/srv/my app' && fathom collect hotspots --repeat=3 --work=300 --pid=7 -- ./client 300";
        assert_eq!(command_line(&loaded).unwrap(), expected);
        assert_eq!(arguments(&CollectForm::default()).unwrap_err(), "Type the command to launch.");
    }
}
