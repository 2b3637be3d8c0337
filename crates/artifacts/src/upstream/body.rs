//! Saves a response to disk while hashing it, and judges what came.

use std::path::Path;
use std::pin::pin;

use futures::{Stream, StreamExt};
use nodeyard_model::{Code, Finding};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::fault::{self, Fault, Kind};
use crate::hash::BUFFER_SIZE;
use crate::work::OnFile;

/// Enough to recognise a web page and find its title.
const SNIFF_SIZE: usize = 4096;

/// What a download must turn out to be.
pub struct Expected<'a> {
    pub url: &'a str,
    pub sha256: &'a str,
    /// Where the hash was published.
    pub publisher: &'a str,
    pub max_size: u64,
    /// Whether a body that ends early is sure to be an error. One that only the closing of the
    /// connection ends just stops.
    pub has_framing: bool,
}

/// Writes `chunks` to `target`. An error among them is the text that says why the body broke off.
pub async fn save(
    chunks: impl Stream<Item = Result<impl AsRef<[u8]>, String>>,
    expected: &Expected<'_>,
    target: &Path,
) -> Result<(), Fault> {
    let Expected { url, max_size, .. } = *expected;
    let file = tokio::fs::File::create(target).await.on_file("create", target)?;
    let mut file = BufWriter::with_capacity(BUFFER_SIZE, file);
    let (mut hasher, mut size, mut start) = (Sha256::new(), 0, vec![]);
    let mut chunks = pin!(chunks);
    while size <= max_size
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|why| fault::cut_off(url, format!("after {size} bytes: {why}")))?;
        let chunk = chunk.as_ref();
        start.extend_from_slice(&chunk[..chunk.len().min(SNIFF_SIZE - start.len())]);
        size += chunk.len() as u64;
        hasher.update(chunk);
        file.write_all(chunk).await.on_file("write", target)?;
    }
    file.flush().await.on_file("write", target)?;

    // Even with the right hash: a mirror may have stored an error page and then summed it.
    if let Some(page) = fault::web_page(url, &start, "the file") {
        return Err(page.into());
    }
    if size > max_size {
        return Err(fault::unusable(url, format_args!("sent more than {max_size} bytes")).into());
    }
    if size == 0 {
        return Err(fault::unusable(url, "sent an empty file").into());
    }
    let actual = hex::encode(hasher.finalize());
    if actual == expected.sha256 {
        return Ok(());
    }
    let mut finding = mismatch(url, expected.publisher, expected.sha256, &actual);
    if expected.has_framing {
        return Err(finding.into());
    }
    finding.code = Code::DownloadFailed;
    finding.summary = format!("the download of {} was cut off, or is another file", fault::shown(url));
    finding.fix = format!(
        "See whether this prints the same hash each time: curl -sSL {} | sha256sum",
        fault::shown(url)
    );
    let evidence = format!("the server stated no length, and closed the connection after {size} bytes");
    Err(Fault { finding: finding.with_evidence([evidence]), kind: Kind::Transient })
}

/// The finding for a whole download with the wrong hash.
pub fn mismatch(url: &str, publisher: &str, expected: &str, actual: &str) -> Finding {
    let summary = format!("{} differs from its published checksum", fault::shown(url));
    let fix = "The server's copy is damaged or was replaced. Have the mirror fetch it again, or use another.";
    Finding::error(Code::ChecksumMismatch, summary, fix).with_evidence([
        format!("expected {expected}, from {}", fault::shown(publisher)),
        format!("received {actual}"),
    ])
}
