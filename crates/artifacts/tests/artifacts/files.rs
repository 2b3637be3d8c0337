//! The `upstream` source's programs, from a server of tiny files that fails in every way.

use std::fs;
use std::io::Write;

use nodeyard_artifacts::mirror::{FileServer, Reply};
use nodeyard_artifacts::{Arch, Artifacts, Programs};
use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Code, Software, Source, Version};
use nodeyard_seams::{Progress, Result};
use serde_json::json;
use tar::EntryType;
use tempfile::TempDir;

use crate::support::{PAGE, only, sha256, software, spec};

const KUBEADM: &str = "/release/v1.34.3/bin/linux/arm64/kubeadm";
const KUBELET: &str = "/release/v1.34.3/bin/linux/arm64/kubelet";
const KUBECTL: &str = "/release/v1.34.3/bin/linux/arm64/kubectl";
const CONTAINERD: &str =
    "/containerd/containerd/releases/download/v2.0.0/containerd-static-2.0.0-linux-arm64.tar.gz";
const RUNC: &str = "/opencontainers/runc/releases/download/v1.0.0/runc.arm64";
const CNI: &str = "/containernetworking/plugins/releases/download/v1.1.0/cni-plugins-linux-arm64-v1.1.0.tgz";
const STABLE: &str = "/release/stable-1.34.txt";
const PLUGINS: [&str; 5] = ["./bridge", "./host-local", "./loopback", "./portmap", "./vlan"];

struct Site {
    server: FileServer,
    cache: TempDir,
    software: Software,
}

impl Site {
    fn new() -> Self {
        let pins = [("containerd", "2.0.0"), ("runc", "1.0.0"), ("cni-plugins", "1.1.0")];
        let components = pins.map(|(name, version)| (name.into(), version.into())).into();
        let software = Software { components, ..software(Source::Upstream) };
        let site =
            Self { server: FileServer::start().unwrap(), cache: tempfile::tempdir().unwrap(), software };
        for path in [KUBEADM, KUBELET, KUBECTL, RUNC] {
            site.publish(path, b"program");
        }
        let containerd =
            ["bin/containerd", "bin/containerd-shim-runc-v2", "bin/containerd-stress", "bin/ctr"];
        site.publish(CONTAINERD, &tarball(&containerd));
        site.publish(CNI, &tarball(&PLUGINS));
        site
    }

    fn publish(&self, path: &str, bytes: &[u8]) {
        let checksum = match path {
            RUNC => path.replace(".arm64", ".sha256sum"),
            CONTAINERD => format!("{path}.sha256sum"),
            _ => format!("{path}.sha256"),
        };
        self.server.serve(path, [Reply::Bytes(bytes.into())]);
        self.server.serve(&checksum, [Reply::Bytes(sha256(bytes).into())]);
    }

    fn mirrors(&self) -> Mirrors {
        Mirrors { kubernetes: self.server.url(), github: self.server.url(), registry: self.server.url() }
    }

    async fn programs_from(&self, mirrors: &Mirrors) -> Result<Programs> {
        let artifacts = Artifacts::new(self.cache.path().into());
        artifacts.programs(&self.software, mirrors, Arch::Arm64, &Progress::silent()).await
    }

    async fn programs(&self) -> Result<Programs> {
        self.programs_from(&self.mirrors()).await
    }

    async fn resolve(&self, version: &str) -> Result<Version> {
        let spec = spec(version, json!({ "mirrors": self.mirrors() }));
        Ok(Artifacts::new(self.cache.path().into()).resolve(&spec).await?.1)
    }
}

/// Executable files under exactly these names, however unsafe. `link` is a symbolic link.
fn tarball(names: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(vec![], flate2::Compression::fast()));
    for name in names {
        let mut header = tar::Header::new_gnu();
        (&mut header.as_old_mut().name[..]).write_all(name.as_bytes()).unwrap();
        let contents = if *name == "link" { "" } else { name };
        if *name == "link" {
            header.set_entry_type(EntryType::Symlink);
            header.set_link_name("..").unwrap();
        }
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        tar.append(&header, contents.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn raw(headers: &str, body: &str) -> Reply {
    Reply::Raw(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n{body}").into())
}

#[tokio::test]
async fn the_second_call_makes_no_request_and_a_damaged_file_is_fetched_again() {
    let site = Site::new();
    let programs = site.programs().await.unwrap();
    assert_eq!(programs.components, site.software.components);
    let has = |name| programs.files.iter().any(|file| file.destination == name);
    assert!(
        has("/opt/cni/bin/vlan") && has("/usr/local/sbin/runc") && !has("/usr/local/bin/containerd-stress")
    );
    assert_eq!(site.server.requests(), 12);

    assert_eq!(site.programs().await.unwrap(), programs);
    assert_eq!(site.server.requests(), 12);

    fs::write(&programs.files[0].path, "pro").unwrap();
    fs::remove_file(&programs.files[1].path).unwrap();
    assert_eq!(site.programs().await.unwrap(), programs);
    assert_eq!(site.server.requests(), 16);
    for file in programs.files {
        assert_eq!(sha256(fs::read(file.path).unwrap()), file.sha256);
    }
}

#[tokio::test]
async fn callers_at_the_same_time_share_one_download() {
    let site = Site::new();
    let (first, second) = tokio::try_join!(site.programs(), site.programs()).unwrap();
    assert_eq!((first, site.server.requests()), (second, 12));
}

#[tokio::test]
async fn mirrors_do_not_share_cache_entries() {
    let (site, other) = (Site::new(), Site::new());
    other.publish(KUBEADM, b"another");
    site.programs().await.unwrap();
    assert_eq!(site.programs_from(&other.mirrors()).await.unwrap().files[0].sha256, sha256("another"));
}

#[tokio::test]
async fn each_fault_has_its_own_name_and_only_transient_ones_are_tried_again() {
    let cases = [
        (Reply::Bytes("tampered".into()), Code::ChecksumMismatch, sha256("tampered"), 1),
        (Reply::Bytes(PAGE.into()), Code::DownloadFailed, "an HTML page in place of the file".into(), 1),
        (Reply::Bytes(vec![]), Code::DownloadFailed, "empty".into(), 1),
        (raw("Content-Length: 7\r\n", "pro"), Code::DownloadFailed, "was cut off\n".into(), 3),
        (raw("", "pro"), Code::DownloadFailed, "stated no length".into(), 3),
        (raw("Content-Length: 99999999999\r\n", ""), Code::DownloadFailed, "too many".into(), 1),
        (Reply::Status(404), Code::DownloadFailed, "404 Not Found".into(), 1),
        (Reply::Status(503), Code::DownloadFailed, "503".into(), 3),
        (Reply::Redirect(KUBELET.into()), Code::DownloadFailed, "redirects more than".into(), 11),
    ];
    let checks = cases.map(async |(reply, code, text, attempts): (_, _, String, _)| {
        let site = Site::new();
        site.server.serve(KUBELET, [reply]);
        only(site.programs().await.unwrap_err(), code, &text);
        assert_eq!(site.server.requests(), 11 + attempts, "{text}");

        site.publish(KUBELET, b"program");
        site.programs().await.unwrap();
        assert_eq!(site.server.requests(), 13 + attempts, "only the failed file is fetched again");
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_passing_fault_is_overcome() {
    let site = Site::new();
    let cut = raw("Content-Length: 70\r\n", "longer than the program");
    site.server.serve(KUBEADM, [Reply::Status(502), cut, Reply::Bytes("program".into())]);
    assert_eq!(fs::read(&site.programs().await.unwrap().files[0].path).unwrap(), b"program");
}

#[tokio::test]
async fn independent_faults_come_out_in_one_run_without_the_mirrors_password() {
    let site = Site::new();
    site.server.serve(&format!("{KUBEADM}.sha256"), [Reply::Bytes(PAGE.into())]);
    site.server.serve(&format!("{KUBECTL}.sha256"), [Reply::Bytes("maintenance".into())]);
    site.server.serve(RUNC, [Reply::Bytes("tampered".into())]);
    site.publish(CONTAINERD, &tarball(&["bin/containerd", "bin/containerd-shim-runc-v2"]));
    site.publish(CNI, b"not gzip at all");
    let url = site.server.url().replace("://", "://me:hunter2@");
    let mirrors = Mirrors { kubernetes: url.clone(), github: url, ..site.mirrors() };
    let report = site.programs_from(&mirrors).await.unwrap_err();
    let text = report.to_string();
    assert_eq!(report.findings.len(), 5, "{text}");
    for part in ["in place of a checksum", "Sign in", "no SHA-256", "differs", "bin/ctr", "can't be unpacked"]
    {
        assert!(text.contains(part), "{part} in {text}");
    }
    assert!(!text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn a_tarball_cannot_write_outside_its_entry() {
    let site = Site::new();
    site.publish(
        CNI,
        &tarball(&[&PLUGINS[..], &["../../escaped", "link", "link/escaped", "manifest.json"]].concat()),
    );
    let programs = site.programs().await.unwrap();
    let plugins: Vec<_> = programs.files.iter().filter(|file| file.destination.starts_with("/opt")).collect();
    assert_eq!(plugins.len(), PLUGINS.len());
    assert!(plugins[0].path.ancestors().skip(1).all(|folder| !folder.join("escaped").exists()));
}

#[tokio::test]
async fn a_missing_release_is_one_finding() {
    let mut site = Site::new();
    site.software.kubernetes = "1.34.99".parse().unwrap();
    let finding = only(site.programs().await.unwrap_err(), Code::VersionUnavailable, "1.34.99 for arm64");
    assert_eq!(finding.evidence.len(), 3);
}

#[tokio::test]
async fn a_host_that_hangs_up_is_one_finding_that_names_it_even_after_a_redirect() {
    let (site, storage) = (Site::new(), FileServer::start().unwrap());
    storage.serve("/asset?signature=secret", [Reply::Raw(vec![])]);
    for path in [RUNC, CNI] {
        site.server.serve(path, [Reply::Redirect(format!("{}/asset?signature=secret", storage.url()))]);
    }
    let finding = only(site.programs().await.unwrap_err(), Code::DownloadFailed, &storage.url());
    assert!(!finding.to_string().contains("secret"));
}

#[tokio::test]
async fn a_series_resolves_through_its_stable_file() {
    let site = Site::new();
    assert_eq!(site.resolve("1.34.7").await.unwrap().to_string(), "1.34.7");
    assert_eq!(site.server.requests(), 0);
    only(site.resolve("1.34").await.unwrap_err(), Code::VersionUnavailable, "stable-1.34.txt");

    site.server.serve(STABLE, ["v1.34.9\n", "v1.35.0", PAGE].map(|text| Reply::Bytes(text.into())));
    assert_eq!(site.resolve("1.34").await.unwrap().to_string(), "1.34.9");
    only(site.resolve("1.34").await.unwrap_err(), Code::DownloadFailed, "v1.35.0");
    only(site.resolve("1.34").await.unwrap_err(), Code::DownloadFailed, "HTML page");
    assert_eq!(fs::read_dir(site.cache.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_silent_server_is_given_up_on_and_asked_again() {
    let site = Site::new();
    site.server.serve(STABLE, [Reply::Stall, Reply::Bytes("v1.34.9".into())]);
    assert_eq!(site.resolve("1.34").await.unwrap().to_string(), "1.34.9");
}
