//! Runs programs on the operator's own computer.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use nodeyard_model::finding::chain;
use nodeyard_model::{Code, Finding};

use crate::Output;

/// A program that nodeyard needs on this computer.
#[derive(Debug, Clone, Copy)]
pub struct Tool {
    /// Its name on PATH.
    pub name: &'static str,
    /// What it is needed for, to follow "needed to".
    pub purpose: &'static str,
    /// How to get it.
    pub fix: &'static str,
}

/// Builds Debian file trees.
pub const MMDEBSTRAP: Tool = Tool {
    name: "mmdebstrap",
    purpose: "fetch Debian",
    fix: "Install it: sudo apt-get install mmdebstrap debian-archive-keyring",
};

/// The Debian release of local machines and of the `conda-forge` source's parts.
pub const DEBIAN_SUITE: &str = "trixie";

impl Tool {
    /// Where the program is.
    pub fn find(&self) -> Result<PathBuf, Finding> {
        which::which(self.name).map_err(|_| {
            let summary = format!("{} is not on PATH, and is needed to {}", self.name, self.purpose);
            Finding::error(Code::ToolMissing, summary, self.fix)
        })
    }
}

/// Runs a program to its end, and returns its standard output.
///
/// If it can't start, fails or outlasts `deadline`, the error holds the lines that say why.
pub async fn run(command: &mut tokio::process::Command, deadline: Duration) -> Result<String, Vec<String>> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output: Output = match tokio::time::timeout(deadline, running).await {
        Ok(Ok(output)) => output.into(),
        Ok(Err(error)) => return Err(vec![format!("{program}: {}", chain(&error))]),
        Err(_) => return Err(vec![format!("{program} did not finish within {} s", deadline.as_secs())]),
    };
    if output.succeeded() { Ok(output.stdout) } else { Err(output.last_words()) }
}
