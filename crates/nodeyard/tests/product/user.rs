//! A user with an empty home folder, who runs programs and reads what they print.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const NODEYARD: &str = env!("CARGO_BIN_EXE_nodeyard");

pub fn cache() -> PathBuf {
    std::env::var_os("NODEYARD_CACHE").unwrap_or("/var/tmp/nodeyard-test-cache".into()).into()
}

pub struct User {
    folder: TempDir,
}

/// How a program ended.
pub struct Ran {
    command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl User {
    pub fn new() -> Self {
        // The comma, colon and space are there to trip up mount options and scripts.
        Self { folder: tempfile::Builder::new().prefix("nodeyard, test ").tempdir_in("/var/tmp").unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("state:1")
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null());
        command
            .env("NODEYARD_HOME", self.home())
            .env("NODEYARD_CACHE", cache())
            .env("NODEYARD_ISOLATED", "1");
        command.env("KUBECONFIG", self.path("kubeconfig")).env("KUBECACHEDIR", self.path("kubectl-cache"));
        command
    }

    pub fn nodeyard(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(NODEYARD, arguments))
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    Ran {
        command: format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>()),
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Starts a program, and returns it when its progress has shown `line`.
#[track_caller]
pub fn spawn_until(command: &mut Command, line: &str) -> Child {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut before = Vec::new();
    // The plan names the steps too, but without a time.
    let is_wanted = |text: String| text.contains(" s  ") && text.contains(line);
    let found = lines.by_ref().inspect(|text| before.push(text.clone())).any(is_wanted);
    std::thread::spawn(move || lines.for_each(|text| eprintln!("{text}")));
    assert!(found, "it never printed {line:?}:\n{}", before.join("\n"));
    child
}

#[track_caller]
pub fn kill(mut child: Child) {
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "it ended before it was killed");
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// Its standard output, trimmed, if it succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        self.exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Its first finding as one text, which must have this code.
    #[track_caller]
    pub fn finding(&self, code: &str) -> String {
        let first = &self.json()["findings"][0];
        assert_eq!(first["code"], code, "{self}");
        first.to_string()
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} exited with {:?}\n{}\n{}", self.command, self.status, self.stdout, self.stderr)
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Repeats a command until it succeeds with `expected` in its output. The deadline is generous, and
/// only keeps a failure from hanging.
#[track_caller]
pub fn eventually(expected: &str, attempt: impl Fn() -> Ran) {
    let deadline = Instant::now() + Duration::from_secs(150);
    loop {
        let ran = attempt();
        if ran.status == Some(0) && ran.stdout.contains(expected) {
            return;
        }
        assert!(Instant::now() < deadline, "{expected:?} never came: {ran}");
        std::thread::sleep(Duration::from_millis(500));
    }
}
