//! A launch gives .NET's methods their names, and leaves no file behind.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fathom_e2e::{Bench, NOBODY, Signal, assert_sampled, has_tool, is_root, resampling, wait_until};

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

    /// Returns the program's path.
    fn build(&self, bench: &Bench) -> String {
        bench.tool(&self.compile_command(bench).iter().map(String::as_str).collect::<Vec<_>>());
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
fn a_program_outlives_a_killed_command_without_a_file_and_can_be_attached_to() {
    let Some(sdk) = Sdk::named("dotnet10") else { return };
    resampling(|| {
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

        bench.record_a_while(&["--pid", &pid.to_string()]);
        assert_sampled!(bench.stacks().share(&["Shop.Program.Spend"]) > 0.5, "{:?}", bench.stacks());
    });
}

#[test]
fn without_a_dump_there_is_one_diagnostic_with_the_fix() {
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
