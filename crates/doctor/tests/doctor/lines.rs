//! Lines of the kubelet's journal, put together from its own format strings.
//!
//! Rust's `{:?}` quotes these texts as Go's `%q` does, so each level of nesting is escaped as it really is.

const UID: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f0";

fn journal(source: &str, text: &str) -> String {
    format!("1767225600.123456 demo-cp-1 kubelet[412]: E0101 00:00:00.123400     412 {source}] {text}")
}

/// `pod` has its namespace in front. From `pkg/kubelet/pod_workers.go`.
pub fn sync_error(pod: &str, error: &str) -> String {
    journal(
        "pod_workers.go:1324",
        &format!("\"Error syncing pod, skipping\" err={error:?} pod={pod:?} podUID={UID:?}"),
    )
}

/// From `pkg/kubelet/container/sync_result.go`.
pub fn failed(action: &str, target: &str, reason: &str, message: &str) -> String {
    format!("failed to {action:?} for {target:?} with {reason}: {message:?}")
}

/// A static pod's container that doesn't start.
pub fn start_error(container: &str, reason: &str, message: &str) -> String {
    sync_error(
        &format!("kube-system/{container}-demo-cp-1"),
        &failed("StartContainer", container, reason, message),
    )
}

pub fn crash_loop(container: &str) -> String {
    let pod = format!("{container}-demo-cp-1_kube-system({UID})");
    start_error(
        container,
        "CrashLoopBackOff",
        &format!("back-off 10s restarting failed container={container} pod={pod}"),
    )
}

pub fn sandbox_error(pod: &str, cause: &str) -> String {
    let full = format!("{pod}_kube-system({UID})");
    let message =
        format!("Failed to create sandbox for pod {full:?}: rpc error: code = Unknown desc = {cause}");
    sync_error(
        &format!("kube-system/{pod}"),
        &failed("CreatePodSandbox", &full, "CreatePodSandboxError", &message),
    )
}

/// From `nestedpendingoperations.go` and `operation_executor.go`, under `pkg/volume/util`.
pub fn mount_error(pod: &str, cause: &str) -> String {
    let volume = format!("kubernetes.io/host-path/{UID}-audit");
    let operation = format!("{{volumeName:{volume} podName:{UID} nodeName:}}");
    let text = format!(
        "Operation for {operation:?} failed. No retries permitted until 2026-01-01 00:00:00.6 +0000 UTC m=+3.1 \
         (durationBeforeRetry 500ms). Error: MountVolume.SetUp failed for volume \"audit\" \
         (UniqueName: {volume:?}) pod {pod:?} (UID: {UID:?}) : {cause}"
    );
    journal("nestedpendingoperations.go:348", &text)
}

/// From `pkg/kubelet/config/file.go`.
pub fn manifest_error(file: &str, error: &str) -> String {
    let path = format!("/etc/kubernetes/manifests/{file}");
    journal("file.go:187", &format!("\"Could not process manifest file\" err={error:?} path={path:?}"))
}

pub fn log(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|&line| line.into()).collect()
}
