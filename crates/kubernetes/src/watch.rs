//! Gathers the facts that the doctor judges, from a node's journal and its containers' logs.
//!
//! It needs no API, since the API is often what is broken.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nodeyard_doctor::{Kubelet, NodeFacts, PodTrouble, pod_trouble};
use nodeyard_model::{Finding, Name};
use nodeyard_seams::{Host, Script, quote};

use crate::probes;

/// The static pods of a control plane, which are named after their node.
const STATIC_PODS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// The other pods that the cluster can't do without, which have a random end to their name.
const ADDON_PODS: [&str; 3] = ["kube-proxy-", "coredns-", probes::NAME];

/// Whether a pod is part of the cluster itself. The user's own may fail as they like.
fn is_own(trouble: &PodTrouble, node: &Name) -> bool {
    let pod = trouble.pod.as_str();
    let component = pod.strip_suffix(node.as_str()).and_then(|rest| rest.strip_suffix('-')).unwrap_or(pod);
    STATIC_PODS.contains(&component) || ADDON_PODS.iter().any(|start| pod.starts_with(start))
}

/// Prints the kubelet's state. Then, if it has exited twice and isn't steady since, the end of its log;
/// or else what this run of it has lately said about pods that it still has.
const KUBELET: &str = r#"eval "$(systemctl show kubelet --property=ActiveState,NRestarts,InvocationID,ExecMainStartTimestampMonotonic)"
read -r uptime _ </proc/uptime
if [ "$NRestarts" -ge 2 ] && { [ "$ActiveState" != active ] || [ $((${uptime%.*} - ExecMainStartTimestampMonotonic / 1000000)) -lt 2 ]; }; then
  echo exiting
  journalctl --quiet --output=cat --lines=60 _SYSTEMD_UNIT=kubelet.service
elif [ "$ActiveState" = active ]; then
  echo running
  journalctl --quiet --output=short-unix "--since=-${seconds}s" "_SYSTEMD_INVOCATION_ID=$InvocationID" |
    grep -E 'Error syncing pod|hostPath type check failed|Could not process manifest' | tail -n 100 |
    while read -r line; do
      uid=${line##*podUID=\"}
      if [ "$uid" = "$line" ] || [ -d "/var/lib/kubelet/pods/${uid%%\"*}" ]; then printf '%s\n' "$line"; fi
    done
elif [ "$ActiveState" = inactive ] && [ -e /var/lib/nodeyard/stages/joined ]; then
  echo stopped
fi"#;

/// A kubelet repeats a lasting trouble well within this time.
const LATELY: Duration = Duration::from_secs(30);

/// The facts of a node, leaving out what was last reported before `since`.
pub async fn facts(host: &dyn Host, since: Instant) -> Result<NodeFacts, Finding> {
    let window = format!("seconds={}", since.elapsed().min(LATELY).as_secs());
    let printed = Script::new("look at the kubelet").line(window).line(KUBELET).run(host).await?;
    let mut lines = printed.lines();
    let kubelet = match lines.next() {
        Some("exiting") => Kubelet::Exiting(lines.by_ref().map(String::from).collect()),
        Some("stopped") => Kubelet::Stopped,
        _ => Kubelet::Fine,
    };
    let latest: BTreeMap<_, _> = lines
        .filter_map(|line| Some((line.split_once(' ')?.0.parse::<f64>().ok()?, pod_trouble(line)?)))
        .filter(|(_, trouble)| is_own(trouble, host.name()))
        .map(|(time, trouble)| ((trouble.pod.clone(), trouble.container.clone()), (time, trouble)))
        .collect();
    let mut pods = Vec::new();
    for (time, trouble) in latest.into_values() {
        pods.extend(if_still_so(host, time, trouble).await?);
    }
    Ok(NodeFacts { node: host.name().clone(), kubelet, pods })
}

/// Adds the container's last log to a trouble that the kubelet reported at `time`, unless it has run since.
async fn if_still_so(host: &dyn Host, time: f64, trouble: PodTrouble) -> Result<Option<PodTrouble>, Finding> {
    let logs = format!("/var/log/pods/kube-system_{}*/*/*.log", quote(&trouble.pod));
    // A program that rejects a flag says so first and then prints its usage, so the start counts too.
    let script = Script::new("read a container's log").line(format!(
        r#"log=$(ls -t {logs} 2>/dev/null | head -n 1)
if [ -n "$log" ] && stat -c %.6Y "$log"; then {{ head -n 5 "$log"; tail -n 80 "$log"; }} | cut -d' ' -f4-; fi"#
    ));
    let printed = script.run(host).await?;
    let mut lines = printed.lines();
    let written = lines.next().and_then(|line| line.parse::<f64>().ok());
    let has_run_since = written.is_some_and(|written| written > time);
    Ok((!has_run_since).then(|| PodTrouble { log: lines.map(String::from).collect(), ..trouble }))
}
