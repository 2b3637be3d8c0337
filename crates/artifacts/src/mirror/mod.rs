//! A stand-in for the `upstream` source's hosts, on loopback, for tests.
//!
//! It serves the `conda-forge` source's programs under upstream's names and default versions, so a
//! real cluster can be made from it. The versions inside are Debian's: its containerd is a 1.7.

mod pack;
mod registry;
mod server;

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Report, Software, Source, Version};
use nodeyard_seams::Progress;

pub use self::registry::{Registry, Variant};
pub use self::server::{FileServer, Reply};
use crate::destination::{CNI, CONTAINERD_PROGRAMS, KUBERNETES_PROGRAMS};
use crate::upstream::registry::UPSTREAM_PROBE;
use crate::upstream::release::{CNI_PLUGINS_VERSION, CONTAINERD_VERSION, RUNC_VERSION};
use crate::{Arch, Artifacts, PROBE_IMAGE, Program, hash, image_tags};

/// The result of setting up a test's servers.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Has the registry's images under a path, as a proxy project in Harbor does.
const REGISTRY_PATH: &str = "k8s";

/// A file server and a real registry, until it is dropped.
pub struct Mirror {
    files: FileServer,
    registry: Registry,
}

/// The `conda-forge` source, as the mirror's supplier.
struct Supply<'a> {
    artifacts: &'a Artifacts,
    software: Software,
    arch: Arch,
    packed: PathBuf,
}

impl Mirror {
    /// Serves Kubernetes `version`, the probe, and `images`, which are references to `registry.k8s.io`.
    ///
    /// etcd and CoreDNS are those of [`image_tags`] under whatever tag is asked for.
    ///
    /// # Panics
    ///
    /// If the software can't be had or a server doesn't start, so that the test fails.
    #[expect(clippy::panic)]
    pub async fn start(artifacts: &Artifacts, version: Version, images: &[&str]) -> Self {
        Self::try_start(artifacts, version, images).await.unwrap_or_else(|error| panic!("no mirror: {error}"))
    }

    /// What to set `software.mirrors` to.
    pub fn mirrors(&self) -> Mirrors {
        Mirrors {
            kubernetes: format!("{}/dl", self.files.url()),
            github: format!("{}/github", self.files.url()),
            registry: format!("{}/{REGISTRY_PATH}", self.registry.url()),
        }
    }

    /// How many requests both servers have had, with those that filled the registry.
    pub fn requests(&self) -> usize {
        self.files.requests() + self.registry.requests()
    }

    async fn try_start(artifacts: &Artifacts, kubernetes: Version, images: &[&str]) -> Result<Self> {
        let arch = Arch::native().ok_or("nodes can't have this computer's architecture")?;
        let mut software =
            Software { source: Source::CondaForge, kubernetes, components: [].into(), image: String::new() };
        let programs = artifacts.programs(&software, &Mirrors::default(), arch, &Progress::silent()).await;
        let programs = programs.map_err(text)?;
        software.components = programs.components;
        let supply = Supply { artifacts, software, arch, packed: artifacts.folder.join("mirror") };

        let mirror = Self { files: FileServer::start()?, registry: Registry::start().await? };
        let pushes = images.iter().chain([&UPSTREAM_PROBE]).map(|image| mirror.push(&supply, image));
        tokio::try_join!(mirror.publish(&supply, &programs.files), try_join_all(pushes))?;
        Ok(mirror)
    }

    /// The paths are spelled out here, apart from the code that requests them, so that each checks the other.
    async fn publish(&self, supply: &Supply<'_>, programs: &[Program]) -> Result<()> {
        let Supply { arch, packed, software: Software { kubernetes, .. }, .. } = supply;
        let named = |name: &str| {
            let found = programs.iter().find(|program| Path::new(&program.destination).ends_with(name));
            found.cloned().ok_or(format!("no program {name}"))
        };
        let text_at = |path: String, text: String| self.files.serve(&path, [Reply::Bytes(text.into())]);

        text_at(format!("/dl/release/stable-{}.txt", kubernetes.minor), format!("v{kubernetes}"));
        for name in KUBERNETES_PROGRAMS {
            let (program, path) =
                (named(name)?, format!("/dl/release/v{kubernetes}/bin/linux/{arch}/{name}"));
            self.files.serve(&path, [Reply::File(program.path)]);
            text_at(format!("{path}.sha256"), program.sha256);
        }

        let runc = named("runc")?;
        let folder = format!("/github/opencontainers/runc/releases/download/v{RUNC_VERSION}");
        self.serve_asset(&folder, &format!("runc.{arch}"), runc.path);
        let other = hash::of_bytes("another file");
        let list =
            format!("{other}  libseccomp-2.6.0.tar.gz\n{}  runc.{arch}\n{other}  runc.s390x", runc.sha256);
        text_at(format!("{folder}/runc.sha256sum"), clear_signed(&list));

        let containerd = CONTAINERD_PROGRAMS.into_iter().map(named).collect::<std::result::Result<_, _>>()?;
        let plugins =
            programs.iter().filter(|program| program.destination.starts_with(CNI)).cloned().collect();
        for (folder, name, suffix, tarball) in [
            (
                format!("/github/containerd/containerd/releases/download/v{CONTAINERD_VERSION}"),
                format!("containerd-static-{CONTAINERD_VERSION}-linux-{arch}.tar.gz"),
                "sha256sum",
                pack::tarball(packed, "bin", containerd).await,
            ),
            (
                format!("/github/containernetworking/plugins/releases/download/v{CNI_PLUGINS_VERSION}"),
                format!("cni-plugins-linux-{arch}-v{CNI_PLUGINS_VERSION}.tgz"),
                "sha256",
                pack::tarball(packed, "", plugins).await,
            ),
        ] {
            for file in tarball.map_err(text)?.programs("", |name| name == pack::PACKED) {
                self.serve_asset(&folder, &name, file.path);
                text_at(format!("{folder}/{name}.{suffix}"), format!("{}  {name}\n", file.sha256));
            }
        }
        Ok(())
    }

    /// GitHub redirects each download to a signed URL.
    fn serve_asset(&self, folder: &str, name: &str, file: PathBuf) {
        let signed = format!("/assets/{name}?signature=none");
        self.files.serve(&signed, [Reply::File(file)]);
        self.files.serve(&format!("{folder}/{name}"), [Reply::Redirect(signed)]);
    }

    async fn push(&self, supply: &Supply<'_>, reference: &str) -> Result<()> {
        let Supply { artifacts, software, arch, packed } = supply;
        let name =
            reference.strip_prefix("registry.k8s.io/").ok_or(format!("{reference} is never mirrored"))?;
        let tags = image_tags(software).ok_or("no versions of etcd and CoreDNS")?;
        let stand_in = match name.split(':').next() {
            _ if reference == UPSTREAM_PROBE => PROBE_IMAGE.to_owned(),
            Some("etcd") => format!("registry.k8s.io/etcd:{}", tags.etcd),
            Some("coredns/coredns") => format!("registry.k8s.io/coredns/coredns:{}", tags.coredns),
            _ => reference.to_owned(),
        };
        let archive =
            artifacts.image(software, &Mirrors::default(), *arch, &stand_in, &Progress::silent()).await;
        let parts = pack::image(packed, archive.map_err(text)?).await.map_err(text)?;
        let config = tokio::fs::read(parts.path(pack::CONFIG)).await?;
        let layer = tokio::fs::read(parts.path(pack::PACKED)).await?;

        // The wrong platform comes first, to catch a client that takes the first.
        let foreign = if *arch == Arch::Amd64 { Arch::Arm64 } else { Arch::Amd64 };
        let variants =
            vec![Variant::tiny(foreign, "the wrong platform")?, Variant { arch: *arch, config, layer }];
        self.registry.push(&format!("{REGISTRY_PATH}/{name}"), variants).await
    }
}

/// `list` in the wrapping that `gpg --clearsign` gives it. The signature is no real one.
fn clear_signed(list: &str) -> String {
    format!(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{list}\n\
         -----BEGIN PGP SIGNATURE-----\n\nbm90IGEgc2lnbmF0dXJl\n=AAAA\n-----END PGP SIGNATURE-----\n"
    )
}

fn text(report: Report) -> String {
    report.to_string()
}
