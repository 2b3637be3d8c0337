//! Archives of both sources, imported by a real containerd. It needs root.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nodeyard_artifacts::mirror::{Registry, Variant};
use nodeyard_artifacts::{Artifacts, PROBE_IMAGE};
use nodeyard_model::Source;
use nodeyard_model::spec::Mirrors;
use nodeyard_seams::Progress;
use tokio::process::Command;

use crate::support::{native, shared_cache, software};

#[tokio::test]
async fn containerd_imports_each_archive_under_exactly_its_reference() {
    let (folder, progress) = (tempfile::tempdir().unwrap(), Progress::silent());
    let (conda_forge, upstream) = (software(Source::CondaForge), software(Source::Upstream));
    let registry = Registry::start().await.unwrap();
    registry.push("pause:3.10", vec![Variant::tiny(native(), "").unwrap()]).await.unwrap();
    let mirrors = Mirrors { registry: registry.url(), ..Mirrors::default() };

    let pause = "registry.k8s.io/pause:3.10";
    let (shared, own) = (shared_cache(), Artifacts::new(folder.path().into()));
    let (programs, wrapped, pulled) = tokio::try_join!(
        shared.programs(&conda_forge, &mirrors, native(), &progress),
        shared.image(&conda_forge, &mirrors, native(), PROBE_IMAGE, &progress),
        own.image(&upstream, &mirrors, native(), pause, &progress),
    )
    .unwrap();
    let program =
        |name| Command::new(&programs.files.iter().find(|file| file.path.ends_with(name)).unwrap().path);

    // Its files stay in the folder, and its mounts in a namespace of its own.
    let home = folder.path().display();
    let config = format!(
        r#"version = 2
        root = "{home}/root"
        state = "{home}/state"
        grpc.address = "{home}/socket"
        disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]"#
    );
    fs::write(folder.path().join("config.toml"), config).unwrap();
    let mut containerd = Command::new("unshare")
        .arg("--mount")
        .arg(program("containerd").as_std().get_program())
        .arg(format!("--config={home}/config.toml"))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let started = Instant::now();
    while !folder.path().join("socket").exists() {
        assert!(
            containerd.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 30,
            "containerd did not start"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let ctr = async |words: &[&str], input: Stdio| {
        let mut ctr = program("ctr");
        ctr.args(["--address", &format!("{home}/socket"), "-n", "k8s.io", "images"]).args(words).stdin(input);
        let output = ctr.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for archive in [wrapped, pulled] {
        ctr(&["import", "--snapshotter=native", "-"], File::open(archive).unwrap().into()).await;
    }
    assert_eq!(ctr(&["list", "--quiet"], Stdio::null()).await, format!("{PROBE_IMAGE}\n{pause}\n"));
    containerd.kill().await.unwrap();
}
