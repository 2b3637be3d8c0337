//! The cgroup that holds a daemon and all its descendants. Being in it is the proof that a process is ours.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::During;

/// The kubelet refuses to start without these.
const NEEDED_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// A killed machine unmounts its disk as it dies, which flushes the whole file system.
const KILL_DEADLINE: Duration = Duration::from_secs(120);

/// One cgroup hierarchy of the host, and a process's place in it.
pub struct Hierarchy {
    /// Its v1 controllers, or `name=systemd`. Empty for the v2 hierarchy.
    pub controllers: Vec<String>,
    mount_point: PathBuf,
    /// The process's cgroup, as a folder.
    pub folder: PathBuf,
}

/// Every mounted hierarchy, with the place of `process` in each.
pub fn hierarchies(process: &Process) -> io::Result<Vec<Hierarchy>> {
    let mounts = Process::myself().and_then(|me| me.mountinfo()).map_err(io::Error::other)?;
    let places = process.cgroups().map_err(io::Error::other)?;
    let found: Vec<Hierarchy> = places
        .into_iter()
        .filter_map(|place| {
            mounts.iter().find_map(|mount| {
                let has = |controller: &String| match controller.split_once('=') {
                    Some((key, name)) => {
                        mount.super_options.get(key).is_some_and(|v| v.as_deref() == Some(name))
                    }
                    None => mount.super_options.contains_key(controller),
                };
                let kind = if place.controllers.is_empty() { "cgroup2" } else { "cgroup" };
                let below = Path::new(&place.pathname).strip_prefix(&mount.root).ok()?;
                (mount.fs_type == kind && place.controllers.iter().all(has)).then(|| Hierarchy {
                    controllers: place.controllers.clone(),
                    mount_point: mount.mount_point.clone(),
                    folder: mount.mount_point.join(below),
                })
            })
        })
        .collect();
    if found.is_empty() { Err(io::Error::other("no cgroup file system is mounted")) } else { Ok(found) }
}

/// Whether these are the hierarchies of a host with cgroup v2 alone.
pub fn is_unified(hierarchies: &[Hierarchy]) -> bool {
    hierarchies.iter().all(|hierarchy| hierarchy.controllers.is_empty())
}

/// Moves this process into a cgroup.
pub fn join(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("cgroup.procs"), "0").during(format!("join the cgroup {}", folder.display()))
}

/// A cgroup of ours, in every hierarchy.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cgroup {
    pub folders: Vec<PathBuf>,
    /// The scope unit, where systemd owns the tree and so makes the cgroup for us.
    pub scope: Option<String>,
}

impl Cgroup {
    /// Chooses where a cgroup called `name` goes, and makes nothing.
    pub fn choose(name: &str) -> io::Result<Self> {
        let hierarchies = hierarchies(&Process::myself().map_err(io::Error::other)?)?;
        let [unified @ Hierarchy { controllers, .. }] = &hierarchies[..] else {
            // Below the caller's own cgroups, whose limits then still hold.
            return Ok(Self {
                folders: hierarchies.iter().map(|h| h.folder.join(name)).collect(),
                scope: None,
            });
        };
        if controllers.is_empty() && Path::new("/run/systemd/system").exists() {
            let scope = format!("{name}.scope");
            let folder = unified.mount_point.join("machine.slice").join(&scope);
            return Ok(Self { folders: vec![folder], scope: Some(scope) });
        }
        // A v2 cgroup with processes in it can't pass controllers down, so the caller's own rarely will do.
        let passes_controllers = |folder: &&Path| {
            let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
            NEEDED_CONTROLLERS.iter().all(|needed| enabled.split_whitespace().any(|found| found == *needed))
        };
        let parent = unified.folder.ancestors().find(passes_controllers).ok_or_else(|| {
            let needed = NEEDED_CONTROLLERS.join(", ");
            io::Error::other(format!(
                "no cgroup above this process has {needed} in its cgroup.subtree_control"
            ))
        })?;
        Ok(Self { folders: vec![parent.join(name)], scope: None })
    }

    /// Makes the cgroup, unless systemd will.
    pub fn create(&self) -> io::Result<()> {
        for folder in self.folders.iter().filter(|_| self.scope.is_none()) {
            fs::create_dir_all(folder).during(format!("create {}", folder.display()))?;
            // A new v1 cpuset has no CPU to run on.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if folder.join("tasks").exists() && folder.join(file).exists() {
                    fs::write(folder.join(file), fs::read(folder.join("..").join(file))?).during(file)?;
                }
            }
        }
        Ok(())
    }

    /// Kills every process in the cgroup, and removes it.
    pub async fn remove(&self) -> io::Result<()> {
        let deadline = Instant::now() + KILL_DEADLINE;
        loop {
            let outcome = self.folders.iter().map(|folder| kill_and_remove(folder)).fold(Ok(()), Result::and);
            match outcome {
                Ok(()) => break,
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(_) => sleep(Duration::from_millis(25)).await,
            }
        }
        if let Some(scope) = &self.scope {
            // This frees the unit's name at once. It fails if systemd has dropped the unit already.
            let mut stop = tokio::process::Command::new("systemctl");
            let _ = nodeyard_seams::tool::run(stop.args(["stop", scope]), KILL_DEADLINE).await;
        }
        Ok(())
    }
}

/// One pass over a cgroup and those below it. It fails while any process is still dying.
fn kill_and_remove(folder: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let members = || -> Vec<Pid> {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
    };
    // A pid can be reissued between the reading and the signal; a pidfd of one that is still listed can't.
    let handles: Vec<_> = members()
        .into_iter()
        .filter_map(|pid| Some((pid, pidfd_open(pid, PidfdFlags::empty()).ok()?)))
        .collect();
    let still_members = members();
    for (_, handle) in handles.iter().filter(|(pid, _)| still_members.contains(pid)) {
        let _ = pidfd_send_signal(handle, Signal::KILL);
    }
    // A frozen v1 process doesn't die until it thaws.
    if folder.join("freezer.state").exists() {
        let _ = fs::write(folder.join("freezer.state"), "THAWED");
    }
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.map(|child| kill_and_remove(&child.path())).fold(Ok(()), Result::and)?;
    fs::remove_dir(folder).during(format!("remove {}", folder.display()))
}
