//! Puts the YAML parser's errors in plain words, with a fix.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use super::stray_character;
use crate::limits::MAX_DEPTH;
use crate::problem::{Complaint, Problem, Span};

const LINE_ENDS: [char; 2] = ['\n', '\r'];

pub fn too_deep() -> Complaint {
    Complaint::new(
        format!("maps and lists nest deeper than the limit of {MAX_DEPTH} levels"),
        "Flatten this value.",
    )
}

/// `last_token` is where the last good token starts.
pub fn explain(error: &ScanError, source: &str, last_token: usize) -> Problem {
    let offset = source.floor_char_boundary(error.marker().byte_offset().unwrap_or(last_token));
    let line_start = |offset: usize| source[..offset].rfind(LINE_ENDS).map_or(0, |at| at + 1);
    let mut start = line_start(offset);

    // The parser blames a tab on the value before it, which may be on an earlier line.
    let lines_to_search = if *error.kind() == ErrorKind::TabInPlainScalar { usize::MAX } else { 1 };
    for line in source[start..].split_inclusive(LINE_ENDS).take(lines_to_search) {
        let indentation = &line[..line.len() - line.trim_start().len()];
        if let Some(tab) = indentation.find('\t').filter(|_| indentation != line) {
            return tabs().at(Span::point(start + tab));
        }
        start += line.len();
    }

    // A stray character can turn a key into the start of a value, and the parser fails only on a later line.
    let mut start = line_start(source.floor_char_boundary(last_token.min(offset)));
    for line in source[start..].split_inclusive(LINE_ENDS) {
        if start > offset {
            break;
        }
        if let Some((at, complaint)) = stray_character(line.split('#').next().unwrap_or_default()) {
            return complaint.at(Span::point(start + at));
        }
        start += line.len();
    }
    complaint(error).at(Span::point(offset))
}

fn tabs() -> Complaint {
    let fix = "Indent with spaces, two for each level.";
    Complaint::new("this line is indented with a tab, which YAML forbids", fix)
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
        UnexpectedCharacter { character: '`', .. } => {
            "Remove the backticks, such as those of a Markdown code block, or put the value in quotes."
        }
        UnexpectedCharacter { .. } => "Put the value in quotes.",
        _ => {
            "Line this up with the keys beside it, and write `key: value` with a space after the colon, here and on \
             the line above. Put a value in quotes if it starts with `{` or has `: ` in it."
        }
    };
    Complaint::new(format!("this is not valid YAML: {}", error.info()), fix)
}
