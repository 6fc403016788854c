//! Turns the server's reply about a function into rows of source and of assembly.

use fathom_schemas::api::{Execution, Instruction, Label, SourceView};
use fathom_schemas::units::Unit;
use fathom_wasm_viewer::highlight::{self, C_LIKE, Line, PYTHON, Token};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Assembly,
}

/// A line of source or an instruction.
pub struct CodeRow {
    /// A line number or an address.
    pub location: String,
    /// The line of the function's main file that it is, or that it comes from.
    pub line: Option<u32>,
    pub text: Line,
    pub own: i64,
    pub total: i64,
}

pub struct CodeColumn {
    pub rows: Vec<CodeRow>,
    /// What it lacks, and why.
    pub note: Option<&'static str>,
}

pub struct Listing {
    pub function: Label,
    /// The title of the comparison's base, if the function is shown as that has it.
    pub base: Option<String>,
    pub total: i64,
    pub unit: Unit,
    source: CodeColumn,
    assembly: CodeColumn,
}

impl Listing {
    pub fn new(reply: SourceView) -> Listing {
        Listing {
            source: CodeColumn { rows: source_rows(&reply), note: source_note(&reply) },
            assembly: assembly_column(&reply.instructions),
            function: reply.function,
            base: reply.base,
            total: reply.total,
            unit: reply.unit,
        }
    }

    pub fn column(&self, side: Side) -> &CodeColumn {
        match side {
            Side::Source => &self.source,
            Side::Assembly => &self.assembly,
        }
    }
}

/// The lines of the main file, then a row for each cost that is in another file, or in a line that is not stored.
fn source_rows(reply: &SourceView) -> Vec<CodeRow> {
    let syntax = if reply.function.is_python() { &PYTHON } else { &C_LIKE };
    let lines = highlight::source(reply.text.as_deref().unwrap_or_default(), syntax);
    let mut rows = Vec::new();
    for (number, text) in (1u32..).zip(lines) {
        rows.push(CodeRow { location: number.to_string(), line: Some(number), text, own: 0, total: 0 });
    }
    let stored_lines = 1..=rows.len();
    for cost in &reply.lines {
        let Some(file) = &cost.file else { continue };
        let line = if cost.file == reply.function.file { cost.line } else { None };
        if let Some(line) = line
            && stored_lines.contains(&(line as usize))
        {
            let row = &mut rows[line as usize - 1];
            row.own = cost.own;
            row.total = cost.total;
        } else {
            let text = if line.is_some() { Line::new() } else { vec![(Token::Comment, format!("in {file}"))] };
            let location = cost.line.unwrap_or(0).to_string();
            rows.push(CodeRow { location, line, text, own: cost.own, total: cost.total });
        }
    }
    rows
}

fn source_note(reply: &SourceView) -> Option<&'static str> {
    match (&reply.function.file, &reply.text) {
        (None, _) if reply.function.execution == Execution::Jit => {
            Some("Its runtime gave no source file for this function.")
        }
        (None, _) => Some(
            "There are no lines for this function. They come from a build with -g or its debug files, \
             and some imports have none.",
        ),
        (Some(_), None) => Some("The run has not kept this file: it was missing, changed since the build, or not hot."),
        (Some(_), Some(_)) => None,
    }
}

fn assembly_column(instructions: &[Instruction]) -> CodeColumn {
    let row = |instruction: &Instruction| CodeRow {
        location: format!("{:x}", instruction.address),
        line: instruction.line,
        text: highlight::instruction(&instruction.text),
        own: instruction.own,
        total: instruction.total,
    };
    let lacks_code = instructions.iter().any(|instruction| instruction.text.is_empty());
    CodeColumn {
        rows: instructions.iter().map(row).collect(),
        note: lacks_code.then_some("The run keeps only the code of hot functions outside the kernel."),
    }
}
