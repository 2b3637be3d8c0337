//! Single values: their YAML 1.2 types, and the characters that word processors leave in them.

use std::rc::Rc;

use serde_json::{Number, Value};

use crate::problem::{Complaint, quote};

#[derive(Debug, Clone)]
pub struct Scalar {
    /// As written, so `1.30` keeps its zero.
    pub text: Rc<str>,
    /// Whether it has no quotes, so that its text decides its type.
    pub plain: bool,
}

impl Scalar {
    pub fn is_null(&self) -> bool {
        self.plain && matches!(&*self.text, "" | "~" | "null" | "Null" | "NULL")
    }

    /// The value under YAML 1.2's core schema.
    pub fn typed(&self) -> Result<Value, Complaint> {
        let text = &*self.text;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let number = match text {
            _ if !self.plain => return Ok(text.into()),
            _ if self.is_null() => return Ok(Value::Null),
            "true" | "True" | "TRUE" => return Ok(true.into()),
            "false" | "False" | "FALSE" => return Ok(false.into()),
            ".nan" | ".NaN" | ".NAN" => None,
            _ if matches!(unsigned, ".inf" | ".Inf" | ".INF") => None,
            _ if is_digits(unsigned, 10) => integer(text, 10),
            _ if text.strip_prefix("0o").is_some_and(|digits| is_digits(digits, 8)) => integer(&text[2..], 8),
            _ if text.strip_prefix("0x").is_some_and(|digits| is_digits(digits, 16)) => {
                integer(&text[2..], 16)
            }
            _ => match text.parse() {
                // Rust also reads `inf` and `nan`, which are words in YAML.
                Ok(float) if !unsigned.starts_with(char::is_alphabetic) => Number::from_f64(float),
                _ => return Ok(text.into()),
            },
        };
        number.map(Value::Number).ok_or_else(|| {
            let cause = format!("{} is a number that Kubernetes can't hold", quote(text));
            Complaint::new(cause, "Use a smaller number, or put it in quotes if it is text.")
        })
    }
}

fn is_digits(text: &str, radix: u32) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_digit(radix))
}

fn integer(digits: &str, radix: u32) -> Option<Number> {
    Number::from_i128(i128::from_str_radix(digits, radix).ok()?)
}

/// The first character that looks like YAML's punctuation or like nothing at all, with its offset.
pub fn stray_character(text: &str) -> Option<(usize, Complaint)> {
    text.char_indices().find_map(|(offset, character)| {
        let (what, fix) = match character {
            '\u{2018}'..='\u{201f}' | '«' | '»' => ("a typographic quote", "Use straight quotes: \" or '."),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "Use a plain hyphen: -."),
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "Delete it, or type a plain space."),
            '\u{2000}'..='\u{200a}' | '\u{3000}' => ("an unusual space", "Delete it, or type a plain space."),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "Delete it.")
            }
            _ => return None,
        };
        Some((offset, Complaint::new(format!("there is {what} (U+{:04X}) here", u32::from(character)), fix)))
    })
}
