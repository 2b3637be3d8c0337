//! Puts the programs, their units and the container images on a machine.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use nodeyard_artifacts::{Arch, Artifacts, PROBE_IMAGE, Program};
use nodeyard_model::{Code, Finding, Record};
use nodeyard_seams::{Host, Progress, Result, Script, quote};

use super::{config, node};
use crate::{api_address, pod_network};

fn unsupported(architecture: &str) -> Finding {
    let summary = format!("there are no Kubernetes programs for {architecture}");
    Finding::error(Code::VersionUnavailable, summary, "Use an amd64 or arm64 machine.")
}

/// Fetches the programs for the operator's own architecture, which is that of local machines.
pub async fn fetch(
    artifacts: &Artifacts,
    record: &Record,
    progress: &Progress,
) -> Result<BTreeMap<String, String>> {
    let arch = Arch::native().ok_or_else(|| unsupported(std::env::consts::ARCH))?;
    Ok(artifacts.programs(&record.software, &record.spec.software.mirrors, arch, progress).await?.components)
}

pub async fn install(
    artifacts: &Artifacts,
    record: &Record,
    host: &dyn Host,
    progress: &Progress,
) -> Result<()> {
    let (software, mirrors) = (&record.software, &record.spec.software.mirrors);
    let machine = Script::new("ask for the architecture").line("uname -m").run(host).await?;
    let arch = Arch::from_uname(machine.trim()).ok_or_else(|| unsupported(machine.trim()))?;
    let programs = artifacts.programs(software, mirrors, arch, progress).await?;
    progress.say("installing the programs");
    try_join_all(programs.files.iter().map(|program| push(host, program))).await?;

    let mut images = wanted_images(record, host).await?;
    let pause = images.iter().find(|image| image.contains("/pause:"));
    let pause =
        pause.ok_or_else(|| Finding::internal("kubeadm names no pause image").with_evidence(&images))?;
    units(record, pause).run(host).await?;

    images.push(PROBE_IMAGE.into());
    let archives = images.iter().map(|image| artifacts.image(software, mirrors, arch, image, progress));
    for (image, archive) in images.iter().zip(try_join_all(archives).await?) {
        progress.say(format!("unpacking {image}"));
        // A pinned image is never collected as garbage. The node may have no registry to pull it from again.
        let import = Script::new(format!("import {image}"))
            .line("ctr -n k8s.io images import -")
            .line(format!("ctr -n k8s.io images label {} io.cri-containerd.pinned=pinned", quote(image)));
        import.run_on_file(host, &archive).await?;
    }
    // Its databases must be at rest before the disk is copied.
    Script::new("stop containerd").line("systemctl stop containerd").run(host).await?;
    Ok(())
}

/// Sends a program, which takes its place only if it arrives whole.
async fn push(host: &dyn Host, program: &Program) -> Result<String, Finding> {
    let script = Script::new(format!("install {}", program.destination))
        .line(format!("file={} sum={}", quote(&program.destination), quote(&program.sha256)))
        .line(r#"mkdir -p "${file%/*}"; cat >"$file.new""#)
        .line(r#"echo "$sum  $file.new" | sha256sum --check --quiet >&2"#)
        .line(r#"chmod 755 "$file.new"; mv -f "$file.new" "$file""#);
    script.run_on_file(host, &program.path).await
}

/// The images that this very kubeadm will ask for. Those of etcd and DNS change between patch releases.
async fn wanted_images(record: &Record, host: &dyn Host) -> Result<Vec<String>, Finding> {
    let file = "/run/nodeyard-images.yaml";
    let script = Script::new("list the images")
        .file(file, 0o600, &format!("{:#}", config::cluster(record)))
        .line(format!("kubeadm config images list --config {file}"));
    let listed = script.run(host).await.map_err(node::blame_settings)?;
    Ok(listed.lines().map(String::from).collect())
}

fn units(record: &Record, pause: &str) -> Script {
    // containerd 2 reads this format too, and converts it.
    let containerd = format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = {pause}
restrict_oom_score_adj = {shares_kernel}
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"#,
        pause = serde_json::Value::from(pause),
        shares_kernel = record.nodes.iter().any(nodeyard_model::Node::shares_kernel),
    );
    let script = Script::new("start containerd")
        .file("/etc/containerd/config.toml", 0o644, &containerd)
        .file("/etc/systemd/system/containerd.service", 0o644, include_str!("../files/containerd.service"))
        .file("/etc/systemd/system/kubelet.service", 0o644, include_str!("../files/kubelet.service"));
    // Every unit is enabled now, and has a condition that holds it back until its node is ready for it.
    api_address::install(pod_network::install(script))
        .line("systemctl enable --quiet containerd kubelet nodeyard-pod-network nodeyard-api-address")
        .line("systemctl restart containerd")
}
