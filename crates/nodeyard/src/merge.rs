//! Adds a cluster to the user's own kubeconfig, and takes it out again.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nodeyard_model::{Code, Finding};
use nodeyard_seams::cache::file_error;
use serde_json::{Value, json};

use crate::context::{sudo_user, variable};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CURRENT: &str = "current-context";

/// The file whose settings win for kubectl.
pub fn users_kubeconfig() -> Result<PathBuf, Finding> {
    let listed = variable("KUBECONFIG").unwrap_or_default();
    let first = std::env::split_paths(&listed).find(|path| !path.as_os_str().is_empty());
    let home = || sudo_user().map(|user| user.dir).or_else(|| variable("HOME"));
    let path = first.or_else(|| Some(home()?.join(".kube/config")));
    path.ok_or_else(|| Finding::error(Code::BadUsage, "HOME is not set", "Set HOME or KUBECONFIG."))
}

pub fn to_yaml(kubeconfig: &Value) -> Result<String, Finding> {
    serde_saphyr::to_string(kubeconfig)
        .map_err(|error| Finding::internal("could not write YAML").caused_by(&error))
}

/// Puts the entries of `ours` in place of those with the same names, and makes its context the current one.
pub fn add(path: &Path, ours: &Value) -> Result<(), Finding> {
    let mut theirs = read(path)?.unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}));
    for list in LISTS {
        theirs[list] = others(&theirs, list, ours).chain(entries(ours, list)).cloned().collect();
    }
    theirs[CURRENT] = ours[CURRENT].clone();
    write(path, &theirs)
}

/// Removes what [`add`] put there, and returns whether there was any. The same certificate authority is
/// the proof that the entries are this cluster's.
pub fn remove(path: &Path, ours: &Value) -> Result<bool, Finding> {
    let Some(mut theirs) = read(path)? else { return Ok(false) };
    let identity =
        |entry: &Value| [entry["name"].clone(), entry["cluster"]["certificate-authority-data"].clone()];
    if !entries(&theirs, "clusters").any(|entry| identity(entry) == identity(&ours["clusters"][0])) {
        return Ok(false);
    }
    for list in LISTS {
        theirs[list] = others(&theirs, list, ours).cloned().collect();
    }
    if theirs[CURRENT] == ours[CURRENT] {
        theirs[CURRENT] = "".into();
    }
    write(path, &theirs).map(|()| true)
}

fn entries<'a>(kubeconfig: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    kubeconfig[list].as_array().into_iter().flatten()
}

fn others<'a>(theirs: &'a Value, list: &'a str, ours: &'a Value) -> impl Iterator<Item = &'a Value> {
    entries(theirs, list).filter(move |entry| entry["name"] != ours[list][0]["name"])
}

fn read(path: &Path) -> Result<Option<Value>, Finding> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| file_error("read", path, &error))?,
    };
    let not_one = |place: String| {
        let summary = format!("{}{place} is not a kubeconfig, so it was left alone", path.display());
        Finding::error(Code::StateUnusable, summary, "Mend the file, or set KUBECONFIG to another.")
    };
    // The parser's own message would quote the file, and so its keys.
    let parsed: Value = serde_saphyr::from_str(&text)
        .map_err(|error| not_one(error.location().map(|at| format!(":{}", at.line())).unwrap_or_default()))?;
    let has_lists = LISTS.iter().all(|list| parsed[list].is_array() || parsed[list].is_null());
    match &parsed {
        Value::Null => Ok(None),
        Value::Object(_) if has_lists && (parsed["kind"] == "Config" || parsed["kind"].is_null()) => {
            Ok(Some(parsed))
        }
        _ => Err(not_one(String::new())),
    }
}

/// Replaces the file in one go, for its owner alone. A link to it stays a link.
fn write(path: &Path, kubeconfig: &Value) -> Result<(), Finding> {
    let text = to_yaml(kubeconfig)?;
    let replace = || {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // Under sudo, what is made must be the user's and not root's.
        let (uid, gid) = match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
            Ok(old) => (Some(old.uid()), Some(old.gid())),
            Err(_) => sudo_user().map(|user| (user.uid.as_raw(), user.gid.as_raw())).unzip(),
        };
        if !folder.exists() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            std::os::unix::fs::chown(folder, uid, gid)?;
        }
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        std::os::unix::fs::fchown(&draft, uid, gid)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(target).map(drop).map_err(io::Error::from)
    };
    replace().map_err(|error| file_error("write", path, &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(name: &str, authority: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"exec": {"args": ["yes", "1.10", "007", "a: b"], "env": null}}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        })
    }

    #[test]
    fn adding_twice_and_removing_leaves_the_users_own_entries_and_link() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        let mut own = kubeconfig("work", "A");
        fs::write(&file, format!("\u{feff}{}", to_yaml(&own).unwrap().replace('\n', "\r\n"))).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        let ours = kubeconfig("nodeyard-demo", "B");
        add(&link, &ours).unwrap();
        add(&link, &ours).unwrap();
        let merged = read(&file).unwrap().unwrap();
        assert_eq!(merged["users"], json!([own["users"][0], ours["users"][0]]));
        assert_eq!(merged[CURRENT], "nodeyard-demo");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

        assert!(!remove(&link, &kubeconfig("nodeyard-demo", "another cluster's")).unwrap());
        assert!(remove(&link, &ours).unwrap());
        own[CURRENT] = "".into();
        assert_eq!(read(&file).unwrap(), Some(own));
        assert!(link.is_symlink());
    }

    #[test]
    fn a_file_that_is_no_kubeconfig_is_left_alone_and_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config");
        for text in ["users:\n- token: hunter2\n  [", "- hunter2", "clusters: hunter2", "kind: Pod"] {
            fs::write(&file, text).unwrap();
            let finding = add(&file, &kubeconfig("nodeyard-demo", "B")).unwrap_err();
            assert!(!finding.to_string().contains("hunter2"), "{finding}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
