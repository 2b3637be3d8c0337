//! The lock on a cluster within one state folder. The kernel drops it when its holder dies.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nodeyard_model::{Code, Finding, Name};
use nodeyard_seams::cache::file_error;

use crate::Operator;
use crate::store::private_folder;

pub struct Lock {
    path: PathBuf,
    _file: File,
}

/// The finding for a cluster that someone else holds.
pub fn held_by(name: &Name, holder: &str) -> Finding {
    let fix = "Wait for that run to end, or stop it. A lock frees itself when its holder dies.";
    Finding::error(Code::ClusterLocked, format!("{name} is being changed by {holder}"), fix)
}

impl Lock {
    pub fn take(home: &Path, name: &Name, operator: &Operator) -> Result<Self, Finding> {
        let folder = home.join("locks");
        private_folder(&folder)?;
        let path = folder.join(name.as_str());
        match try_take(&path, operator) {
            Ok(Some(file)) => Ok(Self { path, _file: file }),
            Ok(None) => Err(match fs::read_to_string(&path).unwrap_or_default().trim() {
                "" => held_by(name, "another process"),
                holder => held_by(name, holder),
            }),
            Err(error) => Err(file_error("lock", &path, &error)),
        }
    }

    /// Drops the lock with its file, for a cluster that is gone.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn try_take(path: &Path, operator: &Operator) -> io::Result<Option<File>> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        outcome => outcome?,
    }
    // A destroy has removed this file since it was opened, so the lock on it excludes no one.
    if file.metadata()?.nlink() == 0 {
        return try_take(path, operator);
    }
    file.set_len(0)?;
    writeln!(file, "{}", operator.description)?;
    Ok(Some(file))
}
