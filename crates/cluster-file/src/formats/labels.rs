//! Labels and taints, by Kubernetes' rules.

use nodeyard_model::{Name, Taint};

use crate::problem::{Complaint, quote};

/// Labels that get their value from elsewhere, with what to do about each.
const OWNED: [(&str, &str); 4] = [
    ("kubernetes.io/hostname", "Remove it. The pool's `namePattern` sets the names of its nodes."),
    ("kubernetes.io/os", "Remove it. The kubelet reads it from the machine."),
    ("kubernetes.io/arch", "Remove it. The kubelet reads it from the machine."),
    ("node-role.kubernetes.io/control-plane", "Remove it. A pool with `role: control-plane` gets it."),
];

const WORD_RULE: &str = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

pub fn key(text: &str) -> Result<String, Complaint> {
    check_key(text, "label")?;
    match OWNED.iter().find(|(owned, _)| *owned == text) {
        Some((owned, fix)) => Err(Complaint::new(format!("the label `{owned}` is set automatically"), *fix)),
        None => Ok(text.into()),
    }
}

pub fn value(text: &str) -> Result<String, Complaint> {
    check_value(text, "label").map(|()| text.into())
}

pub fn taint(text: &str) -> Result<String, Complaint> {
    let taint: Taint = text.parse().map_err(|_| {
        let fix = "Write `key=value:Effect` or `key:Effect`. The effect is `NoSchedule`, `PreferNoSchedule` or `NoExecute`.";
        Complaint::new(format!("{} is not a taint", quote(text)), fix)
    })?;
    check_key(&taint.key, "taint")?;
    check_value(&taint.value, "taint")?;
    Ok(taint.to_string())
}

fn check_key(text: &str, of: &str) -> Result<(), Complaint> {
    let is_prefix =
        |prefix: &str| prefix.len() <= 253 && prefix.split('.').all(|part| part.parse::<Name>().is_ok());
    if text.split_once('/').map_or(is_word(text), |(prefix, name)| is_prefix(prefix) && is_word(name)) {
        return Ok(());
    }
    let fix =
        format!("Use {WORD_RULE}. A lower-case domain and `/` may come first, as in `example.com/tier`.");
    Err(Complaint::new(format!("{} is not a valid {of} key", quote(text)), fix))
}

fn check_value(text: &str, of: &str) -> Result<(), Complaint> {
    if text.is_empty() || is_word(text) {
        return Ok(());
    }
    Err(Complaint::new(format!("{} is not a valid {of} value", quote(text)), format!("Use {WORD_RULE}.")))
}

fn is_word(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || matches!(c, '-' | '_' | '.'))
}
