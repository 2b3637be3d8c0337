//! What the commands do without a cluster.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::sandbox::cluster_file;
use crate::user::{NODEYARD, User, assert_has, run};

fn user_with_file() -> User {
    let user = User::new();
    user.write("cluster.yaml", &cluster_file("demo", "1.34", 3, 3, "software: {source: conda-forge}"));
    user
}

#[test]
fn init_writes_a_file_that_validates_and_never_overwrites() {
    let user = User::new();
    assert_has(&user.nodeyard(&["init"]).text(), "nodeyard apply");
    let spec = user.nodeyard(&["validate", "--json"]).exits(0).json();
    assert_eq!(spec["network"]["pods"], "10.244.0.0/16");

    user.write("cluster.yaml", "mine");
    assert_has(&user.nodeyard(&["init"]).exits(2).stderr, "exists");
    assert_eq!(std::fs::read_to_string(user.path("cluster.yaml")).unwrap(), "mine");
}

#[test]
fn init_without_micromamba_picks_the_newest_upstream_version() {
    let user = User::new();
    let file = run(user.command(NODEYARD, &["init", "-f", "-"]).env("PATH", "/nonexistent")).text();
    assert_has(&file, "source: upstream");
    assert_has(&file, "version: \"1.37\"");
}

#[test]
fn a_bad_file_exits_with_2_and_shows_every_mistake_in_its_place() {
    let user = User::new();
    user.write("cluster.yaml", &cluster_file("demo", "1.20", 2, 0, "netwrk: {}"));
    for command in ["validate", "plan", "apply"] {
        let ran = user.nodeyard(&[command]).exits(2);
        assert_eq!(ran.stdout, "");
        for part in ["cluster.yaml:4:", "cluster.yaml:7:", "cluster.yaml:8:", "network"] {
            assert_has(&ran.stderr, part);
        }
        assert_eq!(
            user.nodeyard(&[command, "--json"]).exits(2).json()["findings"].as_array().unwrap().len(),
            3
        );
    }
    assert_has(&user.nodeyard(&["validate", "-f", "absent.yaml"]).exits(2).stderr, "nodeyard init");
    assert_has(&user.nodeyard(&["validate", "-f", "/dev/zero"]).exits(2).stderr, "larger than the limit");
}

#[test]
fn plan_says_the_same_twice_and_writes_nothing() {
    let user = user_with_file();
    let plan = user.nodeyard(&["plan", "--json"]).exits(0).json();
    assert_eq!(plan, user.nodeyard(&["plan", "--json"]).json());
    assert_eq!(plan["version"], "1.34.3");
    assert_eq!(plan["steps"].as_array().unwrap().last().unwrap()["action"], "verify");
    let text = user.nodeyard(&["plan"]).text();
    assert_has(&text, "enforces no NetworkPolicy");
    assert_has(&text, "demo-worker-3");
    assert!(!user.home().exists());
}

#[test]
fn plan_marks_an_untested_version() {
    let user = User::new();
    // Nothing listens there, and an exact version needs no look-up.
    let mirror = "software: {mirrors: {kubernetes: 'http://127.0.0.1:9'}}";
    user.write("cluster.yaml", &cluster_file("demo", "1.37.1", 1, 0, mirror));
    assert_has(&user.nodeyard(&["plan", "--json"]).exits(0).finding("version-untested"), "warning");
}

#[test]
fn apply_without_a_terminal_shows_the_plan_and_does_not_prompt() {
    let user = user_with_file();
    let ran = user.nodeyard(&["apply"]).exits(2);
    assert_has(&ran.stderr, "create the machine");
    assert_has(&ran.stderr, "--yes");
    assert_eq!(user.nodeyard(&["status", "--json"]).json()["clusters"], json!([]));
}

#[test]
fn apply_on_a_terminal_asks_and_takes_no_for_an_answer() {
    let user = user_with_file();
    let typed = format!("echo n | script --quiet --return --command '{NODEYARD} apply' /dev/null");
    assert_has(&run(&mut user.command("sh", &["-c", &typed])).exits(1).stdout, "Apply this plan? [y/N]");
    assert_eq!(user.nodeyard(&["status", "--json"]).json()["clusters"], json!([]));
}

#[test]
fn without_root_or_mmdebstrap_it_says_what_to_do() {
    let user = user_with_file();
    // Another user may not be able to reach the build folder.
    run(&mut user.command("cp", &[NODEYARD, "nodeyard"])).exits(0);
    std::fs::set_permissions(user.path("."), PermissionsExt::from_mode(0o777)).unwrap();
    let mut apply = user.command(user.path("nodeyard"), &["apply", "--yes"]);
    apply.uid(65534).gid(65534).env("PATH", "/nonexistent").env("NODEYARD_CACHE", user.path("cache"));
    let said = run(&mut apply).exits(1).stderr;
    for part in ["root-required", "sudo", "tool-missing", "apt-get install mmdebstrap"] {
        assert_has(&said, part);
    }
}

#[test]
fn an_unknown_name_is_a_finding() {
    let user = User::new();
    for command in [&["status", "x"][..], &["kubeconfig", "x"], &["destroy", "x", "--yes"], &["shell", "x"]] {
        user.nodeyard(&[&["--json"], command].concat()).exits(1).finding("cluster-unknown");
    }
    user.nodeyard(&["status", "../x"]).exits(2);
    assert_has(&user.nodeyard(&["apply", "--json", "--bogus"]).exits(2).finding("bad-usage"), "--bogus");
}

#[test]
fn bash_completes_commands() {
    let user = User::new();
    user.write("completions", &user.nodeyard(&["completions", "bash"]).text());
    let press_tab = r#". ./completions; COMP_WORDS=(nodeyard ku) COMP_CWORD=1; _nodeyard nodeyard ku nodeyard; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&mut user.command("bash", &["-c", press_tab])).text(), "kubeconfig");
}
