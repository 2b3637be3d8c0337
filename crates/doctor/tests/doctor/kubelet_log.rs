//! `pod_trouble`: what one line of the kubelet's log says about a pod.

use nodeyard_doctor::{Trouble, pod_trouble};

use crate::lines::{crash_loop, failed, manifest_error, mount_error, sandbox_error, start_error, sync_error};

#[track_caller]
fn kind(line: &str) -> Trouble {
    pod_trouble(line).expect(line).kind
}

#[test]
fn a_crash_loop_names_its_pod_and_container() {
    let line = crash_loop("kube-apiserver");
    assert!(line.contains(
        r#"err="failed to \"StartContainer\" for \"kube-apiserver\" with CrashLoopBackOff: \"back"#
    ));
    let trouble = pod_trouble(&line).unwrap();
    assert_eq!(
        (trouble.pod.as_str(), trouble.container.as_deref(), trouble.kind),
        ("kube-apiserver-demo-cp-1", Some("kube-apiserver"), Trouble::Crashing)
    );
    assert!(
        trouble.message.starts_with(r#"failed to "StartContainer""#) && !trouble.message.contains("podUID")
    );
}

#[test]
fn every_way_of_lacking_an_image_is_recognised() {
    for (reason, message) in [
        ("ErrImagePull", r#"failed to pull and unpack image "registry.k8s.io/etcd:9": not found"#),
        ("ImagePullBackOff", r#"Back-off pulling image "registry.k8s.io/etcd:9""#),
        ("ErrImageNeverPull", r#"Container image "etcd:9" is not present with pull policy of Never"#),
        ("InvalidImageName", r#"Failed to apply default image tag "Etcd:9": invalid reference format"#),
    ] {
        assert_eq!(kind(&start_error("etcd", reason, message)), Trouble::NoImage, "{reason}");
    }
    let pause =
        sandbox_error("etcd-demo-cp-1", r#"failed to get sandbox image "registry.k8s.io/pause:3.10": no"#);
    let trouble = pod_trouble(&pause).unwrap();
    assert_eq!((trouble.kind, trouble.container), (Trouble::NoImage, None));
}

#[test]
fn a_container_that_the_runtime_cannot_start_as_written_is_refused() {
    let runc = "failed to create containerd task: failed to create shim task: OCI runtime create failed: \
                runc create failed: unable to start container process";
    for (cause, expected) in [
        (r#"exec: "etcd": executable file not found in $PATH: unknown"#, Trouble::Refused),
        (
            r#"error during container init: error mounting "/a" to rootfs at "/b": not a directory"#,
            Trouble::Refused,
        ),
        ("error during container init: error setting cgroup config for procHooks process", Trouble::Other),
    ] {
        assert_eq!(
            kind(&start_error("etcd", "RunContainerError", &format!("{runc}: {cause}"))),
            expected,
            "{cause}"
        );
    }
}

#[test]
fn a_host_path_of_the_wrong_type_is_refused() {
    let line =
        mount_error("kube-apiserver-demo-cp-1", "hostPath type check failed: /etc/audit.yaml is not a file");
    let trouble = pod_trouble(&line).unwrap();
    assert_eq!((trouble.pod.as_str(), trouble.kind), ("kube-apiserver-demo-cp-1", Trouble::Refused));
    assert!(trouble.message.starts_with("MountVolume.SetUp") && trouble.message.ends_with("is not a file"));
}

#[test]
fn an_invalid_manifest_is_refused_in_the_kubelets_words() {
    let error = r#"invalid pod: [spec.containers[0].volumeMounts[1].name: Not found: "certs"]"#;
    let trouble = pod_trouble(&manifest_error("etcd.yaml", error)).unwrap();
    assert_eq!(
        (trouble.pod.as_str(), trouble.kind, trouble.message.as_str()),
        ("etcd", Trouble::Refused, error)
    );
}

#[test]
fn what_happens_in_passing_while_a_cluster_starts_is_no_fault() {
    let coredns = "kube-system/coredns-66bc5c9577-x2x4z";
    for line in [
        sync_error(coredns, "network is not ready: container runtime network not ready: NetworkReady=false"),
        sync_error(coredns, "unmounted volumes=[config-volume], unattached volumes=[]: context canceled"),
        sandbox_error(
            "coredns-66bc5c9577-x2x4z",
            r#"failed to setup network for sandbox "ab12": no such file"#,
        ),
        start_error(
            "kube-proxy",
            "CreateContainerConfigError",
            "services have not yet been read at least once",
        ),
    ] {
        assert_eq!(kind(&line), Trouble::Other, "{line}");
    }
}

#[test]
fn other_namespaces_and_other_lines_say_nothing() {
    for line in [
        sync_error("shop/etcd-0", &failed("StartContainer", "etcd", "CrashLoopBackOff", "back-off 10s")),
        mount_error("kube-proxy-x2x4z", "failed to sync configmap cache: timed out waiting for the condition"),
        manifest_error("etcd.yaml.swp", "couldn't parse as pod"),
        r#"E0101 00:00:00.1 412 kubelet.go:3221] "Failed creating a mirror pod" err="EOF" pod="kube-system/etcd-a""#.into(),
    ] {
        assert_eq!(pod_trouble(&line), None, "{line}");
    }
}

#[test]
fn a_line_that_is_cut_short_names_the_right_pod_or_none() {
    let cause = "hostPath type check failed: /é is not a file";
    for line in [crash_loop("etcd"), mount_error("etcd-demo-cp-1", cause)] {
        for (end, _) in line.char_indices() {
            assert!(pod_trouble(&line[..end]).is_none_or(|trouble| trouble.pod == "etcd-demo-cp-1"), "{end}");
        }
    }
}
