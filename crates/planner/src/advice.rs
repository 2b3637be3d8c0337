//! What the user should know about a plan, though it doesn't stop it.

use jiff::civil::Date;
use nodeyard_model::{Code, Finding, Record, Source};

pub fn warnings(record: &Record, today: Date) -> Vec<Finding> {
    let minor = record.software.kubernetes.minor;
    let Some(series) = minor.series() else { return vec![] };
    let mut warnings = Vec::new();
    if !series.tested {
        let summary = format!("Kubernetes {minor} is accepted, but nodeyard's tests don't run it");
        warnings.push(Finding::warning(
            Code::VersionUntested,
            summary,
            "Try it on a spare cluster before you rely on it.",
        ));
    }
    if today > series.end_of_life {
        let summary = format!("Kubernetes {minor} reached its end of life on {}", series.end_of_life);
        let newest = Source::Upstream.newest_minor();
        let fix = format!(
            "For a cluster that matters, use a maintained version from the upstream source, such as {newest}."
        );
        warnings.push(Finding::warning(Code::VersionEndOfLife, summary, fix));
    }
    warnings
}

pub fn notes(record: &Record) -> Vec<String> {
    let mut notes =
        vec!["The pod network needs one layer 2 network, and enforces no NetworkPolicy.".to_owned()];
    if record.local.as_ref().is_some_and(|site| site.isolated) {
        notes.push(
            "The machines are isolated: they have no route or resolver outside their own network.".into(),
        );
    }
    notes
}
