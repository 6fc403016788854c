//! Turns what the user named into processes, and watches for their end.

use std::fs;
use std::path::{Path, PathBuf};

use fathom_schemas::daemon::Target;
use fathom_schemas::text::{file_name, shell_line};

use crate::family::{Member, others, running, with_descendants};
use crate::procfs::{self, Stat};
use crate::{Error, Result};

/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// One process that has not executed its program yet.
    Launch,
    Processes,
    Cgroup(PathBuf),
    System,
}

#[derive(Debug)]
pub struct Subject {
    pub reach: Reach,
    /// The processes at the start, parents before their children.
    pub pids: Vec<u32>,
    pub description: String,
    /// An attach ends when all of these have.
    roots: Vec<Member>,
}

fn cgroup_members(folder: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let own = listed.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid != 0 && pid != std::process::id());
    let below = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.chain(below.flat_map(|entry| cgroup_members(&entry.path()))).collect()
}

fn command_of(pid: u32) -> String {
    let arguments = procfs::tids(pid).into_iter().find_map(procfs::arguments);
    arguments.map(|words| procfs::command_line(&words)).or_else(|| Some(Stat::of(pid, pid)?.name)).unwrap_or_default()
}

impl Subject {
    pub fn resolve(target: &Target) -> Result<Subject> {
        let whole = |reach, pids, description| Ok(Subject { reach, pids, description, roots: Vec::new() });
        match target {
            Target::Launch { pid, command, .. } => whole(Reach::Launch, vec![*pid], shell_line(command)),
            Target::Pid(id) => {
                let pid = procfs::status_number(*id, "Tgid").filter(|&pid| running(pid).is_some());
                let pid = pid.ok_or_else(|| {
                    Error::refused(format!("there is no process {id}"), "Find its id with `ps` or `pgrep`.")
                })?;
                Ok(Self::of_processes(vec![pid], format!("pid {pid}: {}", command_of(pid))))
            }
            Target::Process(name) => {
                let is_named = |pid: u32, stat: &Stat| {
                    (stat.name == *name && name.len() <= NAME_BYTES)
                        || procfs::arguments(pid).is_some_and(|words| {
                            words.first().is_some_and(|word| word == name || file_name(word) == name)
                        })
                };
                let pids: Vec<u32> = others().filter(|(pid, stat)| is_named(*pid, stat)).map(|(pid, _)| pid).collect();
                match pids.as_slice() {
                    [] => Err(Error::refused(
                        format!("no process is named `{name}`"),
                        match others().find(|(_, stat)| stat.name.contains(name.as_str())) {
                            Some((_, near)) => format!("Did you mean `{}`?", near.name),
                            None => "Check its name with `ps -e`, or use --pid.".to_owned(),
                        },
                    )),
                    [pid] => Ok(Self::of_processes(pids.clone(), format!("pid {pid}: {}", command_of(*pid)))),
                    _ => Ok(Self::of_processes(pids.clone(), format!("{} processes named {name}", pids.len()))),
                }
            }
            Target::Cgroup(path) => {
                // `/proc/PID/cgroup` prints paths from the hierarchy's root.
                let below = |root: &str| Path::new(root).join(path.trim_start_matches('/'));
                let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event"];
                let folder = std::iter::once(PathBuf::from(path))
                    .chain(roots.map(below))
                    .find(|folder| folder.is_absolute() && folder.join("cgroup.procs").is_file())
                    .ok_or_else(|| {
                        Error::refused(
                            format!("`{path}` is not a cgroup"),
                            "`cat /proc/PID/cgroup` prints the cgroup of a process.",
                        )
                    })?;
                whole(Reach::Cgroup(folder.clone()), cgroup_members(&folder), format!("cgroup {}", folder.display()))
            }
            Target::System => {
                whole(Reach::System, others().map(|(pid, _)| pid).collect(), "the whole system".to_owned())
            }
        }
    }

    fn of_processes(roots: Vec<u32>, description: String) -> Subject {
        let pids = with_descendants(roots.clone());
        let roots = roots.into_iter().filter_map(Member::of).collect();
        Subject { reach: Reach::Processes, pids, description, roots }
    }

    /// The processes that belong to it now, where one can join without being forked by another.
    pub fn members(&self) -> Vec<u32> {
        match &self.reach {
            Reach::Cgroup(folder) => cgroup_members(folder),
            Reach::System => others().map(|(pid, _)| pid).collect(),
            Reach::Launch | Reach::Processes => Vec::new(),
        }
    }

    /// The processes of a launch or an attach as they are now, for a recorder that has missed their births.
    pub fn running_now(&self) -> Vec<u32> {
        match self.reach {
            Reach::Launch | Reach::Processes => {
                with_descendants(self.pids.iter().copied().filter(|&pid| running(pid).is_some()).collect())
            }
            Reach::Cgroup(_) => self.members(),
            Reach::System => Vec::new(),
        }
    }

    /// The end of a launch is told by the client, which alone learns the exit status.
    pub fn has_ended(&self) -> bool {
        match &self.reach {
            Reach::Processes => !self.roots.iter().any(Member::is_running),
            Reach::Cgroup(folder) => !folder.exists(),
            Reach::Launch | Reach::System => false,
        }
    }
}
