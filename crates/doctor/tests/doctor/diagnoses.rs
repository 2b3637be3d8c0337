//! `diagnose`: which facts are causes, and which are only signs.

use nodeyard_doctor::{Diagnosis, Kubelet, NodeFacts, PodTrouble, diagnose, pod_trouble};
use nodeyard_model::{Code, Finding, Severity};

use crate::lines::{crash_loop, log, mount_error, start_error, sync_error};

const BAD_FLAG: &str = "Error: unknown flag: --no-such-flag";
const ETCD_AWAY: &str = "F0101 00:00:20.000000       1 instance.go:232] Error creating leases: \
                         error creating storage factory: context deadline exceeded";
const API_AWAY: &str = r#"E0101 00:00:20.000000       1 server.go:310] "Leaderelection lost""#;

fn node(kubelet: Kubelet, pods: Vec<PodTrouble>) -> NodeFacts {
    NodeFacts { node: "demo-cp-1".parse().unwrap(), kubelet, pods }
}

fn crashing(container: &str, lines: &[&str]) -> PodTrouble {
    PodTrouble { log: log(lines), ..pod_trouble(&crash_loop(container)).unwrap() }
}

fn of_pods(pods: Vec<PodTrouble>, awaited: Option<&str>) -> Diagnosis {
    diagnose(&[node(Kubelet::Fine, pods)], awaited)
}

#[track_caller]
fn only_cause(diagnosis: &Diagnosis, code: Code, summary: &str) -> Finding {
    let [cause] = &diagnosis.causes[..] else { panic!("{diagnosis:#?}") };
    assert_eq!((cause.code, cause.severity, cause.summary.as_str()), (code, Severity::Error, summary));
    cause.clone()
}

#[test]
fn a_healthy_or_starting_node_raises_no_alarm() {
    assert_eq!(of_pods(vec![], Some("etcd")), Diagnosis::default());
    let starting = pod_trouble(&sync_error("kube-system/coredns-1", "network is not ready")).unwrap();
    let signs = vec!["coredns-1 on demo-cp-1: network is not ready".into()];
    assert_eq!(of_pods(vec![starting], Some("coredns-1")), Diagnosis { causes: vec![], signs });
}

#[test]
fn a_crashing_container_is_reported_in_its_own_words() {
    let diagnosis = of_pods(vec![crashing("kube-apiserver", &[BAD_FLAG, "Usage:"])], None);
    let cause = only_cause(&diagnosis, Code::ContainerCrashing, "kube-apiserver on demo-cp-1 keeps exiting");
    assert_eq!(cause.evidence, [BAD_FLAG]);
    assert!(
        cause.fix.contains("kubernetes.kubeadm")
            && cause.fix.contains("kube-system_kube-apiserver-demo-cp-1_*")
    );
}

#[test]
fn a_container_that_left_no_log_is_reported_in_the_kubelets_words() {
    let diagnosis = of_pods(vec![crashing("kube-proxy", &[])], None);
    let cause = only_cause(&diagnosis, Code::ContainerCrashing, "kube-proxy on demo-cp-1 keeps exiting");
    assert!(cause.evidence[0].contains("CrashLoopBackOff") && cause.fix.contains("kubernetes.kubeProxy"));
}

#[test]
fn what_exits_for_want_of_etcd_or_the_api_is_folded_under_the_cause() {
    let pods = vec![
        crashing("kube-scheduler", &[API_AWAY]),
        crashing("kube-apiserver", &[ETCD_AWAY]),
        crashing("etcd", &["flag provided but not defined: -no-such-flag"]),
    ];
    let diagnosis = of_pods(pods, None);
    only_cause(&diagnosis, Code::ContainerCrashing, "etcd on demo-cp-1 keeps exiting");
    let signs = [("kube-apiserver", ETCD_AWAY), ("kube-scheduler", API_AWAY)];
    assert_eq!(diagnosis.signs, signs.map(|(pod, words)| format!("{pod}-demo-cp-1 on demo-cp-1: {words}")));
}

#[test]
fn an_exit_for_want_of_a_dependency_is_a_fault_only_in_the_awaited_container() {
    let pods = || vec![crashing("kube-apiserver", &[ETCD_AWAY]), crashing("kube-scheduler", &[API_AWAY])];
    assert_eq!(of_pods(pods(), None).causes, []);
    assert_eq!(of_pods(pods(), Some("etcd")).causes, []);
    let diagnosis = of_pods(pods(), Some("kube-apiserver"));
    only_cause(&diagnosis, Code::ContainerCrashing, "kube-apiserver on demo-cp-1 keeps exiting");
}

#[test]
fn a_passing_error_before_the_fatal_one_does_not_excuse_it() {
    let refused =
        r#"E0101 00:00:00.100000       1 reflector.go:205] "Failed to watch" err="connection refused""#;
    assert_eq!(of_pods(vec![crashing("kube-scheduler", &[refused, BAD_FLAG])], None).causes.len(), 1);
}

#[test]
fn a_missing_image_and_a_refused_pod_are_causes() {
    let no_image = pod_trouble(&start_error("etcd", "ErrImagePull", "dial tcp: i/o timeout")).unwrap();
    let summary = "demo-cp-1 has no image for etcd, and can't pull it";
    assert!(
        only_cause(&of_pods(vec![no_image], None), Code::ImageMissing, summary).evidence[0]
            .contains("timeout")
    );

    let refused =
        pod_trouble(&mount_error("etcd-demo-cp-1", "hostPath type check failed: /a is not a file")).unwrap();
    let summary = "etcd-demo-cp-1 on demo-cp-1 can't be started";
    assert!(
        only_cause(&of_pods(vec![refused], None), Code::ContainerCrashing, summary).evidence[0]
            .contains("/a")
    );
}

#[test]
fn a_container_is_judged_once_on_each_node_by_its_latest_trouble() {
    let mended = node(Kubelet::Fine, vec![crashing("etcd", &[BAD_FLAG]), crashing("etcd", &[ETCD_AWAY])]);
    let broken = vec![crashing("etcd", &[BAD_FLAG]); 2];
    let other = NodeFacts { node: "demo-cp-2".parse().unwrap(), ..node(Kubelet::Fine, broken) };
    only_cause(&diagnose(&[mended, other], None), Code::ContainerCrashing, "etcd on demo-cp-2 keeps exiting");
}

#[test]
fn a_kubelet_that_is_stopped_or_keeps_exiting_is_a_cause() {
    let stopped = diagnose(&[node(Kubelet::Stopped, vec![])], None);
    let cause = only_cause(&stopped, Code::KubeletFailing, "the kubelet on demo-cp-1 is stopped");
    assert!(cause.fix.ends_with("nodeyard shell demo-cp-1 -- systemctl start kubelet"));

    let fatal = r#"E0101 00:00:00.100000     412 run.go:72] "command failed" err="failed to validate kubelet configuration""#;
    let exiting =
        diagnose(&[node(Kubelet::Exiting(log(&[fatal, "Flag --x has been deprecated"])), vec![])], None);
    assert_eq!(
        only_cause(&exiting, Code::KubeletFailing, "the kubelet on demo-cp-1 keeps exiting").evidence,
        [fatal]
    );
}
