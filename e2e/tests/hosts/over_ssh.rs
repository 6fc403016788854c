use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use fathom_e2e::{Running, Signal, finish, is_alive, resampling, send, wait_for_work, wait_until};
use rustix::process::{Pid, kill_process_group};

use crate::sshd::{Host, PASSWORD};

/// Ends a process that the test has started on the host.
struct Remote(u32);

impl Drop for Remote {
    fn drop(&mut self) {
        if is_alive(self.0) {
            send(self.0, Signal::KILL);
        }
    }
}

/// Launches a program that works for good and prints as it goes.
fn launch_busy(host: &Host, options: &[&str]) -> (Running, Remote) {
    let script = format!("echo ready $$; while :; do {} 100; done", host.bench.build("shares.c", &[]));
    let collecting = host.bench.start_collecting(&[&["--ssh", "box"], options, &["--", "sh", "-c", &script]].concat());
    let program = Remote(collecting.announced_pid());
    (collecting, program)
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn a_launch_has_its_shares_and_the_recorder_is_sent_once() {
    let host = Host::start();
    let program = host.bench.build("shares.c", &[]);
    let stored = || {
        let files = fs::read_dir(host.home().join(".cache/fathom")).unwrap();
        Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().ino()))
    };
    resampling(|| {
        let finished = host.bench.collect(&["--ssh", "box", "--", &program, "400"]);
        host.bench.stacks().assert_matches(&finished.stdout);
        assert!(finished.stderr.contains("Saved as"), "{}", finished.stderr);
    });
    let first = stored();
    assert_eq!(first.len(), 1);

    host.bench.run(&["collect", "snapshot", "--ssh", "box", "--repeat", "2", "--", &program, "20"]);
    let manifest = host.bench.last_run().manifest().unwrap();
    assert_eq!((manifest.iterations(), manifest.remote.unwrap().host.as_str()), (2, "box"));
    assert_eq!(stored(), first);
    wait_until("the recorder to go", || !host.has_recorder());
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn arguments_input_output_and_status_pass_through_exactly() {
    let host = Host::start();
    let bench = &host.bench;
    let input: Vec<u8> = (0..5_000_000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    fs::write(bench.path("input"), &input).unwrap();
    let words: [&[u8]; 6] = [b"a b", b"", b"'\"$HOME`id`;*", b"two\nlines", b"--help", b"\xff\xfe"];
    let script = r#"printf '%s|' "$PWD" "$GIVEN" "$@"; cat; echo complaint >&2; exit 42"#;
    let options = ["-q", "--ssh", "box", "--remote-dir", "/usr", "--remote-env", "GIVEN=it's so"];
    let mut command = bench.collector(&[&options[..], &["--", "sh", "-c", script, "sh"]].concat());
    let output =
        command.args(words.map(OsStr::from_bytes)).stdin(File::open(bench.path("input")).unwrap()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(42), b"complaint\n".as_slice()));
    assert!(output.stdout == [b"/usr|it's so|", words.join(&b'|').as_slice(), b"|", &input].concat());

    // A reader that leaves ends its writer, as it does in any pipeline.
    let pipeline = format!("{} collect hotspots -q --ssh box -- yes | head -n 1", bench.binary().display());
    assert_eq!(finish(bench.command("sh").args(["-c", &pipeline])).stdout, "y\n");
    assert_eq!(bench.last_run().manifest().unwrap().tally.exit_code, Some(141));
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn the_run_is_live_here_and_takes_orders_and_ctrl_c_reaches_the_program() {
    let host = Host::start();
    let bench = &host.bench;
    let (collecting, program) = launch_busy(&host, &[]);
    bench.wait_for_samples(100);
    assert_eq!(bench.texts("select status from runs"), ["recording"]);
    bench.run(&["control", "last", "mark", "here"]);
    assert_eq!(bench.number("select count(*) from marks where name = 'here'"), 1);
    bench.run(&["control", "last", "stop"]);
    assert_eq!(bench.texts("select status from runs"), ["complete"]);
    assert!(is_alive(program.0));

    // A terminal sends it to the whole job, and so to ssh too.
    kill_process_group(Pid::from_raw(collecting.pid() as i32).unwrap(), Signal::INT).unwrap();
    assert_eq!(collecting.wait().code, 130);
    assert_eq!(bench.last_run().manifest().unwrap().tally.exit_code, Some(130));
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn a_dropped_connection_leaves_a_recovered_run_and_the_program_but_no_recorder() {
    let host = Host::start();
    let bench = &host.bench;
    let (collecting, program) = launch_busy(&host, &["--kill"]);
    let samples = bench.wait_for_samples(100);
    let ssh = bench.tool(&["pgrep", "--pgroup", &collecting.pid().to_string(), "--exact", "ssh"]).stdout;
    send(ssh.trim().parse().unwrap(), Signal::KILL);

    let finished = collecting.wait();
    assert!(finished.code == 255 && finished.stderr.contains("the connection to box was lost"), "{finished:?}");
    assert_eq!(bench.texts("select status from runs"), ["recovered"]);
    assert!(bench.number("select count(*) from samples") >= samples);
    wait_until("the recorder to go", || !host.has_recorder());
    // It goes on through several more of its children, each of which prints.
    let children_ticks = || {
        fs::read_to_string(format!("/proc/{}/stat", program.0))
            .unwrap()
            .split(' ')
            .nth(15)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    let before = children_ticks();
    wait_until("more work", || children_ticks() >= before + 30);
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn sudo_asks_for_its_password_here_and_then_attaches_to_roots_process() {
    let host = Host::start();
    let bench = &host.bench;
    let target = bench.start(&[&bench.build("shares.c", &[]), "600000"]);
    wait_for_work(target.pid(), 10);
    let attach =
        format!("{} collect hotspots --ssh box --pid {} --duration 0.5s", bench.binary().display(), target.pid());
    let without_terminal = |line: &str| finish(bench.command("setsid").args(["--wait", "sh", "-c", line]));
    assert_eq!(without_terminal(&attach).code, 1);
    assert!(without_terminal(&format!("{attach} --sudo")).stderr.contains("wants a password"));

    let mut in_terminal = bench.command("script");
    in_terminal.args(["--quiet", "--return", "--command", &format!("{attach} --sudo"), "/dev/null"]);
    let (keyboard, mut keys) = std::io::pipe().unwrap();
    let terminal = Running::start(in_terminal.stdin(Stdio::from(keyboard)));
    terminal.wait_for_output("Password for sudo on box: ");
    writeln!(keys, "{PASSWORD}").unwrap();
    terminal.wait().ok();
    bench.stacks().assert_path(&["main", "heavy"]);
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn what_cannot_begin_says_why_and_leaves_no_run() {
    let host = Host::start();
    for (arguments, advice) in [
        ("--ssh nobody@box -- true", "cannot connect to nobody@box: nobody@127.0.0.1: Permission denied"),
        ("--ssh=-oProxyCommand=true -- true", "is not a host"),
        ("--ssh box -- ./absent", "there is no such file"),
        ("--ssh box --remote-dir /absent -- true", "box has no folder `/absent`"),
        ("--ssh box --process absent", "no process is named `absent`"),
    ] {
        let finished = finish(&mut host.bench.collector(&Vec::from_iter(arguments.split(' '))));
        assert!(finished.code == 1 && finished.stderr.contains(advice), "{arguments}: {finished:?}");
    }
    assert_eq!(host.bench.json(&["list"]), serde_json::json!([]));
}

#[test]
#[ignore = "scripts/test-hosts runs it"]
fn the_doctor_checks_a_host_with_that_users_rights() {
    let host = Host::start();
    let rows = host.bench.json(&["doctor", "--ssh", "box"]);
    let row = |analysis: &str| {
        let is_meant = |row: &&serde_json::Value| row["analysis"] == analysis && row["engine"] == "ptrace";
        rows.as_array().unwrap().iter().find(is_meant).unwrap().clone()
    };
    assert!(["ready", "limited"].contains(&row("hotspots")["status"].as_str().unwrap()), "{rows}");
    assert_eq!(row("threading")["status"], "limited", "{rows}");
    wait_until("the recorder to go", || !host.has_recorder());
}
