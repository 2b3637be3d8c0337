//! What this computer needs for local machines, checked before anything is made.

use std::path::Path;

use nodeyard_model::{Action, Code, Finding, Plan};
use nodeyard_seams::tool::MMDEBSTRAP;
use procfs::Current;

use crate::cgroup::Cgroup;
use crate::image::Images;
use crate::network::SLIRP;

const MIB: u64 = 1 << 20;
/// What an idle node needs, roughly.
const CONTROL_PLANE_MEMORY: u64 = 700 * MIB;
const WORKER_MEMORY: u64 = 200 * MIB;
/// The downloads and the image, with room to spare.
const IMAGE_DISK: u64 = 3500 * MIB;
/// Mostly etcd's preallocated log.
const MACHINE_DISK: u64 = 200 * MIB;
/// Each machine's systemd, kubelet and containerd take some of root's inotify instances.
const INOTIFY_INSTANCES: u64 = 25;

pub fn root() -> Result<(), Finding> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    let fix = "Run the same command as root, such as: sudo \"$(command -v nodeyard)\" apply";
    Err(Finding::error(
        Code::RootRequired,
        "local machines are namespaces and mounts, which only root can make",
        fix,
    ))
}

/// All that would stop `plan` here.
pub fn host(plan: &Plan, images: &Images) -> Vec<Finding> {
    let has = |action| plan.steps.iter().any(|step| step.action == action);
    let Some(site) = &plan.record.local else { return vec![] };
    let nodes_of = |actions: &[Action]| -> Vec<_> {
        let steps = plan.steps.iter().filter(|step| actions.contains(&step.action));
        steps.filter_map(|step| plan.record.node(step.node.as_ref()?)).collect()
    };
    let booting = nodes_of(&[Action::CreateMachine, Action::StartMachine]);
    let created = nodes_of(&[Action::CreateMachine]).len() as u64;

    let mut findings = Vec::new();
    if !plan.steps.is_empty() {
        findings.extend(root().err());
    }
    if has(Action::BakeImage) {
        findings.extend(MMDEBSTRAP.find().err().filter(|_| !images.has_base()));
        findings.extend(room(images.folder(), IMAGE_DISK));
    }
    if has(Action::CreateNetwork) && !site.isolated {
        findings.extend(SLIRP.find().err());
    }
    if !booting.is_empty() {
        let need = |control_plane| if control_plane { CONTROL_PLANE_MEMORY } else { WORKER_MEMORY };
        findings.extend(memory(booting.iter().map(|node| need(node.is_control_plane())).sum()));
        findings.extend(room(&site.disks, created * MACHINE_DISK));
        findings.extend(cgroups());
        findings.extend(bridge_filter());
        findings.extend(inotify(plan.record.nodes.len() as u64));
    }
    findings
}

fn cgroups() -> Option<Finding> {
    let error = Cgroup::choose("check").err()?;
    let fix = "Run nodeyard on the host itself, or below a cgroup that passes on those controllers.";
    Some(
        Finding::error(Code::KernelFeatureMissing, "there is no cgroup to put machines in", fix)
            .caused_by(&error),
    )
}

/// Loading the module changes how the host's own bridges are filtered, so that is left to the user.
fn bridge_filter() -> Option<Finding> {
    let summary = "the kernel module br_netfilter is not loaded, and Services don't work without it";
    let missing = !Path::new("/proc/sys/net/bridge").exists();
    missing
        .then(|| Finding::error(Code::KernelFeatureMissing, summary, "Load it: sudo modprobe br_netfilter"))
}

fn inotify(machines: u64) -> Option<Finding> {
    let limit: u64 =
        std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok()?.trim().parse().ok()?;
    let needed = machines * INOTIFY_INSTANCES;
    (limit < needed).then(|| {
        let summary =
            format!("fs.inotify.max_user_instances is {limit}, and {machines} machines may need {needed}");
        let fix = format!(
            "Raise it: sudo sysctl fs.inotify.max_user_instances={}",
            (needed * 2).next_power_of_two()
        );
        Finding::warning(Code::KernelFeatureMissing, summary, fix)
    })
}

fn memory(needed: u64) -> Option<Finding> {
    let available = procfs::Meminfo::current().ok()?.mem_available?;
    (available < needed).then(|| {
        let summary = format!(
            "the machines need about {} MiB of memory, and {} MiB is free",
            needed / MIB,
            available / MIB
        );
        Finding::warning(Code::MemoryLow, summary, "Ask for fewer nodes, or close other programs.")
    })
}

fn room(folder: &Path, needed: u64) -> Option<Finding> {
    let disk = folder.ancestors().find_map(|existing| nix::sys::statvfs::statvfs(existing).ok())?;
    let free = disk.blocks_available() * disk.fragment_size();
    (free < needed).then(|| {
        let summary =
            format!("{} needs {} MiB, and has {} MiB free", folder.display(), needed / MIB, free / MIB);
        Finding::error(
            Code::DiskFull,
            summary,
            "Free some room there, or set NODEYARD_HOME and NODEYARD_CACHE to another disk.",
        )
    })
}
