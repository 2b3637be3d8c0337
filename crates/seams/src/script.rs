//! Shell scripts for nodes, built so that text stays text and a cut-off one does no harm.

use std::fmt::{Display, Write};
use std::path::Path;
use std::time::Duration;

use nodeyard_model::{Code, Finding};

use crate::{Command, Host, Input, Output};

/// Enough for any one script on a slow, busy machine.
const DEADLINE: Duration = Duration::from_secs(180);

/// Replaces the file `$2` in one go with standard input, under mode `$1`.
const PUT: &str = r#"put() {
  [ -d "${2%/*}" ] || mkdir -p "${2%/*}"
  set -- "$1" "$2" "${2%/*}/.${2##*/}.$$"
  (umask 077; cat >"$3"); chmod "$1" "$3"; mv -f "$3" "$2"
}"#;

/// Quotes text as one word of a POSIX shell.
pub fn quote(text: impl Display) -> String {
    // Only a NUL can't be quoted, and no shell word or file of ours may hold one.
    let text = text.to_string().replace('\0', "");
    shlex::try_quote(&text).map(String::from).unwrap_or_default()
}

/// A POSIX shell script that stops at its first failure.
///
/// It travels on standard input, so the secrets in it never show in a process list.
#[must_use]
pub struct Script {
    purpose: String,
    body: String,
    deadline: Duration,
}

impl Script {
    /// An empty script. `purpose` follows "could not" in a finding.
    pub fn new(purpose: impl Into<String>) -> Self {
        Self { purpose: purpose.into(), body: format!("{PUT}\n"), deadline: DEADLINE }
    }

    /// A script that first waits for any other of this `topic`, such as one that a killed run left going.
    pub fn exclusive(topic: &str, purpose: impl Into<String>) -> Self {
        Self::new(purpose).line(format!("exec 9>/run/nodeyard-{}.lock; flock 9", quote(topic)))
    }

    /// Gives it less or more time than the three minutes that scripts have by default.
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Adds shell code. Whatever it takes from elsewhere must pass through [`quote`].
    pub fn line(mut self, code: impl Display) -> Self {
        let _ = writeln!(self.body, "{code}");
        self
    }

    /// Writes a file, and its folder. Readers see the old content or the new, never a part.
    pub fn file(self, path: &str, mode: u32, content: &str) -> Self {
        self.line(format!("printf %s {} | put {mode:o} {}", quote(content), quote(path)))
    }

    /// The whole script. The shell reads to the closing brace before it runs any of it.
    fn text(&self) -> String {
        format!("{{\nset -eu\n{}}} </dev/null\n", self.body)
    }

    /// Runs the script, and returns its standard output.
    pub async fn run(self, host: &dyn Host) -> Result<String, Finding> {
        let command =
            Command { argv: vec!["sh".into()], input: Input::Text(self.text()), deadline: self.deadline };
        self.check(host, host.run(command).await?)
    }

    /// Runs the script with a file of the operator's as its standard input.
    /// The script itself is an argument here, so it must hold no secret.
    pub async fn run_on_file(self, host: &dyn Host, file: &Path) -> Result<String, Finding> {
        let argv = vec!["sh".into(), "-euc".into(), self.body.clone()];
        let command = Command { argv, input: Input::File(file.into()), deadline: self.deadline * 5 };
        self.check(host, host.run(command).await?)
    }

    fn check(&self, host: &dyn Host, output: Output) -> Result<String, Finding> {
        if output.succeeded() {
            return Ok(output.stdout);
        }
        let node = host.name();
        let code = if output.stderr.contains("No space left on device") {
            Code::DiskFull
        } else {
            Code::CommandFailed
        };
        let fix =
            format!("Mend what the message names, then apply again. To look around: nodeyard shell {node}");
        Err(Finding::error(code, format!("could not {} on {node}", self.purpose), fix)
            .with_evidence(output.last_words()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Stdio;

    use super::*;

    fn sh(text: &[u8]) -> bool {
        let mut shell =
            std::process::Command::new("sh").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(text).unwrap();
        shell.wait().unwrap().success()
    }

    #[test]
    fn any_text_arrives_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a b/$(c)");
        let content = "it's \"$HOME\" `id` \\n %s\n}\nEOF\n-é";
        assert!(sh(Script::new("test").file(path.to_str().unwrap(), 0o640, content).text().as_bytes()));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_script_that_is_cut_off_does_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let text = Script::new("test").file(path.to_str().unwrap(), 0o600, "x").line("true").text();
        for end in 0..text.rfind('}').unwrap() {
            sh(&text.as_bytes()[..end]);
            assert!(!path.exists(), "cut at {end}");
        }
    }

    #[test]
    fn a_script_stops_at_its_first_failure() {
        assert!(!sh(Script::new("test").file("/dev/null/file", 0o600, "x").line("true").text().as_bytes()));
    }
}
