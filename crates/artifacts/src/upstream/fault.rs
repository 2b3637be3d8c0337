//! Names what went wrong with a request, and tries again where that can help.

use std::error::Error;
use std::io;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use nodeyard_model::{Code, Finding};
use reqwest::{StatusCode, Url};

const CHECK_MIRROR: &str = "Check that URL from this computer, and software.mirrors if it is set.";
const TRY_AGAIN: &str = "Try again. If it keeps happening, check the proxy, or set software.mirrors.";
const FIRST_PAUSE: Duration = Duration::from_millis(400);

/// A failed attempt.
#[derive(Debug)]
pub struct Fault {
    pub finding: Finding,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The next attempt may succeed.
    Transient,
    /// The server says that it has no such file.
    NotFound,
    Lasting,
}

/// Whether the URL of a failed request is certain to be the one that failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hop {
    Known,
    MaybeRedirected,
}

impl From<Finding> for Fault {
    fn from(finding: Finding) -> Self {
        Self { finding, kind: Kind::Lasting }
    }
}

/// Makes up to `attempts` attempts, for as long as the faults are transient.
pub async fn retry<T, F: Future<Output = Result<T, Fault>>>(
    attempts: u32,
    attempt: impl Fn() -> F,
) -> Result<T, Fault> {
    let mut made = 1;
    loop {
        match attempt().await {
            Err(fault) if fault.kind == Kind::Transient && made < attempts => {}
            Err(fault) if fault.kind == Kind::Transient => {
                return Err(Fault {
                    finding: fault.finding.with_evidence([format!("tried {made} times")]),
                    ..fault
                });
            }
            result => return result,
        }
        tokio::time::sleep(FIRST_PAUSE * made * made).await;
        made += 1;
    }
}

/// `url` without what may be secret: a mirror's password, or the signature in a redirect's query.
pub fn shown(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, rest)), Some(_)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or(authority))
        }
        _ => url.to_owned(),
    }
}

/// What came from `url` is not what should have, and `problem` follows the URL to say how.
pub fn unusable(url: &str, problem: impl std::fmt::Display) -> Finding {
    Finding::error(Code::DownloadFailed, format!("{} {problem}", shown(url)), CHECK_MIRROR)
}

pub fn status(url: &str, status: StatusCode) -> Fault {
    let kind = match status.as_u16() {
        404 | 410 => Kind::NotFound,
        408 | 429 | 500 | 502..=504 => Kind::Transient,
        _ => Kind::Lasting,
    };
    let mut finding = unusable(url, format_args!("answered {status}"));
    if kind == Kind::Transient {
        finding.fix = TRY_AGAIN.into();
    }
    Fault { finding, kind }
}

pub fn cut_off(url: &str, evidence: String) -> Fault {
    let summary = format!("the download of {} was cut off", shown(url));
    let finding = Finding::error(Code::DownloadFailed, summary, TRY_AGAIN).with_evidence([evidence]);
    Fault { finding, kind: Kind::Transient }
}

/// The finding for a body that begins with `start`, if that is a web page.
pub fn web_page(url: &str, start: &[u8], expected: &str) -> Option<Finding> {
    let text = String::from_utf8_lossy(&start[..start.len().min(4096)]);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let lower = text.to_ascii_lowercase();
    if !text.starts_with('<')
        || !["<html", "<!doctype html", "<head", "<body"].iter().any(|t| lower.contains(t))
    {
        return None;
    }
    let title = lower.find("<title>").and_then(|at| text[at + "<title>".len()..].split('<').next());
    let summary = format!("{} sent an HTML page in place of {expected}", shown(url));
    let fix = "Open that URL from this computer to see what answers: a proxy, a sign-in page or the mirror.";
    let evidence = title.map(|title| format!("the page's title: {}", excerpt(title)));
    Some(Finding::error(Code::DownloadFailed, summary, fix).with_evidence(evidence))
}

/// The start of a server's text, safe for a terminal.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(120).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A request that got no answer. The finding is about the host, so that all its files share it.
pub fn unanswered(url: &Url, hop: Hop, error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let origin = url.origin().ascii_serialization();
    let proxy = origin.parse().ok().and_then(|uri| Matcher::from_system().intercept(&uri));
    let proxy = proxy.as_ref().and_then(|proxy| proxy.uri().host());
    let or_next = if hop == Hop::Known { "" } else { ", or a host that it redirects to," };
    let failure = |code, summary: String, fix: &str, kind| {
        let mut finding = Finding::error(code, summary, fix).caused_by(&error);
        if hop == Hop::MaybeRedirected {
            finding.fix += &format!(" To see which host it is: curl -sSIL {}", shown(url.as_str()));
        }
        Fault { finding, kind }
    };

    if error.is_dns() {
        // Through a proxy, the proxy's is the only name that this computer looks up.
        let name = match proxy {
            Some(proxy) => format!("the proxy {proxy}"),
            None => format!("{}{or_next}", url.host_str().unwrap_or_default()),
        };
        let fix = "Check the name, this computer's resolver, and HTTPS_PROXY if the network needs a proxy.";
        return failure(
            Code::DnsUnresolved,
            format!("{name} doesn't resolve on this computer"),
            fix,
            Kind::Lasting,
        );
    }
    let through = proxy.map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
    let tls = causes(&error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
    if let Some(rustls::Error::InvalidCertificate(_)) = tls {
        let summary = format!("the certificate of {origin}{or_next} can't be verified{through}");
        let fix = "If the mirror or a proxy has its own CA, add that to this computer's roots or to \
                   the file that SSL_CERT_FILE names. If the dates are at fault, check this computer's clock.";
        return failure(Code::TlsUntrusted, summary, fix, Kind::Lasting);
    }
    // TCP has already tried again for as long as a connection timed out.
    let lasting = tls.is_some() || error.is_redirect() || (error.is_connect() && error.is_timeout());
    let problem = if error.is_connect() { "can't be reached" } else { "did not answer" };
    let fix =
        "Check the network, the proxy variables (HTTPS_PROXY, HTTP_PROXY, NO_PROXY) and software.mirrors.";
    let kind = if lasting { Kind::Lasting } else { Kind::Transient };
    failure(Code::DownloadFailed, format!("{origin}{or_next} {problem}{through}"), fix, kind)
}

/// An error and its causes, with those inside an [`io::Error`], which `source` passes over.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The finding for an HTTP client that can't be set up, which only the root certificates can cause.
pub fn no_roots(error: &dyn Error) -> Finding {
    let fix = "Install ca-certificates, or set SSL_CERT_FILE to a file of root certificates.";
    Finding::error(Code::TlsUntrusted, "this computer's root certificates can't be loaded", fix)
        .caused_by(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_shown_without_secrets() {
        assert_eq!(shown("https://me:hunter2@mirror:8443/a@b?signature=1"), "https://mirror:8443/a@b");
        assert_eq!(shown("http://mirror/a"), "http://mirror/a");
    }
}
