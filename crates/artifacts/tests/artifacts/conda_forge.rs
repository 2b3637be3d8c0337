//! The `conda-forge` source, with the real `micromamba` and `mmdebstrap`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nodeyard_artifacts::{Arch, Artifacts, PROBE_IMAGE, image_tags, source_for};
use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Code, Software, Source};
use nodeyard_seams::{Progress, Result};
use serde_json::json;

use crate::support::{KUBERNETES, Unpacked, native, only, sha256, shared_cache, software, spec};

async fn image(reference: &str) -> Result<PathBuf> {
    let software = software(Source::CondaForge);
    shared_cache().image(&software, &Mirrors::default(), native(), reference, &Progress::silent()).await
}

#[tokio::test]
async fn programs_are_the_pinned_versions_and_come_from_the_cache_the_second_time() {
    let (artifacts, software, mirrors) = (shared_cache(), software(Source::CondaForge), Mirrors::default());
    let programs = artifacts.programs(&software, &mirrors, native(), &Progress::silent()).await.unwrap();
    let destinations: Vec<_> = programs.files.iter().map(|file| file.destination.as_str()).collect();
    assert_eq!(
        destinations.join(" "),
        "/usr/local/bin/kubeadm /usr/local/bin/kubectl /usr/local/bin/kubelet /usr/local/bin/containerd \
         /usr/local/bin/containerd-shim-runc-v2 /usr/local/bin/ctr /usr/local/sbin/runc /opt/cni/bin/bridge \
         /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap"
    );
    let kubeadm = &programs.files[0];
    assert_eq!(sha256(fs::read(&kubeadm.path).unwrap()), kubeadm.sha256);
    let version = Command::new(&kubeadm.path).args(["version", "-o", "short"]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(version).unwrap().trim(), format!("v{KUBERNETES}"));
    let components: Vec<_> = programs.components.keys().collect();
    assert_eq!(components, ["cni-plugins", "containerd", "coredns", "etcd", "runc"]);

    let idle = Progress::new(|phrase| panic!("{phrase}"));
    assert_eq!(artifacts.programs(&software, &mirrors, native(), &idle).await.unwrap(), programs);

    let tags = image_tags(&Software { components: programs.components, ..software }).unwrap();
    assert_eq!((tags.etcd.as_str(), tags.coredns.as_str()), ("3.5.16-0", "v1.8.4"));
}

#[tokio::test]
async fn each_image_holds_all_that_its_programs_need() {
    let cases: [(&str, &[&str], &str); 7] = [
        ("kube-apiserver:v1.34.3", &["kube-apiserver --version"], KUBERNETES),
        ("kube-controller-manager:v1.34.3", &["kube-controller-manager --version"], KUBERNETES),
        ("kube-scheduler:v1.34.3", &["kube-scheduler --version"], KUBERNETES),
        ("kube-proxy:v1.34.3", &["/usr/local/bin/kube-proxy --version", "nft --version"], " v1."),
        ("etcd:3.5.16-0", &["etcd --version", "etcdctl version", "etcdutl version"], "3.5.16"),
        ("coredns/coredns:v1.8.4", &["/coredns -version"], "1.8.4"),
        ("pause:3.10.1", &["/pause -v"], "pause"),
    ];
    for (name, commands, expected) in cases {
        let reference = format!("registry.k8s.io/{name}");
        let unpacked = Unpacked::new(&image(&reference).await.unwrap());
        assert_eq!(unpacked.name, reference);
        for command in commands {
            let output = unpacked.run(&command.split(' ').collect::<Vec<_>>());
            assert!(output.contains(expected), "{command}: {output}");
        }
    }
}

#[tokio::test]
async fn the_probe_has_its_commands_and_a_writable_tmp() {
    let probe = Unpacked::new(&image(PROBE_IMAGE).await.unwrap());
    probe.run(&["sh", "-c", "cd /bin && ls -L httpd wget nslookup timeout sleep"]);
    assert_eq!(fs::metadata(probe.root().join("tmp")).unwrap().permissions().mode() & 0o7777, 0o1777);
}

#[tokio::test]
async fn pause_sleeps_until_it_is_told_to_stop() {
    let pause = Unpacked::new(&image("registry.k8s.io/pause:3.10.1").await.unwrap());
    fs::create_dir(pause.root().join("dev")).unwrap();
    fs::write(pause.root().join("dev/null"), "").unwrap();
    let mut child = pause.command(&["/pause"]).spawn().unwrap();
    let (children, started) = (format!("/proc/{0}/task/{0}/children", child.id()), Instant::now());
    while fs::read_to_string(&children).unwrap().is_empty() {
        assert!(started.elapsed() < Duration::from_secs(20), "pause never began to sleep");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(child.try_wait().unwrap().is_none());
    Command::new("kill").arg(child.id().to_string()).status().unwrap();
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn a_damaged_image_is_made_again_byte_for_byte_in_any_repository() {
    let reference = "localhost:5000/own/pause:damaged";
    let path = image(reference).await.unwrap();
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..100]).unwrap();
    assert!(fs::read(image(reference).await.unwrap()).unwrap() == whole);
    assert_eq!(Unpacked::new(&path).name, reference);
}

#[tokio::test]
async fn a_tag_never_lies_about_the_version_inside() {
    for (name, text) in [
        ("etcd:3.6.5-0", "3.5.16"),
        ("coredns/coredns:v1.12.1", "1.8.4"),
        ("kube-proxy:v1.34.30", "its version is 1.34.3"),
        ("nginx:1", "no image"),
    ] {
        only(image(&format!("registry.k8s.io/{name}")).await.unwrap_err(), Code::ImageMissing, text);
    }
}

#[tokio::test]
async fn only_the_native_architecture_is_served() {
    let foreign = if native() == Arch::Amd64 { Arch::Arm64 } else { Arch::Amd64 };
    let (software, mirrors) = (software(Source::CondaForge), Mirrors::default());
    let result = shared_cache().programs(&software, &mirrors, foreign, &Progress::silent()).await;
    only(result.unwrap_err(), Code::VersionUnavailable, &foreign.to_string());
}

#[tokio::test]
async fn resolving_picks_the_source_and_writes_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let artifacts = Artifacts::new(cache.path().into());
    let resolved = artifacts.resolve(&spec("1.34", json!({}))).await.unwrap();
    assert_eq!(resolved, (Source::CondaForge, KUBERNETES.parse().unwrap()));
    let too_new = spec("1.35", json!({ "source": "conda-forge" }));
    only(artifacts.resolve(&too_new).await.unwrap_err(), Code::VersionUnavailable, "1.33.4");
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);

    assert_eq!(source_for(&spec("1.35", json!({}))), Source::Upstream);
    let mirrored = spec("1.34", json!({ "mirrors": { "github": "http://127.0.0.1:1" } }));
    assert_eq!(source_for(&mirrored), Source::Upstream);
}
