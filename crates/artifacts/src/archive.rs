//! Writes tar files that depend on nothing but their contents, and image archives in the OCI layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::hash;

/// The archive's name in its cache entry.
pub const IMAGE_FILE: &str = "image.tar";
pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// What stands at one path of a [`Tree`].
pub enum Item {
    Folder { mode: u32 },
    Copy { of: PathBuf, mode: u32 },
    Bytes { bytes: Vec<u8>, mode: u32 },
    Link { to: String },
}

/// The contents of a tar file. All of it belongs to root and dates from 1970.
#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Item>);

impl Tree {
    /// Adds an item, and the folders above it.
    pub fn add(&mut self, path: &str, item: Item) {
        let path = Path::new(path.trim_start_matches('/'));
        for parent in path.ancestors().skip(1).filter(|parent| *parent != Path::new("")) {
            self.0.entry(parent.to_owned()).or_insert(Item::Folder { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), item);
    }

    pub fn add_program(&mut self, path: &str, of: PathBuf) {
        self.add(path, Item::Copy { of, mode: 0o755 });
    }

    pub fn write(&self, target: &Path) -> io::Result<()> {
        let mut tar = tar::Builder::new(BufWriter::with_capacity(hash::BUFFER_SIZE, File::create(target)?));
        for (path, item) in &self.0 {
            match item {
                Item::Folder { mode } => {
                    tar.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())?;
                }
                Item::Copy { of, mode } => {
                    let file = File::open(of)?;
                    let size = file.metadata()?.len();
                    tar.append_data(&mut header(EntryType::Regular, *mode, size), path, file.take(size))?;
                }
                Item::Bytes { bytes, mode } => {
                    let size = bytes.len() as u64;
                    tar.append_data(&mut header(EntryType::Regular, *mode, size), path, &bytes[..])?;
                }
                Item::Link { to } => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, to)?,
            }
        }
        tar.into_inner()?.into_inner()?;
        Ok(())
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// How one part of an image points to another.
pub fn descriptor(media_type: &str, sha256: &str, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": format!("sha256:{sha256}"), "size": size })
}

/// The blobs of one image.
#[derive(Default)]
pub struct Layout(Tree);

impl Layout {
    pub fn add_file(&mut self, sha256: &str, of: PathBuf) {
        self.0.add(&format!("blobs/sha256/{sha256}"), Item::Copy { of, mode: 0o644 });
    }

    /// Adds a blob, and returns its descriptor.
    pub fn add_bytes(&mut self, media_type: &str, bytes: Vec<u8>) -> Value {
        let (sha256, size) = (hash::of_bytes(&bytes), bytes.len() as u64);
        self.0.add(&format!("blobs/sha256/{sha256}"), Item::Bytes { bytes, mode: 0o644 });
        descriptor(media_type, &sha256, size)
    }

    /// Writes the archive, with the image that the descriptor `manifest` points to named `reference`.
    pub fn write(mut self, mut manifest: Value, reference: &str, target: &Path) -> io::Result<()> {
        // containerd takes this annotation as it is. The standard one may get a prefix.
        manifest["annotations"] = json!({ "io.containerd.image.name": reference });
        let index = json!({ "schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": [manifest] });
        for (name, json) in [("index.json", index), ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" }))]
        {
            self.0.add(name, Item::Bytes { bytes: canonical(json), mode: 0o644 });
        }
        self.0.write(target)
    }
}

/// JSON with sorted keys, so that digests don't depend on the features that serde_json is built with.
pub fn canonical(mut json: Value) -> Vec<u8> {
    json.sort_all_objects();
    json.to_string().into_bytes()
}
