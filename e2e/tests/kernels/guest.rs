//! Boots a guest, has it record some cases, and brings their files out through a raw disk.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fathom_e2e::{Bench, workload};

use crate::case::{Case, User};

/// It ends a guest that hangs. A sound one takes a minute.
const TIMEOUT: Duration = Duration::from_secs(900);
const DISK_BYTES: u64 = 256 << 20;

/// It leaves both settings as Debian has them, unless a case says otherwise.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp /out /etc /busybox
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /busybox && /busybox/ln -s busybox /bin/sh
export PATH=/programs:/busybox:/usr/bin
mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mkdir /dev/pts; mount -t devpts pts /dev/pts
chmod 1777 /tmp /out; ip link set lo up
printf 'root:x:0:0::/tmp:/busybox/sh\nuser:x:1000:1000::/tmp:/busybox/sh\n' >/etc/passwd
default_paranoid=$(cat /proc/sys/kernel/perf_event_paranoid)
echo 1 >/proc/sys/kernel/yama/ptrace_scope
# record NAME USER PARANOID
record() {
    echo "recording $1"
    echo "$3" >/proc/sys/kernel/perf_event_paranoid
    mkdir -m 777 "/tmp/$1" && cd "/tmp/$1"
    su "$2" -c "PATH=$PATH /busybox/sh /cases/$1" >"/out/$1.stdout" 2>"/out/$1.stderr" </dev/null
    echo $? >"/out/$1.code"
    [ ! -e run.fathom ] || mv run.fathom "/out/$1.fathom"
}
. /cases/all
while [ ! -e /dev/nvme0n1 ]; do sleep 1; done
tar -c -C /out . >/dev/nvme0n1; sync; poweroff -f
"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Aarch64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// One CPU, whose every instruction takes 2 ns. So no figure depends on how busy the host is, and Arm's counters work.
    Counted,
    /// Two CPUs that run side by side, for the races between a tracer and its target.
    Real,
}

#[derive(Clone, Copy)]
pub struct Guest {
    pub processor: Processor,
    pub clock: Clock,
}

fn from_script(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set. Run scripts/test-kernels")).into()
}

impl Guest {
    fn name(self) -> &'static str {
        if self.processor == Processor::Aarch64 { "aarch64" } else { "x86_64" }
    }

    /// Leaves `NAME.fathom`, `NAME.stdout`, `NAME.stderr` and `NAME.code` for each case in the bench's folder.
    pub fn record(self, cases: &[&Case], bench: &Bench) {
        let files = from_script("FATHOM_GUESTS").join(self.name());
        self.write_files(cases, bench);
        // The kernel unpacks one archive after the other.
        let pack = "cd root && find . | cpio --quiet --create --format newc --owner 0:0 | cat \"$0\" - >../root.cpio";
        bench.tool(&["sh", "-c", pack, files.join("root.cpio").to_str().unwrap()]);
        File::create(bench.path("disk")).unwrap().set_len(DISK_BYTES).unwrap();
        self.boot(&files.join("kernel"), bench);
        bench.tool(&["tar", "--extract", "--no-same-owner", "--no-overwrite-dir", "--file", "disk"]);
        let has_ended = cases.iter().all(|case| bench.path(&format!("{}.code", case.name)).exists());
        assert!(has_ended, "the guest did not finish:\n{}", console(bench));
    }

    fn write_files(self, cases: &[&Case], bench: &Bench) {
        let root = bench.path("root");
        for folder in ["programs", "cases"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let recorder = from_script(&format!("FATHOM_RECORDER_{}", self.name().to_uppercase()));
        fs::copy(recorder, root.join("programs/fathom-record")).unwrap();
        fs::write(root.join("init"), INIT).unwrap();
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).unwrap();

        let mut calls = String::new();
        for case in cases {
            self.build(case.source, &root.join("programs"), bench);
            fs::write(root.join("cases").join(&case.name), &case.script).unwrap();
            let (user, paranoid) = match case.user {
                User::Root => ("root", "$default_paranoid"),
                User::Ordinary => ("user", "$default_paranoid"),
                User::AllowedPerf => ("user", "2"),
            };
            calls += &format!("record {} {user} {paranoid}\n", case.name);
        }
        fs::write(root.join("cases/all"), calls).unwrap();
        bench.tool(&["chmod", "-R", "a+rX", "root"]);
    }

    /// Compiles a workload without frame pointers. On Arm, it signs its return addresses.
    fn build(self, source: &str, folder: &Path, bench: &Bench) {
        let (stem, extension) = source.split_once('.').unwrap();
        let output = folder.join(if extension == "py" { source } else { stem });
        if output.exists() {
            return;
        }
        let source = workload(source);
        let (source, output) = (source.to_str().unwrap(), output.to_str().unwrap());
        let is_arm = self.processor == Processor::Aarch64;
        let compiler = format!("{}-linux-gnu-{}", self.name(), if extension == "cpp" { "g++" } else { "gcc" });
        let protection = if is_arm { "-mbranch-protection=standard" } else { "-fcf-protection" };
        let flags = ["-O2", "-g", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread", protection];
        match extension {
            "py" => bench.tool(&["cp", source, output]),
            "go" => {
                let target = if is_arm { "GOARCH=arm64" } else { "GOARCH=amd64" };
                bench.tool(&["env", target, "CGO_ENABLED=0", "go", "build", "-ldflags=-s -w", "-o", output, source])
            }
            _ => bench.tool(&[&[compiler.as_str()], &flags[..], &["-o", output, source]].concat()),
        };
    }

    fn boot(self, kernel: &Path, bench: &Bench) {
        let (machine, serial_port): (&[&str], _) = match self.processor {
            Processor::X86_64 => (&["-cpu", "max"], "ttyS0"),
            // QEMU's own algorithm for signatures is several times quicker than Arm's.
            Processor::Aarch64 => (&["-machine", "virt", "-cpu", "max,pauth-impdef=on"], "ttyAMA0"),
        };
        let clock: &[&str] = if self.clock == Clock::Counted { &["-icount", "shift=1"] } else { &["-smp", "2"] };
        let mut qemu = Command::new(format!("qemu-system-{}", self.name()));
        qemu.args(["-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none", "-no-reboot"])
            .args(machine)
            .args(clock);
        qemu.args(["-serial", "file:console", "-initrd", "root.cpio", "-kernel"]).arg(kernel);
        qemu.args(["-drive", "file=disk,format=raw,if=none,id=disk", "-device", "nvme,drive=disk,serial=out"]);
        qemu.args(["-append", &format!("console={serial_port} quiet panic=-1")]);
        let mut running = qemu.current_dir(bench.folder()).stdin(Stdio::null()).spawn().unwrap();
        let began = Instant::now();
        while running.try_wait().unwrap().is_none() && began.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_millis(200));
        }
        let _ = running.kill();
        assert!(running.wait().unwrap().success(), "QEMU failed or hung:\n{}", console(bench));
    }
}

fn console(bench: &Bench) -> String {
    String::from_utf8_lossy(&fs::read(bench.path("console")).unwrap_or_default()).into_owned()
}
