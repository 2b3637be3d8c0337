//! Kubernetes versions.

use nodeyard_model::VersionRequest;
use nodeyard_model::release::SERIES;

use crate::problem::{Complaint, one_of, quote};

pub fn supported(text: &str) -> Result<String, Complaint> {
    let cause = match text.parse::<VersionRequest>() {
        Ok(version) if version.minor.series().is_some() => return Ok(version.to_string()),
        Ok(version) => format!("Kubernetes {} is not supported", version.minor),
        Err(error) => format!("{} is not a Kubernetes version: {error}", quote(text)),
    };
    Err(Complaint::new(cause, format!("Use {}.", one_of(SERIES.map(|series| series.minor)))))
}
