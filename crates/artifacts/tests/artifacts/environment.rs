//! What depends on a process's surroundings: roots, proxies, the resolver and PATH.
//!
//! Each case runs this test program again, as a child with surroundings of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs, thread};

use nodeyard_artifacts::mirror::{FileServer, Reply};
use nodeyard_artifacts::{Arch, Artifacts};
use nodeyard_model::Source;
use nodeyard_seams::Progress;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;

use crate::support::{software, spec};

#[tokio::test]
#[ignore = "the child of the other tests here"]
async fn child() {
    let Ok(url) = env::var("CHILD_MIRROR") else { return };
    let cache = tempfile::tempdir().unwrap();
    let artifacts = Artifacts::new(cache.path().into());
    let spec = match url.as_str() {
        "" => spec("1.34", json!({ "source": "conda-forge" })),
        _ => spec("1.34", json!({ "mirrors": { "kubernetes": url, "github": url, "registry": url } })),
    };
    let resolve = async {
        let (source, version) = artifacts.resolve(&spec).await?;
        artifacts.check(source, version).await.map(|()| version)
    };
    match resolve.await {
        Ok(version) => println!("resolved {version}"),
        Err(report) => {
            println!("{report}");
            if !url.is_empty() {
                let (software, mirrors) = (software(Source::Upstream), &spec.software.mirrors);
                let (pause, progress) = ("registry.k8s.io/pause:3.10", Progress::silent());
                println!(
                    "{}",
                    artifacts.image(&software, mirrors, Arch::Amd64, pause, &progress).await.unwrap_err()
                );
            }
        }
    }
}

/// What [`child`] prints: the version, or the findings of a look-up and of a pull.
fn run_child(mut command: Command, url: &str, variables: &[(&str, &str)]) -> String {
    command.args(["--ignored", "--exact", "--nocapture", "environment::child"]).env_clear();
    let output = command.env("CHILD_MIRROR", url).envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn this_program() -> Command {
    Command::new(env::current_exe().unwrap())
}

/// In a network namespace with no route, so that no query leaves this computer.
fn this_program_offline() -> Command {
    let mut command = Command::new(which::which("unshare").unwrap());
    command.args(["--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    command
}

/// Answers every request with `response`. Returns the server's URL and its self-signed certificate.
fn tls_server(response: String) -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(connection, socket);
            if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                let _ = stream.write_all(response.as_bytes());
            }
        }
    });
    (url, identity.cert.pem())
}

fn run_trusting(url: &str, certificate: &str) -> String {
    let roots = tempfile::NamedTempFile::new().unwrap();
    fs::write(&roots, certificate).unwrap();
    run_child(this_program(), url, &[("SSL_CERT_FILE", roots.path().to_str().unwrap())])
}

#[test]
fn a_self_signed_certificate_is_refused_until_ssl_cert_file_has_it() {
    let (url, certificate) = tls_server("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nv1.34.9".into());
    let refused = run_child(this_program(), &url, &[]);
    assert_eq!(
        refused.matches(&format!("[tls-untrusted]: the certificate of {url} ")).count(),
        2,
        "{refused}"
    );
    assert!(run_trusting(&url, &certificate).contains("resolved 1.34.9"));
    assert_eq!(run_trusting(&url, "").matches("root certificates can't be loaded").count(), 2);
}

#[test]
fn a_redirect_out_of_tls_is_refused() {
    let plain = FileServer::start().unwrap();
    let head = format!("HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: {}/\r\n", plain.url());
    let (url, certificate) = tls_server(format!("{head}Content-Length: 0\r\n\r\n"));
    assert!(run_trusting(&url, &certificate).contains("which is not HTTPS"));
}

#[test]
fn the_name_that_does_not_resolve_is_the_mirrors_or_the_proxys() {
    let output = run_child(this_program_offline(), "https://mirror.invalid", &[]);
    assert_eq!(output.matches("[dns-unresolved]: mirror.invalid doesn't").count(), 2, "{output}");

    let proxy = [("HTTPS_PROXY", "http://me:hunter2@proxy.invalid:3128")];
    let output = run_child(this_program_offline(), "https://mirror.invalid", &proxy);
    assert_eq!(output.matches("[dns-unresolved]: the proxy proxy.invalid doesn't").count(), 2, "{output}");
    assert!(!output.contains("hunter2"));
}

#[test]
fn requests_go_through_the_environments_proxy() {
    let (origin, proxy) = (FileServer::start().unwrap(), FileServer::start().unwrap());
    proxy.serve(&format!("{}/release/stable-1.34.txt", origin.url()), [Reply::Bytes("v1.34.9".into())]);
    assert!(
        run_child(this_program(), &origin.url(), &[("HTTP_PROXY", &proxy.url())]).contains("resolved 1.34.9")
    );
    assert_eq!(origin.requests(), 0);
}

#[test]
fn both_missing_tools_are_named_at_once() {
    let empty = tempfile::tempdir().unwrap();
    let output = run_child(this_program(), "", &[("PATH", empty.path().to_str().unwrap())]);
    for tool in ["micromamba", "mmdebstrap"] {
        assert!(output.contains(&format!("[tool-missing]: {tool}")), "{output}");
    }
}
