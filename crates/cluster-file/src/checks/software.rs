//! Whether the source can supply what the file asks for.

use nodeyard_model::release::CONDA_FORGE_VERSIONS;
use nodeyard_model::spec::Mirrors;
use nodeyard_model::{Source, VersionRequest};

use crate::field::{Field, Member};
use crate::problem::{Complaint, Problem, one_of};

pub fn check(file: &Field, problems: &mut Vec<Problem>) {
    let software = &file["software"];
    if software["source"].get() != Some(Source::CondaForge) {
        return;
    }
    let version = &file["kubernetes"]["version"];
    if let Some(request) = version.get::<VersionRequest>()
        && request.on_conda_forge().is_none()
    {
        let fix = format!("Use {}, or set `software.source: upstream`.", one_of(CONDA_FORGE_VERSIONS));
        problems.push(
            Complaint::new(format!("conda-forge has no Kubernetes {request}"), fix).at(version.place()),
        );
    }
    let official = serde_json::json!(Mirrors::default());
    for Member { key, field, .. } in software["mirrors"].members() {
        if field.get::<String>().is_some_and(|url| official[key] != url) {
            let cause = format!("the mirror `{key}` has no effect with the source `conda-forge`");
            problems.push(
                Complaint::new(cause, "Remove it, or set `software.source: upstream`.").at(field.place()),
            );
        }
    }
}
