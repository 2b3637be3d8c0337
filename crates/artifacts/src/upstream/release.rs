//! Where each project publishes its programs and their checksums.

use nodeyard_model::Software;
use nodeyard_model::spec::Mirrors;

use crate::Arch;
use crate::destination::{BIN, CNI, CNI_PLUGINS, CONTAINERD_PROGRAMS, KUBERNETES_PROGRAMS, SBIN};
use crate::entry::Versions;

/// What a new cluster gets. Raise the record's `IMAGE_RECIPE` with any of these, or it gets an older image.
pub const CONTAINERD_VERSION: &str = "2.3.4";
pub const RUNC_VERSION: &str = "1.4.3";
pub const CNI_PLUGINS_VERSION: &str = "1.9.1";

/// One published file.
pub struct Release {
    pub name: &'static str,
    pub version: String,
    pub url: String,
    pub checksum_url: String,
    pub packing: Packing,
    /// The folder of its programs on a node.
    pub destination: &'static str,
}

#[derive(Clone, Copy)]
pub enum Packing {
    /// The file is the program.
    Bare,
    /// A gzipped tar file, with the programs in `folder`.
    Tarball { folder: &'static str, required: &'static [&'static str], keep_others: bool },
}

impl Release {
    pub fn is_kubernetes(&self) -> bool {
        KUBERNETES_PROGRAMS.contains(&self.name)
    }

    /// The name under which checksum lists know it.
    pub fn file_name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }
}

/// All that a node needs. A version that `software` has pinned wins over the default.
pub fn releases(software: &Software, mirrors: &Mirrors, arch: Arch) -> Vec<Release> {
    let kubernetes = |name| {
        let version = software.kubernetes.to_string();
        let url = format!("{}/release/v{version}/bin/linux/{arch}/{name}", mirrors.kubernetes);
        let checksum_url = format!("{url}.sha256");
        Release { name, version, url, checksum_url, packing: Packing::Bare, destination: BIN }
    };
    let on_github = |name: &str, default: &str, repository: &str| {
        let version = software.components.get(name).map_or(default, String::as_str);
        (version.to_owned(), format!("{}/{repository}/releases/download/v{version}", mirrors.github))
    };
    let mut releases = Vec::from(KUBERNETES_PROGRAMS.map(kubernetes));

    // The static build, since the other needs a newer glibc than some nodes have.
    let (version, folder) = on_github("containerd", CONTAINERD_VERSION, "containerd/containerd");
    let url = format!("{folder}/containerd-static-{version}-linux-{arch}.tar.gz");
    let checksum_url = format!("{url}.sha256sum");
    let packing = Packing::Tarball { folder: "bin/", required: &CONTAINERD_PROGRAMS, keep_others: false };
    releases.push(Release { name: "containerd", version, url, checksum_url, packing, destination: BIN });

    let (version, folder) = on_github("runc", RUNC_VERSION, "opencontainers/runc");
    let (url, checksum_url) = (format!("{folder}/runc.{arch}"), format!("{folder}/runc.sha256sum"));
    let packing = Packing::Bare;
    releases.push(Release { name: "runc", version, url, checksum_url, packing, destination: SBIN });

    let (version, folder) = on_github("cni-plugins", CNI_PLUGINS_VERSION, "containernetworking/plugins");
    let url = format!("{folder}/cni-plugins-linux-{arch}-v{version}.tgz");
    let checksum_url = format!("{url}.sha256");
    let packing = Packing::Tarball { folder: "", required: &CNI_PLUGINS, keep_others: true };
    releases.push(Release { name: "cni-plugins", version, url, checksum_url, packing, destination: CNI });
    releases
}

/// The versions to pin.
pub fn components(releases: &[Release]) -> Versions {
    let others = releases.iter().filter(|release| !release.is_kubernetes());
    others.map(|release| (release.name.to_owned(), release.version.clone())).collect()
}

#[cfg(test)]
mod tests {
    use nodeyard_model::Source;

    use super::*;

    #[test]
    fn urls_follow_each_projects_layout_and_pinned_versions_win() {
        let software = Software {
            source: Source::Upstream,
            kubernetes: "1.35.2".parse().unwrap(),
            components: [("containerd".into(), "2.1.2".into())].into(),
            image: String::new(),
        };
        let releases = releases(&software, &Mirrors::default(), Arch::Arm64);
        assert_eq!(
            releases[2..].iter().map(|release| &release.checksum_url).collect::<Vec<_>>(),
            [
                "https://dl.k8s.io/release/v1.35.2/bin/linux/arm64/kubectl.sha256",
                "https://github.com/containerd/containerd/releases/download/v2.1.2/containerd-static-2.1.2-linux-arm64.tar.gz.sha256sum",
                "https://github.com/opencontainers/runc/releases/download/v1.4.3/runc.sha256sum",
                "https://github.com/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-arm64-v1.9.1.tgz.sha256",
            ]
        );
        assert_eq!(components(&releases)["containerd"], "2.1.2");
    }
}
