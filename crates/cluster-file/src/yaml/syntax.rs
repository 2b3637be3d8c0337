//! Puts the YAML parser's errors in plain words, with a fix.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use super::stray_character;
use crate::limits::MAX_DEPTH;
use crate::problem::{Complaint, Problem, Span};

pub fn too_deep() -> Complaint {
    Complaint::new(
        format!("maps and lists nest deeper than the limit of {MAX_DEPTH} levels"),
        "Flatten this value.",
    )
}

/// `parsed_to` is where the last good token ended.
pub fn explain(error: &ScanError, source: &str, parsed_to: usize) -> Problem {
    let offset = source.floor_char_boundary(error.marker().byte_offset().unwrap_or(parsed_to));
    let line_start = source[..offset].rfind(['\n', '\r']).map_or(0, |at| at + 1);
    let line = source[line_start..].split(['\n', '\r']).next().unwrap_or_default();

    let indentation = &line[..line.len() - line.trim_start().len()];
    if let Some(tab) = indentation.find('\t') {
        return tabs().at(Span::point(line_start + tab));
    }
    if let Some((at, complaint)) = stray_character(line.split('#').next().unwrap_or_default()) {
        return complaint.at(Span::point(line_start + at));
    }
    complaint(error).at(Span::point(offset))
}

fn tabs() -> Complaint {
    Complaint::new(
        "this line is indented with a tab, which YAML forbids",
        "Indent with spaces, two for each level.",
    )
}

fn complaint(error: &ScanError) -> Complaint {
    use ErrorKind::*;
    let fix = match error.kind() {
        RecursionLimitExceeded => return too_deep(),
        TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar => return tabs(),
        UnknownAnchor => {
            let fix = "Mark a value with `&name` above this line. If this is text that starts with `*`, put it in quotes.";
            return Complaint::new("this alias has no anchor", fix);
        }
        UnclosedQuotedScalar | InvalidQuotedScalarIndent | DocumentIndicatorInQuotedScalar => {
            "Close the quote that opens on or above this line."
        }
        InvalidTrailingSingleQuotedScalar | InvalidTrailingDoubleQuotedScalar => {
            "Put the whole value in one pair of quotes, and check that earlier quotes are closed."
        }
        UnknownQuotedScalarEscape | InvalidQuotedScalarHexEscape => {
            "Use single quotes around a value that has a backslash."
        }
        UnclosedFlowCollection { .. }
        | MismatchedFlowCollectionEnd { .. }
        | MisplacedFlowCollectionEnd
        | UnexpectedEofFlowSequence
        | UnexpectedEofFlowMapping
        | ExpectedFlowMappingSeparator
        | ExpectedFlowSequenceSeparator => {
            "Pair each `[` and `{` with its end, and put commas between the items."
        }
        UnexpectedCharacter { .. } => "Put the value in quotes.",
        _ => {
            "Line this up with the keys beside it, and write `key: value` with a space after the colon, here and on \
             the line above. Put a value in quotes if it starts with `{` or has `: ` in it."
        }
    };
    Complaint::new(format!("this is not valid YAML: {}", error.info()), fix)
}
