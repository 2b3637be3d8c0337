//! The `upstream` source's images, from a real registry that holds tiny ones.

use std::fs;
use std::path::PathBuf;

use nodeyard_artifacts::mirror::{FileServer, Registry, Reply, Variant};
use nodeyard_artifacts::{Arch, Artifacts};
use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Code, Source};
use nodeyard_seams::{Progress, Result};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{PAGE, Unpacked, only, sha256, software};

const PAUSE: &str = "registry.k8s.io/pause:3.10";

async fn pull(cache: &TempDir, url: &str, arch: Arch, reference: &str) -> Result<PathBuf> {
    let mirrors = Mirrors { kubernetes: url.into(), github: url.into(), registry: url.into() };
    let artifacts = Artifacts::new(cache.path().into());
    artifacts.image(&software(Source::Upstream), &mirrors, arch, reference, &Progress::silent()).await
}

fn variant(arch: Arch) -> Variant {
    Variant::tiny(arch, &arch.to_string()).unwrap()
}

async fn registry_with(arches: &[Arch]) -> Registry {
    let registry = Registry::start().await.unwrap();
    registry.push("pause:3.10", arches.iter().copied().map(variant).collect()).await.unwrap();
    registry
}

/// The digest of the manifest in an archive.
fn manifest_digest(archive: PathBuf) -> String {
    let folder = tempdir().unwrap();
    tar::Archive::new(fs::File::open(archive).unwrap()).unpack(&folder).unwrap();
    let index: Value = serde_json::from_slice(&fs::read(folder.path().join("index.json")).unwrap()).unwrap();
    index["manifests"][0]["digest"].as_str().unwrap().into()
}

#[tokio::test]
async fn each_platform_and_each_mirror_has_its_own_archive() {
    let (registry, cache) = (registry_with(&[Arch::Amd64, Arch::Arm64]).await, tempdir().unwrap());
    for arch in [Arch::Amd64, Arch::Arm64] {
        let image = Unpacked::new(&pull(&cache, &registry.url(), arch, PAUSE).await.unwrap());
        assert_eq!(image.name, PAUSE);
        assert_eq!(fs::read_to_string(image.root().join("marker")).unwrap(), arch.to_string());
    }
    assert!(registry.requests() > 0);
    let elsewhere = pull(&cache, &format!("{}/other", registry.url()), Arch::Amd64, PAUSE).await;
    only(
        elsewhere.unwrap_err(),
        Code::DownloadFailed,
        "/v2/other/pause/manifests/3.10 answered: manifest unknown",
    );
}

#[tokio::test]
async fn a_missing_platform_is_named_with_or_without_an_index() {
    let (registry, cache) = (registry_with(&[Arch::Amd64]).await, tempdir().unwrap());
    let url = registry.url();
    only(
        pull(&cache, &url, Arch::Arm64, PAUSE).await.unwrap_err(),
        Code::ImageMissing,
        "it has: linux/amd64",
    );

    let digest = manifest_digest(pull(&cache, &url, Arch::Amd64, PAUSE).await.unwrap());
    let pinned = format!("{PAUSE}@{digest}");
    assert_eq!(Unpacked::new(&pull(&cache, &url, Arch::Amd64, &pinned).await.unwrap()).name, pinned);
    only(pull(&cache, &url, Arch::Arm64, &pinned).await.unwrap_err(), Code::ImageMissing, "it has: amd64");
}

#[tokio::test]
async fn a_tampered_blob_or_manifest_is_refused() {
    let (registry, cache) = (registry_with(&[Arch::Amd64]).await, tempdir().unwrap());
    let url = registry.url();
    let manifest = manifest_digest(pull(&tempdir().unwrap(), &url, Arch::Amd64, PAUSE).await.unwrap());

    let mut layer = variant(Arch::Amd64).layer;
    let stored = registry.blob_file(&sha256(&layer));
    layer[20] ^= 1;
    fs::write(stored, &layer).unwrap();
    only(pull(&cache, &url, Arch::Amd64, PAUSE).await.unwrap_err(), Code::ChecksumMismatch, &sha256(&layer));

    let stored = registry.blob_file(manifest.trim_start_matches("sha256:"));
    fs::write(&stored, fs::read_to_string(&stored).unwrap() + " ").unwrap();
    only(pull(&cache, &url, Arch::Amd64, PAUSE).await.unwrap_err(), Code::ChecksumMismatch, &manifest);
}

#[tokio::test]
async fn a_web_page_or_a_cut_connection_is_no_checksum_mismatch() {
    let (server, cache) = (FileServer::start().unwrap(), tempdir().unwrap());
    let fault = async || pull(&cache, &server.url(), Arch::Amd64, PAUSE).await.unwrap_err();
    server.serve("/v2/pause/manifests/3.10", [Reply::Bytes(PAGE.into())]);
    only(fault().await, Code::DownloadFailed, "HTML page in place of a manifest");

    let serve_manifest = |digest: &str| {
        let config = json!({ "mediaType": "application/json", "digest": digest, "size": 2 });
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [] });
        server.serve("/v2/pause/manifests/3.10", [Reply::Bytes(manifest.to_string().into())]);
    };
    serve_manifest("sha256:../../escaped");
    only(fault().await, Code::DownloadFailed, "has no SHA-256");

    let digest = format!("sha256:{}", sha256("{}"));
    serve_manifest(&digest);
    let cut = Reply::Raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{".into());
    server.serve(&format!("/v2/pause/blobs/{digest}"), [Reply::Bytes(PAGE.into()), cut]);
    only(fault().await, Code::DownloadFailed, "HTML page");
    only(fault().await, Code::DownloadFailed, "was cut off");
}

#[tokio::test]
async fn a_front_that_hands_out_tokens_and_redirects_is_followed() {
    let (registry, front) = (registry_with(&[Arch::Amd64]).await, FileServer::start().unwrap());
    let manifest =
        manifest_digest(pull(&tempdir().unwrap(), &registry.url(), Arch::Amd64, PAUSE).await.unwrap());
    let Variant { config, layer, .. } = variant(Arch::Amd64);
    let blobs = [config, layer].map(|blob| format!("blobs/sha256:{}", sha256(blob)));
    for path in blobs.into_iter().chain(["manifests/3.10".into(), format!("manifests/{manifest}")]) {
        front.serve(
            &format!("/v2/pause/{path}"),
            [Reply::Redirect(format!("{}/v2/pause/{path}", registry.url()))],
        );
    }
    let challenge = format!("WWW-Authenticate: Bearer realm=\"{}/token\"\r\nContent-Length: 0", front.url());
    front.serve(
        "/v2/",
        [Reply::Raw(format!("HTTP/1.1 401 No\r\nConnection: close\r\n{challenge}\r\n\r\n").into())],
    );

    let cache = tempdir().unwrap();
    only(
        pull(&cache, &front.url(), Arch::Amd64, PAUSE).await.unwrap_err(),
        Code::DownloadFailed,
        "needs a login",
    );
    front.serve("/token?scope=repository%3Apause%3Apull", [Reply::Bytes(r#"{"token":"anonymous"}"#.into())]);
    assert_eq!(manifest_digest(pull(&cache, &front.url(), Arch::Amd64, PAUSE).await.unwrap()), manifest);
}
