//! What the tests share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use nodeyard_artifacts::{Arch, Artifacts};
use nodeyard_model::{ClusterSpec, Code, Finding, Report, Software, Source};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const KUBERNETES: &str = "1.34.3";
/// What a proxy sends in place of a file.
pub const PAGE: &str = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>";

/// The cache that outlives a test run, since filling it takes a minute.
pub fn shared_cache() -> Artifacts {
    let folder = std::env::var_os("NODEYARD_CACHE").unwrap_or("/var/tmp/nodeyard-test-cache".into());
    Artifacts::new(folder.into())
}

pub fn native() -> Arch {
    Arch::native().unwrap()
}

pub fn software(source: Source) -> Software {
    let kubernetes = KUBERNETES.parse().unwrap();
    Software { source, kubernetes, components: BTreeMap::new(), image: String::new() }
}

pub fn spec(version: &str, software: Value) -> ClusterSpec {
    let pools = json!([{ "name": "cp", "role": "control-plane", "provider": "local" }]);
    serde_json::from_value(json!({
        "apiVersion": "nodeyard/v1", "name": "demo", "kubernetes": { "version": version },
        "software": software, "pools": pools,
    }))
    .unwrap()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The report's only finding, which has that code and mentions `text`.
#[track_caller]
pub fn only(report: Report, code: Code, text: &str) -> Finding {
    let [finding] = &report.findings[..] else { panic!("expected one finding:\n{report}") };
    assert!(finding.code == code && finding.to_string().contains(text), "expected {code}, {text}:\n{report}");
    finding.clone()
}

/// An image archive, unpacked as a runtime would.
pub struct Unpacked {
    folder: TempDir,
    pub name: String,
    pub config: Value,
}

impl Unpacked {
    pub fn new(archive: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        tar::Archive::new(File::open(archive).unwrap()).unpack(folder.path()).unwrap();
        let blob = |descriptor: &Value| {
            let digest = descriptor["digest"].as_str().unwrap();
            let bytes = fs::read(folder.path().join("blobs").join(digest.replace(':', "/"))).unwrap();
            assert_eq!(format!("sha256:{}", sha256(&bytes)), digest);
            assert_eq!(descriptor["size"], bytes.len());
            bytes
        };
        let parse = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).unwrap();
        let named = &parse(fs::read(folder.path().join("index.json")).unwrap())["manifests"][0];
        let manifest = parse(blob(named));
        for layer in manifest["layers"].as_array().unwrap() {
            let bytes = blob(layer);
            let reader: Box<dyn Read> = match layer["mediaType"].as_str().unwrap().ends_with("gzip") {
                true => Box::new(flate2::read::GzDecoder::new(&bytes[..])),
                false => Box::new(&bytes[..]),
            };
            let mut layer = tar::Archive::new(reader);
            layer.set_preserve_permissions(true);
            layer.unpack(folder.path().join("root")).unwrap();
        }
        let name = named["annotations"]["io.containerd.image.name"].as_str().unwrap().to_owned();
        let config = parse(blob(&manifest["config"]));
        Self { folder, name, config }
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    /// A command that sees only the image's files.
    pub fn command(&self, words: &[&str]) -> std::process::Command {
        let path = self.config["config"]["Env"][0].as_str().unwrap().strip_prefix("PATH=").unwrap();
        let mut command = std::process::Command::new(which::which("unshare").unwrap());
        command
            .arg("--map-root-user")
            .arg("--root")
            .arg(self.root())
            .args(words)
            .env_clear()
            .env("PATH", path);
        command
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{words:?} in {}: {output:?}", self.name);
        String::from_utf8(output.stdout).unwrap()
    }
}
