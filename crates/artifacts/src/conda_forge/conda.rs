//! Fetches Kubernetes and CoreDNS with `micromamba`, which checks each package against the channel's index.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nodeyard_model::Version;
use nodeyard_seams::tool::{Tool, run};
use nodeyard_seams::{Progress, Result};
use tokio::process::Command;

use super::client_failed;
use super::wrap::KUBERNETES_IMAGES;
use crate::destination::KUBERNETES_PROGRAMS;
use crate::entry::Versions;
use crate::work::{OnFile, blocking};

pub const MICROMAMBA: Tool = Tool {
    name: "micromamba",
    purpose: "fetch Kubernetes from conda-forge",
    fix: "Install micromamba, or set software.source to upstream. \
          If only sudo doesn't find it, run: sudo env \"PATH=$PATH\" nodeyard …",
};

const COREDNS_VERSION: &str = "1.8.4";
const DEADLINE: Duration = Duration::from_secs(30 * 60);

/// Puts the programs into `folder`.
pub async fn fetch(folder: PathBuf, kubernetes: Version, progress: &Progress) -> Result<Versions> {
    let mut command = Command::new(MICROMAMBA.find()?);
    progress.say(format!("fetching Kubernetes {kubernetes} from conda-forge"));
    // Both are scratch. The programs need no library of the environment, so they can leave it.
    let (root, environment) = (folder.join("micromamba"), folder.join("environment"));
    command
        .args(["create", "--yes", "--quiet", "--no-deps", "-c", "conda-forge", "--override-channels"])
        .arg("--prefix")
        .arg(&environment)
        .args(["server", "node", "client"].map(|part| format!("kubernetes-{part}=={kubernetes}")))
        .arg(format!("coredns=={COREDNS_VERSION}"))
        .env("MAMBA_ROOT_PREFIX", &root)
        .env("CONDA_PKGS_DIRS", root.join("pkgs"))
        .env("XDG_CACHE_HOME", root.join("cache"));
    let what = format!("Kubernetes {kubernetes}");
    run(&mut command, DEADLINE).await.map_err(|lines| client_failed(MICROMAMBA.name, &what, lines))?;

    blocking(move || {
        for name in KUBERNETES_PROGRAMS.into_iter().chain(KUBERNETES_IMAGES).chain(["coredns"]) {
            let installed = environment.join("bin").join(name);
            // A user's settings can make it a symbolic link into the package cache.
            let moved = fs::canonicalize(&installed).and_then(|file| fs::rename(file, folder.join(name)));
            moved.on_file("move", &installed)?;
        }
        Ok([("coredns".into(), COREDNS_VERSION.into())].into())
    })
    .await
}
