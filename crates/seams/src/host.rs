//! How to reach a machine.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use nodeyard_model::spec::HostPort;
use nodeyard_model::{Finding, Name};
use tokio::io::{AsyncRead, AsyncWrite};

/// A way to act as root on one machine.
#[async_trait]
pub trait Host: Send + Sync {
    /// The machine's name, for messages.
    fn name(&self) -> &Name;

    /// Runs a command to its end. The error is for not getting that far; a failed command is an [`Output`].
    async fn run(&self, command: Command) -> Result<Output, Finding>;

    /// Runs a command, or a login shell if there is none, on the operator's own standard streams.
    /// Returns its exit status.
    async fn attach(&self, command: &[String]) -> Result<u8, Finding>;

    /// Opens a TCP connection from the machine.
    async fn connect(&self, to: &HostPort) -> io::Result<Box<dyn Stream>>;
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A program to run on a machine.
pub struct Command {
    /// The program and its arguments, which others on the machine can see.
    pub argv: Vec<String>,
    /// Its standard input, which they can't.
    pub input: Input,
    /// How long it may take.
    pub deadline: Duration,
}

/// The standard input of a [`Command`].
pub enum Input {
    /// Text.
    Text(String),
    /// A file on the operator's computer.
    File(PathBuf),
}

/// How a program ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// Its exit status, or `None` if a signal ended it.
    pub status: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Whether it exited with 0.
    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    /// The end of what it complained of, as evidence.
    pub fn last_words(&self) -> Vec<String> {
        const LINES: usize = 8;
        let lines: Vec<&str> = self.stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        match (&lines[lines.len().saturating_sub(LINES)..], self.status) {
            ([], Some(status)) => vec![format!("it exited with status {status} and no message")],
            ([], None) => vec!["it was killed by a signal".into()],
            (last, _) => last.iter().map(|&line| line.into()).collect(),
        }
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}
