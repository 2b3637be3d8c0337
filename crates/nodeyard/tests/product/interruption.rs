//! `kill -9` on real clusters. The engine's own tests cut at every side effect, on machines in memory.

use std::time::Duration;

use crate::sandbox::{Sandbox, cluster_file};
use crate::user::kill;

fn kill_after(sandbox: &Sandbox, line: &str, delay_ms: u64) {
    let apply = sandbox.apply_until(line);
    std::thread::sleep(Duration::from_millis(delay_ms));
    kill(apply);
}

#[test]
fn apply_killed_again_and_again_still_converges() {
    let sandbox = Sandbox::new("1.34");
    let before = sandbox.host_state();
    sandbox.write("cluster.yaml", &cluster_file("killed", "1.34", 3, 1, ""));
    for (line, delay_ms) in [
        ("create the network", 10),
        ("create the machine", 20),
        ("booting", 150),
        ("write keys and settings", 100),
        ("found etcd", 100),
        ("start etcd", 100),
        ("start the control plane", 500),
        ("set labels and taints", 0),
        ("waiting for kubeadm", 300),
        ("waiting for a pod on every node", 0),
    ] {
        kill_after(&sandbox, line, delay_ms);
    }
    sandbox.apply().exits(0);
    sandbox.use_cluster("killed");
    sandbox.deploy_web();
    assert_eq!(sandbox.nodeyard(&["plan", "--json"]).json()["steps"], serde_json::json!([]));
    assert_eq!(
        sandbox.kubectl("-n kube-system get pods,services -l app.kubernetes.io/name -o name").text(),
        ""
    );
    sandbox.destroy_cleanly("killed", &before);
}

#[test]
fn destroy_after_a_killed_apply_leaves_nothing() {
    let sandbox = Sandbox::new("1.34");
    let before = sandbox.host_state();
    sandbox.write("cluster.yaml", &cluster_file("killed", "1.34", 1, 2, ""));
    for (line, delay_ms) in
        [("booting", 0), ("booting", 15), ("booting", 40), ("booting", 200), ("start etcd", 0)]
    {
        kill_after(&sandbox, line, delay_ms);
        sandbox.destroy_cleanly("killed", &before);
    }
}
