//! The `fathom` command. It parses, calls the collector or the backend, and prints; it holds no analysis.

mod args;
mod assets;
mod commands;
mod embedded;
mod host;
mod output;
mod progress;
mod provenance;
#[cfg(test)]
mod reference;
mod selection;

use std::process::ExitCode;

use args::Cli;

fn main() -> ExitCode {
    fathom_collector::signals::survive_file_size_limit();
    match commands::run(Cli::from_arguments()) {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
