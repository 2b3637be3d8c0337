//! Packs the `conda-forge` source's files as upstream packs its own. The results are cached.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeyard_model::Finding;
use nodeyard_seams::tool::run;
use nodeyard_seams::{Progress, Result};
use serde_json::Value;
use tokio::process::Command;

use crate::Program;
use crate::archive::{Item, Tree};
use crate::entry::{Entry, Versions, key};
use crate::work::{OnFile, blocking};

pub const PACKED: &str = "contents.tar.gz";
pub const CONFIG: &str = "config.json";
const PLAIN: &str = "contents.tar";

/// An entry whose [`PACKED`] has `programs` in `folder`, and a licence beside them.
pub async fn tarball(cache: &Path, folder: &'static str, programs: Vec<Program>) -> Result<Entry> {
    let hashes: Vec<_> = programs.iter().map(|program| &program.sha256).collect();
    let entry = cache.join(key("tarball", &(folder, hashes)));
    Entry::ensure(&entry, &Progress::silent(), |attempt| async move {
        let mut tree = Tree::default();
        tree.add("LICENSE", Item::Bytes { bytes: "Apache License".into(), mode: 0o644 });
        for Program { path, destination, .. } in programs {
            tree.add_program(
                &format!("{folder}/{}", destination.rsplit('/').next().unwrap_or_default()),
                path,
            );
        }
        let plain = attempt.join(PLAIN);
        blocking(move || Ok(tree.write(&plain).on_file("write", &plain)?)).await?;
        compress(&attempt).await
    })
    .await
}

/// An entry with the layer of the image `archive` as [`PACKED`], and its [`CONFIG`].
pub async fn image(cache: &Path, archive: PathBuf) -> Result<Entry> {
    let made = fs::metadata(&archive).and_then(|metadata| metadata.modified()).on_file("read", &archive)?;
    let entry = cache.join(key("image", &(&archive, made)));
    Entry::ensure(&entry, &Progress::silent(), |attempt| async move {
        let folder = attempt.clone();
        blocking(move || Ok(take_apart(&archive, &folder).on_file("unpack", &archive)?)).await?;
        compress(&attempt).await
    })
    .await
}

fn take_apart(archive: &Path, folder: &Path) -> io::Result<()> {
    let layout = folder.join("layout");
    tar::Archive::new(File::open(archive)?).unpack(&layout)?;
    let read = |path: PathBuf| io::Result::Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?);
    let blob = |descriptor: &Value| {
        layout.join("blobs").join(descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
    };
    let manifest = read(blob(&read(layout.join("index.json"))?["manifests"][0]))?;
    fs::rename(blob(&manifest["config"]), folder.join(CONFIG))?;
    fs::rename(blob(&manifest["layers"][0]), folder.join(PLAIN))
}

/// Tests are built without optimisation, which makes `gzip` many times quicker than a library.
async fn compress(folder: &Path) -> Result<Versions> {
    let mut gzip = Command::new("gzip");
    gzip.args(["--fast", "--no-name"]).arg(folder.join(PLAIN));
    let ran = run(&mut gzip, Duration::from_secs(300)).await;
    ran.map_err(|lines| Finding::internal("gzip failed").with_evidence(lines))?;
    Ok(Versions::new())
}
