//! Folders that are built once and then shared by every process.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeyard_model::{Code, Finding};
use tokio::time::{Instant, sleep};

use crate::{Progress, Result};

/// The extension of the folder in which another is built.
const WORKSHOP: &str = "build";

/// Longer than the slowest download that anyone would sit through.
const LOCK_DEADLINE: Duration = Duration::from_secs(60 * 60);

/// Makes sure that the folder `path` exists, by having `build` fill an empty one that then takes its name.
///
/// So a folder that exists is whole. One process builds while the others wait, and what a killed
/// builder left is removed by the next.
pub async fn build_once<F: Future<Output = Result<()>>>(
    path: &Path,
    progress: &Progress,
    build: impl FnOnce(PathBuf) -> F,
) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    // The lock is inside the workshop, which therefore stays.
    let workshop = path.with_added_extension(WORKSHOP);
    fs::create_dir_all(&workshop).map_err(|error| file_error("create", &workshop, &error))?;
    let _lock = lock(&workshop, progress).await?;
    if path.exists() {
        return Ok(());
    }

    // A killed builder's children may still write to its folder, so each attempt has its own.
    clear(&workshop);
    let attempt = workshop.join(jiff::Timestamp::now().as_nanosecond().to_string());
    fs::create_dir(&attempt).map_err(|error| file_error("create", &attempt, &error))?;
    if let Err(report) = build(attempt.clone()).await {
        let _ = fs::remove_dir_all(&attempt);
        return Err(report);
    }
    fs::rename(&attempt, path).map_err(|error| file_error("create", path, &error).into())
}

/// Removes what killed builders left in `folder`, as far as it can. Builds under way are not touched.
pub fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if entry.extension().is_some_and(|extension| extension == WORKSHOP)
            && let Ok(lock) = File::open(&entry)
            && lock.try_lock().is_ok()
        {
            clear(&entry);
        }
    }
}

fn clear(workshop: &Path) {
    for leftover in fs::read_dir(workshop).into_iter().flatten().flatten() {
        let _ = fs::remove_dir_all(leftover.path());
    }
}

async fn lock(folder: &Path, progress: &Progress) -> Result<File, Finding> {
    let file = File::open(folder).map_err(|error| file_error("open", folder, &error))?;
    let deadline = Instant::now() + LOCK_DEADLINE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(file_error("lock", folder, &error)),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                let summary = format!("another process has been building {} for an hour", folder.display());
                return Err(Finding::error(
                    Code::StateUnusable,
                    summary,
                    "Stop that process, then try again.",
                ));
            }
            Err(TryLockError::WouldBlock) => {
                progress.say("waiting for another nodeyard that builds the same files");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

/// The finding for a file operation that failed on the operator's computer.
pub fn file_error(verb: &str, path: &Path, error: &io::Error) -> Finding {
    let (code, fix) = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (Code::DiskFull, "Free some room there, or set NODEYARD_HOME and NODEYARD_CACHE to another disk.")
        }
        _ => (Code::StateUnusable, "Check that the path exists and that this user may use it."),
    };
    Finding::error(code, format!("could not {verb} {}", path.display()), fix).caused_by(error)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn one_of_several_callers_builds() {
        let cache = tempfile::tempdir().unwrap();
        let (path, builds, progress) = (cache.path().join("v1.2"), AtomicU32::new(0), Progress::silent());
        let ensure = || {
            build_once(&path, &progress, async |folder| {
                builds.fetch_add(1, Ordering::SeqCst);
                sleep(Duration::from_millis(20)).await;
                fs::write(folder.join("file"), "whole").unwrap();
                Ok(())
            })
        };
        tokio::try_join!(ensure(), ensure()).unwrap();
        assert_eq!(builds.into_inner(), 1);
        assert_eq!(fs::read_to_string(path.join("file")).unwrap(), "whole");
    }

    #[tokio::test]
    async fn a_cut_off_build_is_neither_used_nor_left_behind() {
        let cache = tempfile::tempdir().unwrap();
        let (path, progress) = (cache.path().join("entry"), Progress::silent());
        let cut_off = build_once(&path, &progress, async |folder| {
            fs::write(folder.join("half"), "").unwrap();
            std::future::pending().await
        });
        assert!(futures::FutureExt::now_or_never(cut_off).is_none());
        assert!(!path.exists());

        build_once(&path, &progress, async |_| Ok(())).await.unwrap();
        assert!(!path.join("half").exists());
        assert_eq!(fs::read_dir(cache.path().join("entry.build")).unwrap().count(), 0);
    }
}
