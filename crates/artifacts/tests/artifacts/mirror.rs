//! The `upstream` source against a whole mirror, with real programs and a real registry.

use std::process::Command;

use nodeyard_artifacts::mirror::Mirror;
use nodeyard_artifacts::{Artifacts, PROBE_IMAGE, image_tags};
use nodeyard_model::Source;
use nodeyard_model::spec::Mirrors;
use nodeyard_seams::Progress;
use serde_json::json;

use crate::support::{KUBERNETES, Unpacked, native, shared_cache, software, spec};

const PROXY: &str = "registry.k8s.io/kube-proxy:v1.34.3";

#[tokio::test]
async fn a_mirror_supplies_all_that_a_node_needs_once() {
    // Spawning proves that the futures are Send.
    tokio::spawn(async {
        let version = KUBERNETES.parse().unwrap();
        let mirror = Mirror::start(&shared_cache(), version, &[PROXY]).await;
        let (mirrors, before, cache) = (mirror.mirrors(), mirror.requests(), tempfile::tempdir().unwrap());
        let (artifacts, progress) = (Artifacts::new(cache.path().into()), Progress::silent());
        let resolved = artifacts.resolve(&spec("1.34", json!({ "mirrors": mirrors }))).await.unwrap();
        assert_eq!(resolved, (Source::Upstream, version));

        let (upstream, conda_forge) = (software(Source::Upstream), software(Source::CondaForge));
        let fetch = async || {
            let image = |reference| artifacts.image(&upstream, &mirrors, native(), reference, &progress);
            let programs = artifacts.programs(&upstream, &mirrors, native(), &progress);
            tokio::try_join!(programs, image(PROXY), image(PROBE_IMAGE)).unwrap()
        };
        let fetched = fetch().await;
        let (programs, proxy, probe) = &fetched;
        assert!(mirror.requests() > before);

        let originals = shared_cache().programs(&conda_forge, &Mirrors::default(), native(), &progress).await;
        let [received, originals] = [programs.files.clone(), originals.unwrap().files].map(|files| {
            let pairs = files.into_iter().map(|file| (file.destination, file.sha256));
            pairs.collect::<std::collections::BTreeMap<_, _>>()
        });
        assert_eq!(received, originals);
        assert_eq!(programs.components.keys().collect::<Vec<_>>(), ["cni-plugins", "containerd", "runc"]);
        assert!(Command::new(&programs.files[0].path).arg("version").output().unwrap().status.success());
        assert_eq!(image_tags(&upstream), None);

        let (proxy, probe) = (Unpacked::new(proxy), Unpacked::new(probe));
        assert_eq!([&proxy.name, &probe.name], [PROXY, PROBE_IMAGE]);
        assert!(proxy.run(&["kube-proxy", "--version"]).contains(KUBERNETES));
        assert_eq!(probe.run(&["sh", "-c", "echo ready"]), "ready\n");

        drop(mirror);
        assert_eq!(fetch().await, fetched);
    })
    .await
    .unwrap();
}
