//! The code that a run keeps, its lines and its jumps, on x86-64 and on aarch64, against binutils.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;

use fathom_e2e::{Bench, Server, has_tool, line_of, workload};
use fathom_schemas::api::SourceView;
use serde_json::{Value, json};

const ARM_COMPILER: &str = "aarch64-linux-gnu-gcc";
const LOOPS: [&str; 3] = ["scale", "tally", "recur"];

fn view_of(server: &Server, function: &str) -> SourceView {
    serde_json::from_value(server.json(&format!("source?run=last&function=/{function}"))).unwrap()
}

/// Checks each instruction's address, line, callee and jump. `tools` is the prefix of binutils' names.
fn assert_as_binutils(bench: &Bench, tools: &str, program: &str, view: &SourceView) {
    let function = format!("--disassemble={}", view.function.name);
    let listing = bench.tool(&[&format!("{tools}objdump"), "--no-show-raw-insn", &function, program]).stdout;
    let listed: Vec<_> = listing.lines().filter_map(|line| line.trim().split_once(":\t")).collect();
    let addresses = Vec::from_iter(listed.iter().map(|(address, _)| *address));
    assert_eq!(Vec::from_iter(view.instructions.iter().map(|row| format!("{:x}", row.address))), addresses);

    let lines = bench.tool(&[&[&format!("{tools}addr2line"), "-ai", "-e", program], &addresses[..]].concat()).stdout;
    // Each address is followed by its frames, from the innermost.
    let outermost_lines = lines.split("0x0").skip(1).map(|frames| {
        let (_, line) = frames.lines().last().unwrap().rsplit_once(':').unwrap();
        line.split(' ').next().unwrap().parse::<u32>().ok()
    });
    for ((row, (_, text)), line) in view.instructions.iter().zip(listed).zip(outermost_lines) {
        assert_eq!(row.line, line, "{text}: {row:?}");
        let is_branch = text.starts_with(['j', 'b']) || text.starts_with("call") || text.starts_with("cb");
        let target = text.split_once(" <").filter(|_| is_branch && !text.contains('*'));
        let target = target.map(|(before, after)| (before.rsplit([' ', '\t']).next().unwrap(), after));
        match target.map(|(address, after)| (address, after.split(['>', '+']).next().unwrap())) {
            Some((address, symbol)) if symbol == view.function.name => {
                assert_eq!(row.jumps_to.map(|index| addresses[index]), Some(address), "{text}: {row:?}");
            }
            other => assert_eq!((row.callee.as_deref(), row.jumps_to), (other.map(|(_, name)| name), None), "{text}"),
        }
    }
}

#[test]
fn a_caller_keeps_its_source_and_code_with_every_line_when_the_program_is_gone() {
    let bench = Bench::new();
    let program = bench.build("two_sites.c", &[]);
    fs::copy(&program, bench.path("doomed")).unwrap();
    bench.collect(&["--", "./doomed", "compute"]);
    fs::remove_file(bench.path("doomed")).unwrap();
    let server = Server::start(bench.fathom(&[]));
    let main = view_of(&server, "main");
    assert!(main.text.as_ref().unwrap().contains("The call with all the time"));
    let unsampled = main.instructions.iter().find(|row| row.callee.as_deref() == Some("read_both")).unwrap();
    let line = line_of("two_sites_main.h", "A call that is not sampled") as u32;
    assert_eq!((unsampled.line, unsampled.total), (Some(line), 0));
    for view in [main, view_of(&server, "compute")] {
        assert_as_binutils(&bench, "", &program, &view);
    }
}

#[test]
fn a_debug_file_that_comes_later_gives_the_kept_code_its_lines() {
    let bench = Bench::new();
    let program = bench.build("two_sites.c", &[]);
    fs::create_dir(bench.path("later")).unwrap();
    bench.tool(&["objcopy", "--only-keep-debug", &program, "later/debug"]);
    bench.tool(&["objcopy", "--strip-debug", &program, "doomed"]);
    bench.collect(&["--", "./doomed", "compute"]);
    fs::remove_file(bench.path("doomed")).unwrap();
    let view = || view_of(&Server::start(bench.fathom(&[])), "compute");
    assert!(view().instructions.iter().all(|row| row.line.is_none()));
    bench.run(&["finalize", "last", "--search-dir", "later"]);
    assert_as_binutils(&bench, "", &program, &view());
}

/// Imports a profile of vectors.c for Arm, and returns the program's path. `alter` changes the program before that.
fn import_for_arm(bench: &Bench, flags: &[&str], alter: impl Fn(&mut [u8])) -> String {
    let program = bench.path(&format!("vectors{}", flags.concat())).display().to_string();
    let source = workload("vectors.c").display().to_string();
    bench.tool(&[&[ARM_COMPILER, "-g", "-o", &program, &source], flags].concat());
    let script = workload("arm_profile.py").display().to_string();
    bench.tool(&[&["/usr/bin/python3", &script, &program, "perf.data"], &LOOPS[..]].concat());
    let mut bytes = fs::read(&program).unwrap();
    alter(&mut bytes);
    fs::write(&program, bytes).unwrap();
    bench.run(&["import", "perf.data"]);
    program
}

#[test]
fn arm_code_has_its_instructions_and_vector_widths_on_any_machine() {
    if !has_tool(ARM_COMPILER) {
        return;
    }
    let bench = Bench::new();
    let [scalar, none] = ["scalar", "none"].map(|kind| json!([kind, null, 0.0, 0.0]));
    let [neon, sve] = [json!(["packed", 128, 1.0, 0.0]), json!(["packed", null, 0.0, 1.0])];
    for (flags, expected, arithmetic) in [
        (["-O1", "-march=armv8-a"], [&scalar, &none, &scalar], "fadd    s"),
        (["-O3", "-march=armv8-a"], [&neon, &neon, &scalar], "fmla    v"),
        (["-O3", "-march=armv8-a+sve"], [&sve, &sve, &scalar], "fmad    z"),
    ] {
        let program = import_for_arm(&bench, &flags, |_| {});
        let loops = bench.json(&["report", "last", "loops"]);
        let row = |function| loops.as_array().unwrap().iter().find(|row| row["function"] == function).unwrap();
        let kind = |row: &Value| json!([row["kind"], row["bits"], row["packed_128"], row["packed_scalable"]]);
        assert_eq!(LOOPS.map(row).map(kind).each_ref(), expected, "{flags:?}");
        assert_eq!(row("scale")["line"], line_of("vectors.c", "The loop of floats"));
        assert_eq!(row("scale")["packed_256"], Value::Null);

        let server = Server::start(bench.fathom(&[]));
        let scale = view_of(&server, "scale");
        assert!(scale.instructions.iter().any(|row| row.text.starts_with(arithmetic) && row.own > 0), "{scale:?}");
        for view in [scale, view_of(&server, "main")] {
            assert_as_binutils(&bench, "aarch64-linux-gnu-", &program, &view);
        }
    }
}

#[test]
fn the_code_of_another_processor_keeps_its_lines_and_says_why_it_is_not_decoded() {
    const MACHINE_FIELD: usize = 18;
    const RISC_V: u8 = 243;
    if !has_tool(ARM_COMPILER) {
        return;
    }
    let bench = Bench::new();
    import_for_arm(&bench, &["-O2"], |program| program[MACHINE_FIELD] = RISC_V);
    let view = view_of(&Server::start(bench.fathom(&[])), "scale");
    assert!(view.undecoded.unwrap().contains("for riscv64"));
    assert!(
        !view.instructions.is_empty() && view.instructions.iter().all(|row| row.text.is_empty() && row.line.is_some())
    );
    assert!(bench.attempt(&["report", "last", "loops"]).stderr.contains("for riscv64"));
}
