//! One highly available cluster, from its first `apply` to `destroy`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::sandbox::Sandbox;
use crate::user::{NODEYARD, assert_has, eventually, run};

const FILE: &str = "apiVersion: nodeyard/v1
name: life
kubernetes:
  version: '1.34'
  kubeadm: {apiServer: {extraArgs: {event-ttl: 2h}}}
  kubelet: {maxPods: 77}
network: {pods: 10.50.0.0/16, services: 10.60.0.0/20, dnsDomain: life.test}
pools:
  - {name: cp, role: control-plane, provider: local, count: 3}
  - {name: web, role: worker, provider: local, count: 1, labels: {tier: web}}
  - {name: batch, role: worker, provider: local, taints: ['dedicated=batch:NoSchedule']}
";

const PLANES: [&str; 3] = ["life-cp-1", "life-cp-2", "life-cp-3"];

#[test]
fn a_cluster_serves_survives_and_leaves_no_trace() {
    let sandbox = Sandbox::new("1.34");
    let before = sandbox.host_state();
    a_second_apply_is_told_who_holds_the_lock(&sandbox);
    sandbox.use_cluster("life");
    sandbox.deploy_web();
    the_file_is_in_force(&sandbox);
    secrets_are_encrypted_at_rest(&sandbox);
    an_apply_with_nothing_to_do_changes_nothing(&sandbox);
    another_state_folder_recovers_it_and_shares_its_lock(&sandbox);
    the_api_address_outlives_its_holder(&sandbox);
    it_comes_back_after_a_reboot(&sandbox);
    a_wiped_member_founds_nothing(&sandbox);

    sandbox.write("kubeconfig", "");
    sandbox.nodeyard(&["kubeconfig", "life", "--merge"]).exits(0);
    eventually("web", || sandbox.kubectl("get deployments"));
    sandbox.destroy_cleanly("life", &before);
    assert_eq!(sandbox.kubectl("config get-contexts -o name").text(), "");
}

fn a_second_apply_is_told_who_holds_the_lock(sandbox: &Sandbox) {
    sandbox.write("cluster.yaml", FILE);
    let mut first = sandbox.apply_until("create the machine");
    assert_has(&sandbox.apply().exits(1).finding("cluster-locked"), &format!("pid {}", first.id()));
    sandbox.nodeyard(&["destroy", "life", "--yes", "--json"]).exits(1).finding("cluster-locked");
    assert!(first.wait().unwrap().success());
}

fn the_file_is_in_force(sandbox: &Sandbox) {
    assert_eq!(sandbox.kubectl("get nodes -l tier=web -o name").text(), "node/life-web-1");
    // Both other pools have a taint.
    assert_eq!(
        sandbox.kubectl("get pods -o jsonpath={.items[*].spec.nodeName}").text(),
        "life-web-1 life-web-1"
    );
    let node =
        "get node life-batch-1 -o jsonpath={.spec.taints[*].key},{.spec.podCIDR},{.status.capacity.pods}";
    assert_eq!(sandbox.kubectl(node).text(), "dedicated,10.50.4.0/24,77");
    sandbox.on("life-cp-2", "pgrep -f 'kube-apiserver .*--event-ttl=[2]h'").exits(0);
    assert_has(&sandbox.kubectl("exec deployment/web -- cat /etc/resolv.conf").text(), "svc.life.test");

    let status = &sandbox.nodeyard(&["status", "life", "--json"]).exits(0).json()["clusters"][0];
    assert_eq!((&status["state"], &status["nodes"][4]["state"]), (&json!("ready"), &json!("Ready")));
    sandbox.on("life-web-1", "exit 7").exits(7);
    assert_eq!(sandbox.on("life-web-1", "find /etc/kubernetes -name '*.key'").text(), "");
    assert_eq!(sandbox.home().join("state.db").metadata().unwrap().permissions().mode() & 0o077, 0);
}

fn secrets_are_encrypted_at_rest(sandbox: &Sandbox) {
    sandbox.kubectl("create secret generic hidden --from-literal=word=secret-needle").exits(0);
    sandbox.kubectl("create configmap shown --from-literal=word=plain-needle").exits(0);
    eventually("wal", || sandbox.on("life-cp-1", "grep -rl plain-needle /var/lib/etcd"));
    sandbox.on("life-cp-1", "grep -rl secret-needle /var/lib/etcd").exits(1);
}

fn an_apply_with_nothing_to_do_changes_nothing(sandbox: &Sandbox) {
    let look = || {
        let objects = "-n kube-system get lease,secret,configmap nodeyard -o jsonpath={..resourceVersion}";
        let files = "find /etc /var/lib/nodeyard -type f -printf '%p %T@\\n' | sort";
        let store = std::fs::read(sandbox.home().join("state.db")).unwrap();
        (sandbox.kubectl(objects).text(), sandbox.on("life-cp-1", files).text(), store)
    };
    let before = look();
    assert_eq!(sandbox.nodeyard(&["plan", "--json"]).json()["steps"], json!([]));
    assert_eq!(sandbox.apply().exits(0).json()["changed"], false);
    assert!(before == look());
}

fn another_state_folder_recovers_it_and_shares_its_lock(sandbox: &Sandbox) {
    let other = |arguments| sandbox.command(NODEYARD, arguments);
    let other = |arguments| run(other(arguments).env("NODEYARD_HOME", sandbox.path("other laptop")));
    other(&["recover", "--kubeconfig", "kubeconfig"]).exits(0);
    assert_eq!(other(&["apply", "--json"]).exits(0).json()["changed"], false);

    sandbox
        .write("cluster.yaml", &FILE.replace("count: 1, labels: {tier: web}", "count: 2, labels: {zone: a}"));
    let mut growing = sandbox.apply_until("create the machine");
    assert_has(
        &other(&["apply", "--yes", "--json"]).exits(1).finding("cluster-locked"),
        &format!("pid {}", growing.id()),
    );
    assert!(growing.wait().unwrap().success());
    assert_eq!(
        sandbox.kubectl("get nodes -l zone=a,!tier -o name").text(),
        "node/life-web-1\nnode/life-web-2"
    );
    // It learns of the new node from the cluster's copy of the record.
    assert_eq!(other(&["apply", "--json"]).exits(0).json()["changed"], false);
}

fn the_api_address_outlives_its_holder(sandbox: &Sandbox) {
    let holds = |node: &&str| sandbox.on(node, "ip -o -4 address show eth0 | grep /32").status == Some(0);
    let holders: Vec<_> = PLANES.into_iter().filter(holds).collect();
    assert_eq!(holders.len(), 1);
    sandbox.pull_plug(&sandbox.cluster_ids()[0], holders[0]);
    eventually("created", || {
        sandbox.kubectl(&format!("create configmap after-{}", jiff::Timestamp::now().as_millisecond()))
    });
    assert_eq!(sandbox.nodeyard(&["status", "--json"]).json()["clusters"][0]["state"], "degraded");
    sandbox.apply().exits(0);
    assert_eq!(PLANES.into_iter().filter(holds).count(), 1);
}

fn it_comes_back_after_a_reboot(sandbox: &Sandbox) {
    sandbox.reboot(&sandbox.cluster_ids()[0]);
    assert_eq!(sandbox.nodeyard(&["status", "--json"]).json()["clusters"][0]["state"], "stopped");
    sandbox.apply().exits(0);
    assert_eq!(sandbox.kubectl("get secret hidden -o jsonpath={.data.word}").text(), "c2VjcmV0LW5lZWRsZQ==");
    sandbox.assert_web_serves();
}

fn a_wiped_member_founds_nothing(sandbox: &Sandbox) {
    crate::failures::wipe_etcd(sandbox, "life-cp-1");
    assert_has(&sandbox.apply().exits(1).finding("etcd-data-lost"), "life-cp-1");
}
