//! Gathers the facts that the doctor judges, from a node's journal and its containers' logs.
//!
//! It needs no API, since the API is often what is broken.

use std::collections::BTreeMap;

use nodeyard_doctor::{Kubelet, NodeFacts, PodTrouble, pod_trouble};
use nodeyard_model::Finding;
use nodeyard_seams::{Host, Script, quote};

use crate::probes;

/// The pods that the cluster can't do without, by the start of their names.
const OWN_PODS: [&str; 7] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "coredns",
    probes::NAME,
];

/// Prints the kubelet's state. Then, if it has exited twice and isn't steady since, the end of its log;
/// or else what this run of it has lately said about pods.
const KUBELET: &str = r#"eval "$(systemctl show kubelet --property=ActiveState,NRestarts,InvocationID,ExecMainStartTimestampMonotonic)"
read -r uptime _ </proc/uptime
if [ "$NRestarts" -ge 2 ] && { [ "$ActiveState" != active ] || [ $((${uptime%.*} - ExecMainStartTimestampMonotonic / 1000000)) -lt 2 ]; }; then
  echo exiting
  journalctl --quiet --output=cat --lines=60 _SYSTEMD_UNIT=kubelet.service
elif [ "$ActiveState" = active ]; then
  echo running
  journalctl --quiet --output=short-unix --since=-30s "_SYSTEMD_INVOCATION_ID=$InvocationID" |
    grep -E 'Error syncing pod|hostPath type check failed|Could not process manifest' | tail -n 100
elif [ "$ActiveState" = inactive ] && [ -e /var/lib/nodeyard/stages/joined ]; then
  echo stopped
fi"#;

pub async fn facts(host: &dyn Host) -> Result<NodeFacts, Finding> {
    let printed = Script::new("look at the kubelet").line(KUBELET).run(host).await?;
    let mut lines = printed.lines();
    let kubelet = match lines.next() {
        Some("exiting") => Kubelet::Exiting(lines.by_ref().map(String::from).collect()),
        Some("stopped") => Kubelet::Stopped,
        _ => Kubelet::Fine,
    };
    let latest: BTreeMap<_, _> = lines
        .filter_map(|line| Some((line.split_once(' ')?.0.parse::<f64>().ok()?, pod_trouble(line)?)))
        .filter(|(_, trouble)| OWN_PODS.iter().any(|name| trouble.pod.starts_with(name)))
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
