//! `fathom-record`: records as `fathom collect` does, into one file that `fathom import` opens.

mod commands;
mod to_file;

use std::process::ExitCode;

use fathom_record::args::parse_or_exit;
use fathom_record::failure;
use fathom_record::messages::print_error;

use commands::Commands;
use to_file::Record;

fn main() -> ExitCode {
    fathom_linux::signals::survive_file_size_limit();
    // The usual form has no subcommand.
    let has_subcommand = failure::other_arguments().get(1).is_some_and(|word| commands::is_first_word(word));
    let status = if has_subcommand {
        parse_or_exit::<Commands>(None).run()
    } else {
        parse_or_exit::<Record>(Some("fathom-record hotspots -o run.fathom")).run()
    };
    status.unwrap_or_else(|error| {
        failure::report_error(&error);
        print_error(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
