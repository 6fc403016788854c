//! A launch gives .NET's methods their names, and leaves no file behind.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fathom_e2e::{Bench, NOBODY, Signal, assert_sampled, has_tool, is_alive, is_root, resampling, send, wait_until};

const REFERENCES: [&str; 7] = [
    "System.Private.CoreLib",
    "System.Runtime",
    "System.Console",
    "System.Runtime.InteropServices",
    "System.Runtime.Numerics",
    "System.Threading",
    "System.Threading.Thread",
];

struct Sdk {
    dotnet: String,
}

fn only_entry(folder: &Path) -> PathBuf {
    fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()
}

impl Sdk {
    /// `name` is on the PATH. None is a skip.
    fn named(name: &str) -> Option<Sdk> {
        if !has_tool(name) {
            return None;
        }
        let path = std::env::var_os("PATH").unwrap();
        let link = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|path| path.is_file()).unwrap();
        Some(Sdk { dotnet: link.canonicalize().unwrap().display().to_string() })
    }

    /// The command that compiles `Shares.cs`. It calls the compiler itself, which needs no packages.
    fn compile_command(&self, bench: &Bench) -> Vec<String> {
        let root = Path::new(&self.dotnet).parent().unwrap();
        let compiler = only_entry(&root.join("sdk")).join("Roslyn/bincore/csc.dll").display().to_string();
        let framework = only_entry(&root.join("shared/Microsoft.NETCore.App"));
        let mut words = vec![self.dotnet.clone(), compiler, "-optimize".into(), "-out:Shares.dll".into()];
        words.extend(REFERENCES.map(|name| format!("-reference:{}/{name}.dll", framework.display())));
        words.push(bench.script("Shares.cs"));
        words
    }

    /// Returns the program's path. Each SDK compiles it once, as that takes seconds.
    fn build(&self, bench: &Bench) -> String {
        static ASSEMBLIES: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
        let mut assemblies = ASSEMBLIES.lock().unwrap();
        let assembly = assemblies.entry(self.dotnet.clone()).or_insert_with(|| {
            bench.tool(&self.compile_command(bench).iter().map(String::as_str).collect::<Vec<_>>());
            fs::read(bench.path("Shares.dll")).unwrap()
        });
        fs::write(bench.path("Shares.dll"), assembly).unwrap();
        let settings = r#"{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"},
            "rollForward": "Major", "configProperties": {"System.Globalization.Invariant": true}}}"#;
        fs::write(bench.path("Shares.runtimeconfig.json"), settings).unwrap();
        bench.path("Shares.dll").display().to_string()
    }
}

/// Keeps the runtime's own sockets and pipes in the bench's folder, as it leaves them behind when it is killed.
fn contained(bench: Bench) -> Bench {
    let folder = bench.folder().to_owned();
    bench.with_variable("TMPDIR", folder).with_variable("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
}

fn private_folders(bench: &Bench) -> Vec<PathBuf> {
    let entries = fs::read_dir(bench.results()).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(".draft")).collect()
}

#[test]
fn methods_have_their_names_and_whole_stacks_in_the_oldest_and_newest_version() {
    for version in ["dotnet8", "dotnet10"] {
        let Some(sdk) = Sdk::named(version) else { continue };
        resampling(|| {
            for bench in Bench::each_engine().map(contained) {
                let program = sdk.build(&bench);
                let printed = bench.collect(&["--", "sh", "-c", &format!("{} {program}; true", sdk.dotnet)]).stdout;
                let stacks = bench.stacks();
                stacks.assert_matches(&printed);
                let overloads = ["Shop.Cart<>.Line.Sum(int32)", "Shop.Cart<>.Line.Sum(int64, string)"];
                stacks.assert_path(&["Shop.Program.Main", "Shop.Program.Spend", "Shop.Program.Small", overloads[0]]);
                stacks.assert_path(&["coreclr_execute_assembly", "Shop.Program.Large", overloads[1]]);
                let rows = bench.texts("select distinct variant from samples where function like '%.Sum' order by 1");
                assert_eq!(rows, ["(int32)", "(int64, string)"]);
                let precompiled = bench.number(
                    "select sum(weight) from samples where event = 'cpu_time' \
                     and module = 'System.Runtime.Numerics.dll' and function like 'System.Numerics.%'",
                );
                assert_sampled!(10 * precompiled > stacks.weight(&["Shop.Program.Power"]), "{stacks:?}");
                assert_sampled!(stacks.share(&["[cut stack]"]) < 0.1, "{stacks:?}");
                assert!(!bench.has_diagnostic("dotnet_names_missing") && private_folders(&bench).is_empty());
            }
        });
    }
}

#[test]
fn the_compiler_has_its_precompiled_methods_named() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    resampling(|| {
        let bench = contained(Bench::new());
        let command = sdk.compile_command(&bench);
        bench.collect(&["--"].into_iter().chain(command.iter().map(String::as_str)).collect::<Vec<_>>());
        let stacks = bench.stacks();
        let in_compiler = stacks
            .weight_where(|frames| frames.iter().any(|frame| frame.starts_with("Microsoft.CodeAnalysis.CSharp.")));
        assert_sampled!(2 * in_compiler > stacks.total(), "{stacks:?}");
    });
}

#[test]
fn a_program_outlives_a_killed_command_without_a_file() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    let bench = contained(Bench::new());
    let collecting = bench.start_collecting(&["--", &sdk.dotnet, &sdk.build(&bench), "stop"]);
    let pid = collecting.announced_pid();
    let [folder] = &private_folders(&bench)[..] else { panic!("{:?}", private_folders(&bench)) };
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
    wait_until("the dump to lose its name", || !folder.join(format!("jit-{pid}.dump")).exists());
    for name in [format!("jit-{pid}.dump"), format!("perf-{pid}.map")] {
        assert!(!Path::new("/tmp").join(name).exists());
    }
    collecting.signal(Signal::KILL);
    collecting.wait();
    bench.attempt(&["control", "last", "stop"]);
    assert_eq!(private_folders(&bench), [] as [PathBuf; 0]);
}

fn has_dump_open(pid: u32) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    descriptors
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .any(|path| path.to_string_lossy().contains("/jit-"))
}

#[test]
fn a_survivor_closes_its_dump_or_is_named() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    let bench = contained(Bench::new());
    let program = sdk.build(&bench);
    for (engine, has_socket) in [("ptrace", 1), ("auto", 0)] {
        let script = format!(
            "DOTNET_EnableDiagnostics_IPC={has_socket} {} {program} stop >{engine} 2>&1 & \
             until grep -qs spent {engine}; do sleep 0.1; done; head -1 {engine}",
            sdk.dotnet
        );
        let collecting = bench.start_collecting(&["--engine", engine, "--", "sh", "-c", &script]);
        let pid = collecting.announced_pid();
        collecting.wait().ok();
        let warnings = bench.texts("select message from diagnostics where code = 'dotnet_dump_open'");
        if has_socket == 1 {
            // A busy machine may make it answer too late, and be named too.
            wait_until("the dump to be closed", || !has_dump_open(pid));
        } else {
            assert!(has_dump_open(pid) && warnings.concat().contains(&pid.to_string()), "{warnings:?}");
        }
        assert!(is_alive(pid));
        send(pid, Signal::KILL);
    }
}

#[test]
fn a_scripts_own_files_are_kept_and_an_old_runtimes_maps_are_not() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    let bench = contained(Bench::new());
    // The second process has the two maps that an early .NET 6 would write.
    let script = format!(
        "DOTNET_PerfMapEnabled=1 {0} {1} & sh -c 'touch perf-$$.map perfinfo-$$.map; exec {0} {1}' >second; wait",
        sdk.dotnet,
        sdk.build(&bench)
    );
    let printed = bench.collect(&["--", "sh", "-c", &script]).stdout;
    let pid_in = |text: &str| text.split_whitespace().nth(1).unwrap().to_owned();
    let (first, second) = (pid_in(&printed), pid_in(&fs::read_to_string(bench.path("second")).unwrap()));
    let kept = [format!("/tmp/jit-{first}.dump"), format!("/tmp/perf-{first}.map")].map(fs::remove_file);
    assert!(kept.iter().all(Result::is_ok), "{kept:?}");
    assert!(!Path::new(&format!("/tmp/jit-{second}.dump")).exists());
    assert!(["perf", "perfinfo"].iter().all(|kind| !bench.path(&format!("{kind}-{second}.map")).exists()));
}

#[test]
fn a_users_own_granularity_gets_no_dump() {
    let bench = Bench::new().with_variable("DOTNET_PerfMapStubGranularity", "0");
    assert_eq!(bench.collect(&["--", "sh", "-c", "env | grep PerfMap"]).stdout, "DOTNET_PerfMapStubGranularity=0\n");
}

#[test]
fn without_a_dump_there_is_one_diagnostic_whose_fix_works() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    let bench = contained(Bench::new());
    let program = sdk.build(&bench);
    let assert_diagnostic = || {
        let fixes = bench.texts("select fix from diagnostics where message like '%.NET%'");
        assert!(matches!(&fixes[..], [fix] if fix.contains("DOTNET_PerfMapEnabled=2")), "{fixes:?}");
    };
    bench.collect(&["--no-inject", "--", &sdk.dotnet, &program]);
    assert_diagnostic();
    let running = bench.start(&[&sdk.dotnet, &program, "stop"]);
    bench.record_a_while(&["--pid", &running.announced_pid().to_string()]);
    assert_diagnostic();
    drop(running);

    let folder = format!("DOTNET_PerfMapJitDumpPath={}", bench.folder().display());
    let fix = ["env", "DOTNET_PerfMapEnabled=2", "DOTNET_PerfMapStubGranularity=6", &folder];
    let running = bench.start(&[&fix[..], &[&sdk.dotnet, &program, "stop"]].concat());
    resampling(|| {
        bench.record_a_while(&["--pid", &running.announced_pid().to_string()]);
        assert_sampled!(bench.stacks().share(&["Shop.Program.Spend"]) > 0.5, "{:?}", bench.stacks());
    });
}

#[test]
fn a_users_own_settings_and_files_are_kept() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    resampling(|| {
        let bench = contained(Bench::new());
        let folder = bench.folder().to_owned();
        let bench =
            bench.with_variable("DOTNET_PerfMapEnabled", "3").with_variable("DOTNET_PerfMapJitDumpPath", &folder);
        let script = format!("env | grep PerfMap | sort; exec {} {}", sdk.dotnet, sdk.build(&bench));
        let printed = bench.collect(&["--", "sh", "-c", &script]).stdout;
        let settings = format!("DOTNET_PerfMapEnabled=3\nDOTNET_PerfMapJitDumpPath={}\nready ", folder.display());
        let pid = printed.strip_prefix(&settings).and_then(|rest| rest.lines().next()).unwrap();
        assert!(bench.path(&format!("perf-{pid}.map")).exists());
    });
}

#[test]
fn an_ordinary_user_gets_names_and_a_child_of_another_user_is_not_harmed() {
    let Some(installed) = Sdk::named("dotnet10") else { return };
    if !is_root() || !has_tool("setpriv") {
        return;
    }
    resampling(|| {
        // Only the runtime is copied to where that user can read it.
        let bench = contained(Bench::unprivileged());
        let program = installed.build(&bench);
        let root = Path::new(&installed.dotnet).parent().unwrap().display();
        bench.tool(&["sh", "-c", &format!("cp -rL {root}/dotnet {root}/host {root}/shared . && chmod -R a+rX .")]);
        let dotnet = bench.path("dotnet").display().to_string();
        let printed = bench.collect(&["--", &dotnet, &program]).stdout;
        bench.stacks().assert_matches(&printed);

        let as_root = Bench::new().with_variable("TMPDIR", bench.folder());
        let user = NOBODY.to_string();
        let switch = ["--", "setpriv", "--reuid", &user, "--regid", &user, "--clear-groups", &dotnet, &program];
        assert_eq!(as_root.collect(&switch).stdout.lines().filter(|line| line.starts_with("spent ")).count(), 3);
        assert!(as_root.has_diagnostic("dotnet_names_missing"));
    });
}
