//! Names of clusters, pools, nodes and domains.

use nodeyard_model::Name;
use nodeyard_model::spec::is_dns_name;

use crate::problem::{Complaint, one_of, quote};

const PLACEHOLDERS: [&str; 5] = ["{cluster}", "{pool}", "{n}", "{nn}", "{nnn}"];

pub fn name(text: &str) -> Result<String, Complaint> {
    let Err(error) = text.parse::<Name>() else { return Ok(text.into()) };
    let mended = text.to_ascii_lowercase().replace(['_', '.', ' '], "-");
    let fix = match mended.trim_matches('-').parse::<Name>() {
        Ok(name) => format!("Use `{name}`."),
        Err(_) => "Use a short name such as `lab-1`.".into(),
    };
    Err(Complaint::new(format!("{} is not a valid name: {error}", quote(text)), fix))
}

pub fn pattern(text: &str) -> Result<String, Complaint> {
    for (start, _) in text.match_indices('{') {
        let placeholder = text[start..].split_inclusive('}').next().unwrap_or_default();
        if !PLACEHOLDERS.contains(&placeholder) {
            let cause = format!("unknown placeholder {} in the name pattern", quote(placeholder));
            return Err(Complaint::new(cause, format!("Use {}.", one_of(PLACEHOLDERS))));
        }
    }
    Ok(text.into())
}

pub fn dns_name(text: &str) -> Result<String, Complaint> {
    normal_dns_name(text).ok_or_else(|| {
        let fix = "Use letters, digits and hyphens, with dots between the parts, as in `cluster.local`.";
        Complaint::new(format!("{} is not a DNS name", quote(text)), fix)
    })
}

/// In lower case and without a final dot.
pub fn normal_dns_name(text: &str) -> Option<String> {
    Some(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase()).filter(|name| is_dns_name(name))
}
