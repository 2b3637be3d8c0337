//! The first cluster file, which `nodeyard init` writes.

use nodeyard_model::{Minor, Name, Source};

/// A short, commented cluster file for one control plane and two workers on this computer.
pub fn template(name: &Name, minor: Minor, source: Source) -> String {
    // Without quotes, YAML tools would take a name such as `null` or `007` for something else than text.
    let is_word =
        name.as_str().starts_with(char::is_alphabetic) && !matches!(name.as_str(), "null" | "true" | "false");
    let name = if is_word { name.to_string() } else { format!("\"{name}\"") };
    format!(
        r#"# `nodeyard plan` shows what this file would do, and `nodeyard apply` does it.
apiVersion: nodeyard/v1
name: {name}

kubernetes:
  version: "{minor}" # a series is resolved once and then pinned; "{minor}.0" names an exact version

software:
  source: {source} # upstream (the official binaries and images) or conda-forge (for labs)

pools:
  - name: cp
    role: control-plane
    provider: local # machines on this computer
    count: 1 # an odd number; 3 survive the loss of one
  - name: worker
    role: worker
    provider: local
    count: 2
"#
    )
}
