//! The `upstream` source: the official programs and images, or a mirror of them.

use std::path::{Path, PathBuf};

use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Code, Finding, Report, Software, Version, VersionRequest};
use nodeyard_seams::{Progress, Result};

use crate::{Arch, Programs};

pub struct Upstream;

pub async fn resolve(_: &Mirrors, _: VersionRequest) -> Result<Version> {
    Err(unsupported())
}

impl Upstream {
    pub fn new(_: &Path, _: &Mirrors, _: Arch, _: &Progress) -> Self {
        Self
    }

    pub async fn programs(&self, _: &Software) -> Result<Programs> {
        Err(unsupported())
    }

    pub async fn image(&self, _: &str) -> Result<PathBuf> {
        Err(unsupported())
    }
}

fn unsupported() -> Report {
    let fix = "Set software.source to conda-forge.";
    Finding::error(Code::VersionUnavailable, "this build has no upstream source", fix).into()
}
