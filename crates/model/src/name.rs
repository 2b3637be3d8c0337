//! Names that are safe as host names, file names and Kubernetes object names.

use std::fmt;
use std::str::FromStr;

use crate::serde_as_text;

/// The name of a cluster, pool or node: one DNS label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

/// Why a text is not a [`Name`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// It is empty or too long.
    #[error("a name has 1 to {max} characters, and this one has {0}", max = Name::MAX_LEN)]
    Length(usize),
    /// It has a character that a host name can't.
    #[error("a name has only lower-case letters, digits and hyphens, and this one has {0:?}")]
    Character(char),
    /// It starts or ends with a hyphen.
    #[error("a name starts and ends with a letter or a digit")]
    Edge,
}

impl Name {
    /// The longest DNS label.
    pub const MAX_LEN: usize = 63;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if let Some(bad) = text.chars().find(|c| !matches!(c, 'a'..='z' | '0'..='9' | '-')) {
            Err(NameError::Character(bad))
        } else if text.is_empty() || text.len() > Self::MAX_LEN {
            Err(NameError::Length(text.len()))
        } else if text.starts_with('-') || text.ends_with('-') {
            Err(NameError::Edge)
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Name);

/// Tells a cluster from every other, even of the same name. It marks all that nodeyard makes for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterId(pub u64);

impl FromStr for ClusterId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

serde_as_text!(ClusterId);

/// Joins names for a sentence, and shortens a long list: `a, b, c and 7 more`.
pub fn list<T: fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 6;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_dns_label() {
        assert!("demo-1".parse::<Name>().is_ok());
        assert_eq!("Demo".parse::<Name>(), Err(NameError::Character('D')));
        assert_eq!("../x".parse::<Name>(), Err(NameError::Character('.')));
        assert_eq!("-a".parse::<Name>(), Err(NameError::Edge));
        assert_eq!("".parse::<Name>(), Err(NameError::Length(0)));
        assert_eq!("a".repeat(64).parse::<Name>(), Err(NameError::Length(64)));
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(list(1..=2), "1, 2");
        assert_eq!(list(1..=9), "1, 2, 3, 4, 5, 6 and 3 more");
    }
}
