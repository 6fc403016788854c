//! Finds running containers through Docker's and Podman's own commands, and their processes through `/proc`.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use fathom_core::{Error, Pid, Result};
use fathom_schemas::daemon::Container;

use crate::proc;
use crate::process_tree::other_processes;

const ENGINES: [&str; 2] = ["docker", "podman"];
/// An engine whose daemon hangs must not hang us.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
const ID_DIGITS: usize = 64;
/// As many digits as `docker ps` and `crictl ps` print. Fewer might be meant as a name.
const SHORT_ID_DIGITS: usize = 12;

/// What an engine's command printed. The error is its last line of complaint, and None if it is not installed.
fn ask(engine: &str, arguments: &[&str]) -> std::result::Result<String, Option<String>> {
    let mut command = Command::new(engine);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|_| None)?;
    let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(None)?;
    let (sender, printed) = channel();
    let read = move || {
        let (mut answer, mut complaint) = (String::new(), String::new());
        let _ = stdout.read_to_string(&mut answer).and_then(|_| stderr.read_to_string(&mut complaint));
        let _ = sender.send((answer, complaint));
    };
    let _ = crate::signals::spawn_thread("fathom-engine", read);
    let Ok((answer, complaint)) = printed.recv_timeout(ENGINE_TIMEOUT) else {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(Some(format!("it did not answer within {ENGINE_TIMEOUT:?}")));
    };
    if child.wait().is_ok_and(|status| status.success()) {
        return Ok(answer);
    }
    Err(Some(complaint.lines().last().unwrap_or("it failed").trim_end_matches('.').to_owned()))
}

fn inspect(engine: &str, names: &[&str]) -> std::result::Result<Vec<Container>, Option<String>> {
    let arguments = ["container", "inspect", "--format", "{{.Id}} {{.State.Pid}} {{.Name}}", "--"];
    Ok(ask(engine, &[&arguments, names].concat())?.lines().filter_map(parse_inspected).collect())
}

fn parse_inspected(line: &str) -> Option<Container> {
    let (id, rest) = line.split_once(' ')?;
    let (pid, name) = rest.split_once(' ')?;
    // Docker begins a name with a slash.
    Some(Container { name: name.trim_start_matches('/').to_owned(), id: id.to_owned(), pid: pid.parse().ok()? })
}

/// The running container with this name or id. An id also finds those of other engines, such as a Kubernetes node's.
pub fn find(name: &str) -> Result<Container> {
    let mut complaints = Vec::new();
    for engine in ENGINES {
        match inspect(engine, &[name]).map(|mut found| found.pop()) {
            Ok(Some(container)) if container.pid == 0 => complaints.push(format!("{engine}: it has stopped")),
            Ok(Some(container)) if runs_here(&container) => return Ok(container),
            Ok(_) => complaints.push(format!("{engine}: its processes are not this machine's")),
            Err(complaint) => complaints.extend(complaint.map(|complaint| format!("{engine}: {complaint}"))),
        }
    }
    if let Some(container) = found_in_cgroups().into_iter().find(|container| is_short_id_of(name, container)) {
        return Ok(container);
    }
    if complaints.is_empty() {
        complaints.push("neither docker nor podman is on the PATH".to_owned());
    }
    let running: Vec<String> = running().into_iter().map(|container| format!("`{}`", container.name)).collect();
    let fix = if running.is_empty() {
        "Check its name with `docker ps` or `podman ps`, as the same user. Root's containers need sudo.".to_owned()
    } else {
        format!("These are running: {}.", running.join(", "))
    };
    Err(Error::refused(format!("no running container is named `{name}` ({})", complaints.join("; ")), fix))
}

fn is_short_id_of(text: &str, container: &Container) -> bool {
    text.len() >= SHORT_ID_DIGITS && container.id.starts_with(text)
}

/// Whether its pid is one of this machine's. An engine may be a client of another machine, or of a virtual one.
fn runs_here(container: &Container) -> bool {
    let mounts = proc::read(format!("/proc/{}/mountinfo", container.pid)).unwrap_or_default();
    cgroup_of(container).is_some() || mounts.contains(&container.id)
}

/// Every running container that this user can see.
pub fn running() -> Vec<Container> {
    let in_cgroups = found_in_cgroups();
    let own_namespace = namespace_of(proc::own_pid(), "pid");
    let is_isolated = |pid| namespace_of(pid, "pid").is_some_and(|namespace| Some(namespace) != own_namespace);
    // Asking an engine can start its daemon, or make its folders.
    if in_cgroups.is_empty() && !other_processes().any(|(pid, _)| is_isolated(pid)) {
        return Vec::new();
    }
    let mut containers = Vec::new();
    for engine in ENGINES {
        let ids = ask(engine, &["ps", "--quiet"]).unwrap_or_default();
        if !ids.is_empty() {
            let inspected = inspect(engine, &Vec::from_iter(ids.lines())).unwrap_or_default();
            containers.extend(inspected.into_iter().filter(runs_here));
        }
    }
    containers.extend(in_cgroups);
    // The sort is stable, so the entry with a name stays.
    containers.sort_by(|a, b| a.id.cmp(&b.id));
    containers.dedup_by(|a, b| a.id == b.id);
    containers
}

/// The containers whose ids are in the names of cgroups. Each has its short id for a name.
fn found_in_cgroups() -> Vec<Container> {
    let own_id = cgroup_path(proc::own_pid()).and_then(|path| Some(id_in(&path)?.to_owned()));
    let mut containers: Vec<Container> = Vec::new();
    for (pid, _) in other_processes() {
        let Some(path) = cgroup_path(pid) else { continue };
        if let Some(id) = id_in(&path).filter(|&id| Some(id) != own_id.as_deref())
            && containers.iter().all(|known| known.id != id)
        {
            containers.push(Container { name: id[..SHORT_ID_DIGITS].to_owned(), id: id.to_owned(), pid: pid.0 });
        }
    }
    containers
}

/// The id in a path such as `/system.slice/docker-ID.scope`. conmon's cgroup has an id too, but is outside.
fn id_in(cgroup_path: &str) -> Option<&str> {
    let parts = cgroup_path.split('/').filter(|part| !part.contains("conmon"));
    let mut words = parts.flat_map(|part| part.split(['-', '.', ':']));
    words.rfind(|word| word.len() == ID_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A process's cgroup in the hierarchy that perf events use.
fn cgroup_path(pid: Pid) -> Option<String> {
    let lines = proc::read(format!("/proc/{pid}/cgroup"))?;
    let path_after = |marker| lines.lines().find_map(|line| Some(line.split_once(marker)?.1.to_owned()));
    path_after(":perf_event:").or_else(|| path_after("0::"))
}

/// The path of the container's own cgroup. A rootless container may have none.
pub(crate) fn cgroup_of(container: &Container) -> Option<String> {
    let path = cgroup_path(Pid(container.pid))?;
    // An init system in the container moves its first process further down.
    let id_at = path.find(&container.id)?;
    let end = path[id_at..].find('/').map_or(path.len(), |slash| id_at + slash);
    Some(path[..end].to_owned())
}

fn namespace_of(pid: Pid, kind: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok()
}

/// Its processes now, with those of `docker exec`, which are not its first one's descendants.
pub(crate) fn processes_of(container: &Container) -> Vec<Pid> {
    let namespace = namespace_of(Pid(container.pid), "mnt");
    let is_inside = |pid: &Pid| {
        pid.0 == container.pid
            || (namespace.is_some() && namespace_of(*pid, "mnt") == namespace)
            || cgroup_path(*pid).is_some_and(|path| id_in(&path) == Some(&container.id))
    };
    other_processes().map(|(pid, _)| pid).filter(is_inside).collect()
}

/// The folder in which a process's own paths begin, if it sees other files than this process does.
pub fn foreign_root(pid: Pid) -> Option<String> {
    let namespace = namespace_of(pid, "mnt")?;
    (Some(namespace) != namespace_of(proc::own_pid(), "mnt")).then(|| format!("/proc/{pid}/root"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engines_cgroup_gives_its_id() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/kubepods.slice/kubepods-pod0a1b_2c.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod0a1b.slice:cri-containerd:ID",
        ] {
            assert_eq!(id_in(&path.replace("ID", &id)), Some(id.as_str()), "{path}");
        }
        assert_eq!(id_in(&format!("/machine.slice/libpod-conmon-{id}.scope")), None);
        assert_eq!(id_in("/user.slice/user-1000.slice/session-2.scope"), None);
    }

    #[test]
    fn dockers_name_loses_its_slash() {
        let expected = Container { name: "shop".into(), id: "ab12".into(), pid: 7 };
        assert_eq!(parse_inspected("ab12 7 /shop"), Some(expected));
    }
}
