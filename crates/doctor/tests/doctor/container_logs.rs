//! `own_error`: the line in which a program says why it exited.

use nodeyard_doctor::own_error;

use crate::lines::log;

const INFO: &str = "I0101 00:00:00.100000       1 server.go:150] Version: v1.34.3";
const ERROR: &str = r#"E0101 00:00:00.200000       1 reflector.go:205] "Failed to watch" err="EOF""#;

#[test]
fn a_fatal_line_wins_over_the_errors_and_the_usage_around_it() {
    for fatal in [
        "Error: unknown flag: --no-such-flag",
        r#"E0101 00:00:01.000000       1 run.go:72] "command failed" err="unknown authorization mode""#,
        "F0101 00:00:20.000000       1 instance.go:232] Error creating leases: context deadline exceeded",
        "panic: runtime error: invalid memory address or nil pointer dereference",
        "flag provided but not defined: -no-such-flag",
        r#"invalid value "lots" for flag -quota-backend-bytes: parse error"#,
        r#"invalid boolean value "maybe" for -client-cert-auth: parse error"#,
        r#"{"level":"fatal","caller":"etcdmain/etcd.go:204","msg":"discovery failed","error":"address in use"}"#,
        r#"{"level":"panic","caller":"backend/backend.go:189","msg":"failed to open database"}"#,
        r#"[FATAL] plugin/loop: Loop (127.0.0.1:40000 -> :53) detected for zone ".""#,
    ] {
        assert_eq!(own_error(&log(&[INFO, ERROR, fatal, ERROR, "Usage:", ""])).as_deref(), Some(fatal));
    }
}

#[test]
fn of_several_runs_in_one_log_the_last_counts() {
    assert_eq!(own_error(&log(&["Error: first", INFO, "Error: second", INFO])).unwrap(), "Error: second");
}

#[test]
fn without_a_fatal_line_the_last_error_counts_and_then_the_last_line() {
    let etcd = r#"{"level":"error","msg":"cannot listen"}"#;
    assert_eq!(own_error(&log(&[etcd, ERROR, INFO])).unwrap(), ERROR);
    assert_eq!(own_error(&log(&[ERROR, etcd, INFO])).unwrap(), etcd);
    assert_eq!(own_error(&log(&[INFO, "exec format error", " "])).unwrap(), "exec format error");
}

#[test]
fn a_word_that_starts_with_a_levels_letter_is_no_level() {
    let lines =
        log(&[ERROR, "Flag --pod-infra-container-image has been deprecated", "Etcd flags:", "Fé", "E123é"]);
    assert_eq!(own_error(&lines).unwrap(), ERROR);
}

#[test]
fn an_empty_log_has_no_error() {
    assert_eq!(own_error(&[]), None);
    assert_eq!(own_error(&log(&["", "  "])), None);
}

#[test]
fn a_line_is_made_short_and_safe_for_a_terminal() {
    assert_eq!(own_error(&log(&["Error: \u{1b}[2Jgone\r"])).unwrap(), "Error: [2Jgone");
    assert_eq!(own_error(&["é".repeat(600)]).unwrap(), "é".repeat(600));
    assert_eq!(own_error(&["é".repeat(601)]).unwrap(), "é".repeat(600) + "…");
}

#[test]
fn fields_that_tabs_divide_stay_apart() {
    assert_eq!(
        own_error(&log(&["fatal\tetcdmain/etcd.go:204\tdiscovery failed"])).unwrap(),
        "fatal etcdmain/etcd.go:204 discovery failed"
    );
}
