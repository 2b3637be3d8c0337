//! Turns bytes into a YAML tree that knows the place and the own text of every value.

mod loader;
mod scalar;
mod syntax;

use std::rc::Rc;

pub use scalar::{Scalar, stray_character};

use crate::limits::MAX_BYTES;
use crate::problem::{Complaint, Problem, Span};

/// A value, with aliases and merges resolved. A clone shares its contents.
#[derive(Debug, Clone)]
pub struct Node {
    /// All of a scalar; the first token of a list or map.
    pub span: Span,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Scalar(Scalar),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
    /// Its problem is already reported.
    Invalid,
}

/// A key of a map, with its value. No two in a map have the same key.
#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar(scalar) if scalar.is_null())
    }
}

/// The file's one document, or `None` if a problem leaves its structure unknown.
pub fn load(bytes: &[u8], problems: &mut Vec<Problem>) -> Option<Node> {
    decode(bytes).and_then(|source| loader::load(source, problems)).map_err(|fatal| problems.push(fatal)).ok()
}

fn decode(bytes: &[u8]) -> Result<&str, Problem> {
    if bytes.len() > MAX_BYTES {
        let cause = format!("the file is larger than the limit of {} KiB", MAX_BYTES / 1024);
        let fix = "Check that this is the cluster file. A pool with a `count` describes many nodes at once.";
        return Err(Complaint::new(cause, fix).at(Span::default()));
    }
    let source = str::from_utf8(bytes).map_err(|error| {
        let fix = "Save it as UTF-8, not as UTF-16 (\"Unicode\") or in a code page (\"ANSI\").";
        Complaint::new("the file is not UTF-8 text", fix).at(Span::point(error.valid_up_to()))
    })?;
    match source
        .char_indices()
        .find(|(_, c)| c.is_ascii_control() && !matches!(c, '\t' | '\n' | '\r' | '\x7f'))
    {
        None => Ok(source),
        Some((offset, control)) => {
            let cause = format!("the file has the control character U+{:04X}", u32::from(control));
            let fix = "Remove it, and check that the file is saved as UTF-8, not as UTF-16.";
            Err(Complaint::new(cause, fix).at(Span::point(offset)))
        }
    }
}
