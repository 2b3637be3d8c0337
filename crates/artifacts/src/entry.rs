//! One folder of the cache, with a manifest that shows whether it is still whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nodeyard_model::{Code, Finding, Fingerprint};
use nodeyard_seams::cache::build_once;
use nodeyard_seams::{Progress, Result};
use serde::{Deserialize, Serialize};

use crate::work::{OnFile, blocking};
use crate::{Program, hash};

const MANIFEST: &str = "manifest.json";
/// Rises when the manifest or what goes into an entry changes, so that older entries are made again.
const FORMAT: u32 = 1;

/// Exact versions, by the name of the component.
pub type Versions = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    versions: Versions,
    files: BTreeMap<String, Stored>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    size: u64,
    sha256: String,
}

/// A flat folder whose files were all found at their recorded sizes.
#[derive(Clone)]
pub struct Entry {
    folder: PathBuf,
    manifest: Manifest,
}

/// A folder name that a person can recognise by `label`, and that differs whenever `inputs` do.
pub fn key(label: &str, inputs: &impl Serialize) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    format!("{}-{}", label.chars().take(60).map(plain).collect::<String>(), Fingerprint::of(inputs))
}

impl Entry {
    /// The entry at `folder`, if it is there and whole.
    pub async fn find(folder: &Path) -> Option<Self> {
        let folder = folder.to_owned();
        blocking(move || Ok(Self::read(&folder))).await.ok()?
    }

    /// The entry at `folder`. If it is absent or damaged, `fill` first puts its files into an empty folder.
    ///
    /// Subfolders are `fill`'s scratch space, and are removed.
    pub async fn ensure<F: Future<Output = Result<Versions>>>(
        folder: &Path,
        progress: &Progress,
        fill: impl FnOnce(PathBuf) -> F,
    ) -> Result<Self> {
        if let Some(entry) = Self::find(folder).await {
            return Ok(entry);
        }
        let suspect = folder.to_owned();
        blocking(move || Ok(discard_if_damaged(&suspect).on_file("remove", &suspect)?)).await?;
        build_once(folder, progress, |attempt| async move {
            let versions = fill(attempt.clone()).await?;
            blocking(move || Ok(seal(&attempt, versions).on_file("write", &attempt)?)).await
        })
        .await?;
        Self::find(folder).await.ok_or_else(|| {
            let summary = format!("{} was changed as soon as it was made", folder.display());
            Finding::error(Code::StateUnusable, summary, "Stop what else writes there, then try again.")
                .into()
        })
    }

    fn read(folder: &Path) -> Option<Self> {
        let manifest: Manifest = serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()?;
        let has_size = |name, size| fs::metadata(folder.join(name)).is_ok_and(|found| found.len() == size);
        let whole =
            manifest.format == FORMAT && manifest.files.iter().all(|(name, file)| has_size(name, file.size));
        whole.then(|| Self { folder: folder.to_owned(), manifest })
    }

    pub fn versions(&self) -> &Versions {
        &self.manifest.versions
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The files whose names are `wanted`, as programs for the folder `destination` of a node.
    pub fn programs(&self, destination: &str, wanted: impl Fn(&str) -> bool) -> Vec<Program> {
        let files = self.manifest.files.iter().filter(|(name, _)| wanted(name));
        files
            .map(|(name, file)| Program {
                path: self.path(name),
                destination: format!("{destination}/{name}"),
                sha256: file.sha256.clone(),
            })
            .collect()
    }
}

fn discard_if_damaged(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    // Without the lock, the slower of two processes would remove what the quicker has just mended.
    let parent = File::open(folder.parent().unwrap_or(folder))?;
    parent.lock()?;
    if folder.exists() && Entry::read(folder).is_none() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn seal(folder: &Path, versions: Versions) -> io::Result<()> {
    let mut files = BTreeMap::new();
    for item in fs::read_dir(folder)? {
        let (path, metadata) = item.and_then(|item| Ok((item.path(), item.metadata()?)))?;
        if metadata.is_dir() {
            fs::remove_dir_all(path)?;
        } else if let Some(name) = path.file_name().and_then(|name| name.to_str()) {
            files.insert(name.to_owned(), Stored { size: metadata.len(), sha256: hash::of_file(&path)? });
        }
    }
    fs::write(
        folder.join(MANIFEST),
        serde_json::to_vec_pretty(&Manifest { format: FORMAT, versions, files })?,
    )
}
