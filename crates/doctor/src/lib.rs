//! Pure rules from facts to findings.
