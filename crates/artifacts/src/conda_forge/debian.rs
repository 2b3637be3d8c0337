//! Fetches the runtime, etcd and their libraries with `mmdebstrap`, whose apt checks Debian's signatures.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeyard_model::Finding;
use nodeyard_seams::tool::{DEBIAN_SUITE, MMDEBSTRAP, run};
use nodeyard_seams::{Progress, Result};
use tokio::process::Command;

use super::client_failed;
use super::wrap::ETCD_PROGRAMS;
use crate::Arch;
use crate::destination::{CNI_PLUGINS, CONTAINERD_PROGRAMS};
use crate::entry::Versions;
use crate::work::{OnFile, blocking};

/// Packages whose versions are pinned, each with its name as a component.
const COMPONENTS: [(&str, &str); 4] = [
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("containernetworking-plugins", "cni-plugins"),
    ("etcd-server", "etcd"),
];
const OTHER_PACKAGES: [&str; 3] = ["etcd-client", "nftables", "busybox-static"];
const PROGRAMS: [(&str, &[&str]); 5] = [
    ("usr/bin", &CONTAINERD_PROGRAMS),
    ("usr/bin", &ETCD_PROGRAMS),
    ("usr/bin", &["busybox"]),
    ("usr/sbin", &["runc", "nft"]),
    ("usr/lib/cni", &CNI_PLUGINS),
];
const DEADLINE: Duration = Duration::from_secs(30 * 60);

/// Puts the programs into `folder`, and beside them the shared libraries under their sonames.
pub async fn fetch(folder: PathBuf, arch: Arch, progress: &Progress) -> Result<Versions> {
    let mut command = Command::new(MMDEBSTRAP.find()?);
    progress.say("fetching containerd and etcd from Debian");
    let root = folder.join("root");
    let packages: Vec<_> = COMPONENTS.iter().map(|(package, _)| *package).chain(OTHER_PACKAGES).collect();
    command
        // This mode mounts nothing and needs no root. Its warning for root is about package scripts,
        // and `extract` runs none.
        .args(["--mode=chrootless", "--variant=extract", "--format=directory", "--skip=check/chrootless"])
        .arg(r#"--extract-hook=ls "$1/var/cache/apt/archives" > "$1/packages""#)
        .arg(format!("--include={}", packages.join(",")))
        .arg(DEBIAN_SUITE)
        .arg(&root);
    let what = "containerd and etcd";
    run(&mut command, DEADLINE).await.map_err(|lines| client_failed(MMDEBSTRAP.name, what, lines))?;

    blocking(move || {
        for (parent, names) in PROGRAMS {
            for name in names {
                let extracted = root.join(parent).join(name);
                fs::rename(&extracted, folder.join(name)).on_file("move", &extracted)?;
            }
        }
        keep_libraries(&root, arch, &folder)?;
        let listing = root.join("packages");
        Ok(versions(&fs::read_to_string(&listing).on_file("read", &listing)?)?)
    })
    .await
}

fn keep_libraries(root: &Path, arch: Arch, folder: &Path) -> Result<(), Finding> {
    let libraries = root.join(match arch {
        Arch::Amd64 => "usr/lib/x86_64-linux-gnu",
        Arch::Arm64 => "usr/lib/aarch64-linux-gnu",
    });
    for item in fs::read_dir(&libraries).on_file("read", &libraries)? {
        let item = item.on_file("read", &libraries)?;
        let name = item.file_name().to_string_lossy().into_owned();
        if name.split_once(".so.").is_some_and(|(_, major)| major.parse::<u32>().is_ok()) {
            fs::copy(item.path(), folder.join(name)).on_file("copy", &item.path())?;
        }
    }
    Ok(())
}

/// Reads the components' versions from a list of files named `<package>_<version>_<arch>.deb`.
fn versions(listing: &str) -> Result<Versions, Finding> {
    let version_of = |package: &str| {
        let file = listing.lines().find_map(|line| line.strip_prefix(package)?.strip_prefix('_'))?;
        Some(file.split_once('_')?.0.replace("%3a", ":"))
    };
    COMPONENTS
        .into_iter()
        .map(|(package, component)| match version_of(package) {
            Some(version) => Ok((component.to_owned(), version)),
            None => Err(Finding::internal(format!("mmdebstrap left no package file of {package}"))),
        })
        .collect()
}

/// The project's own version within a Debian one: 1.7.24 in `1:1.7.24~ds1-6`.
pub fn release_of(version: &str) -> &str {
    let version = version.split_once(':').map_or(version, |(_epoch, rest)| rest);
    version.split(['-', '+', '~']).next().unwrap_or(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_come_from_the_names_of_package_files() {
        let listing = "containerd_1.7.24~ds1-6_amd64.deb\ncontainernetworking-plugins_1.1.1+ds1-3_amd64.deb\n\
                       etcd-server_3.5.16-4_amd64.deb\npartial\nrunc-doc_9_all.deb\nrunc_1%3a1.1.15-2_amd64.deb\n";
        let found = versions(listing).unwrap();
        assert_eq!(found["runc"], "1:1.1.15-2");
        let releases: Vec<_> = found.values().map(|version| release_of(version)).collect();
        assert_eq!(releases, ["1.1.1", "1.7.24", "3.5.16", "1.1.15"]);
        assert!(versions("").is_err());
    }
}
