//! Reads checksum files, in each form that the projects publish.

/// The SHA-256 of `file_name`, from a lone hash or from a list in the form of `sha256sum`.
///
/// Other lines, such as those of a PGP signature around the list, are skipped.
pub fn find(text: &str, file_name: &str) -> Option<String> {
    let listed = || {
        text.lines().find_map(|line| {
            let (hash, name) = line.trim_end().split_once(' ')?;
            (is_sha256(hash) && name.strip_prefix([' ', '*'])? == file_name).then_some(hash)
        })
    };
    Some(text.trim()).filter(|lone| is_sha256(lone)).or_else(listed).map(str::to_ascii_lowercase)
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_published_form_is_read() {
        let (right, wrong) = ("ab".repeat(32), "cd".repeat(32));
        for text in [
            right.clone(),
            format!("{}\r\n", right.to_uppercase()),
            format!("{right} *runc.arm64"),
            format!("Hash: SHA256\n\n{wrong}  runc.arm64.asc\n{right}  runc.arm64\r\n{wrong}  runc.amd64\n"),
        ] {
            assert_eq!(find(&text, "runc.arm64").as_ref(), Some(&right), "{text}");
        }
        for text in
            [String::new(), right[1..].into(), format!("{right}  runc.amd64"), format!("{right}\n{wrong}")]
        {
            assert_eq!(find(&text, "runc.arm64"), None, "{text}");
        }
    }
}
