//! One mistake in the file, and the pieces that its wording is made of.

use std::fmt::Display;

use nodeyard_model::Code;

use crate::excerpt;

/// A range of bytes in the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The character that starts at `offset`.
    pub fn point(offset: usize) -> Self {
        Self { start: offset, end: offset }
    }
}

/// What is wrong and what to do about it, before it has a place.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complaint {
    pub cause: String,
    pub fix: String,
}

impl Complaint {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    pub fn at(self, span: Span) -> Problem {
        Problem { span, code: Code::FileInvalid, complaint: self }
    }
}

/// A complaint with its place. Problems sort in the order of the file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub span: Span,
    pub code: Code,
    pub complaint: Complaint,
}

/// Text from the file, made fit for a message: short, printable and without passwords.
pub fn quote(text: &str) -> String {
    format!("`{}`", excerpt::of(text, Span::default()).text)
}

/// Lists choices as "`a`, `b` or `c`".
pub fn one_of<T: Display>(choices: impl IntoIterator<Item = T>) -> String {
    let choices: Vec<_> = choices.into_iter().map(|choice| format!("`{choice}`")).collect();
    match choices.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => choices.concat(),
    }
}
