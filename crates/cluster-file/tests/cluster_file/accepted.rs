//! Files as people save and type them.

use nodeyard_cluster_file::template;
use nodeyard_model::{Role, Source};
use serde_json::json;

use crate::{BASE, accepted, base_and, base_passing, base_with};

#[test]
fn other_spellings_of_a_file_give_the_same_cluster() {
    let flow = "{apiVersion: nodeyard/v1, name: demo, kubernetes: {version: 1.34},
        pools: [{name: cp, role: control-plane, provider: local, count: 3}]}";
    for file in [
        BASE.replace('\n', "\r\n"),
        BASE.replace('\n', "\r"),
        BASE.replace('\n', " \t# a “comment”\n"),
        BASE.replace(": ", ":\t"),
        format!("\u{feff}{BASE}"),
        format!("%YAML 1.2\n---\n{BASE}...\n"),
        format!("---\n{BASE}---\n"),
        BASE.trim_end().into(),
        flow.into(),
        base_with("\"1.34\"", "1.34"),
        base_with("\"1.34\"", "v1.34"),
        base_with("\"1.34\"", "!!str 1.34"),
        base_with("count: 3", "count: \"3\""),
        base_with("control-plane", "Control-Plane"),
        base_with("control-plane", "controlplane"),
        base_with("control-plane", "control_plane"),
        base_with("local", "LOCAL"),
        base_and("    labels:\n    taints: ~\n    namePattern: null\nnetwork:\napi: {address: }"),
        base_and("network: {dnsDomain: Cluster.Local.}\nsoftware: {mirrors: {github: HTTPS://GitHub.com/}}"),
    ] {
        assert_eq!(accepted(&file), accepted(BASE), "{file}");
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let spec = accepted(base_and(
        "  - &web {name: web, role: Worker, provider: local, count: 2, labels: &labels {a: b}}
  - {name: db, <<: [{count: 0}, *web], labels: {<<: *labels, c: d}}",
    ));
    let db = &spec.pools[2];
    assert_eq!((db.name.as_str(), db.role, db.count), ("db", Role::Worker, 0));
    assert_eq!(json!(db.labels), json!({"a": "b", "c": "d"}));
}

#[test]
fn names_and_labels_keep_their_own_text() {
    let spec = accepted(
        base_and("    labels: {a: true, b: 1.10, 007: 0x1F, empty: , c: null}").replace("demo", "007"),
    );
    assert_eq!(spec.name.as_str(), "007");
    assert_eq!(
        json!(spec.pools[0].labels),
        json!({"a": "true", "b": "1.10", "007": "0x1F", "empty": "", "c": "null"})
    );
}

#[test]
fn settings_to_pass_on_keep_their_yaml_types() {
    let spec = accepted(base_passing(
        "kubelet: {a: [110, -1, 0o17, 0x1f, 1.5, 1e3, True, ~], b: ['110', yes, 1.2.3, inf, 10%, '“x”'], '<<': 1}",
    ));
    let expected = json!({
        "a": [110, -1, 15, 31, 1.5, 1000.0, true, null],
        "b": ["110", "yes", "1.2.3", "inf", "10%", "“x”"],
        "<<": 1,
    });
    assert_eq!(json!(spec.kubernetes.kubelet), expected);
}

#[test]
fn both_forms_of_extra_args_become_kubeadms_list() {
    let list = json!({"extraArgs": [{"name": "a", "value": "1.10"}, {"name": "b", "value": "true"}]});
    for arguments in ["{--a: 1.10, b: true}", "[{name: --a, value: 1.10}, {name: b, value: true}]"] {
        let part = format!("{{extraArgs: {arguments}}}");
        let spec = accepted(base_passing(&format!(
            "kubeadm: {{apiServer: {part}, controllerManager: {part}, scheduler: {part}, etcd: {{local: {part}}}}}"
        )));
        let expected =
            json!({"apiServer": list, "controllerManager": list, "scheduler": list, "etcd": {"local": list}});
        assert_eq!(json!(spec.kubernetes.kubeadm), expected);
    }
}

#[test]
fn an_empty_kubeadm_section_replaces_nothing() {
    let spec = accepted(base_passing("kubeadm: {etcd: , apiServer: {extraArgs: }}"));
    assert_eq!(json!(spec.kubernetes.kubeadm), json!({"apiServer": {}}));
}

#[test]
fn addresses_and_names_are_normalised() {
    let spec = accepted(base_and(
        "api: {loadBalancer: LB.example.com, extraNames: ['*.Example.com', 10.0.0.1, 'FD00::1']}",
    ));
    let expected = json!({"loadBalancer": "lb.example.com:6443", "extraNames": ["*.example.com", "10.0.0.1", "fd00::1"]});
    assert_eq!(json!(spec.api), expected);
}

#[test]
fn values_at_their_limits_are_accepted() {
    for more in [
        "network: {pods: 11.0.0.0/8, services: 10.96.0.0/28}",
        "network: {pods: 10.244.0.0/22}\n",
        "api: {address: 172.30.5.4}\nlocal: {subnet: 172.30.5.0/24}",
        "api: {address: 172.30.5.254}\nlocal: {subnet: 172.30.5.0/24}",
        "  - {name: more, role: control-plane, provider: local, count: 4}",
        "  - {name: w, role: worker, provider: local, count: 97}",
        "    taints: ['a:NoSchedule', 'a:NoExecute']",
        "software: {source: conda-forge, mirrors: {github: https://github.com/}}",
    ] {
        accepted(base_and(more));
    }
}

#[test]
fn the_template_gives_one_control_plane_and_two_workers() {
    for (name, source) in
        [("demo", Source::Upstream), ("null", Source::CondaForge), ("1e3", Source::Upstream)]
    {
        let spec = accepted(template(&name.parse().unwrap(), source.newest_minor(), source));
        assert_eq!((spec.name.as_str(), spec.software.source), (name, Some(source)));
        assert_eq!(spec.kubernetes.version.minor, source.newest_minor());
        let pools: Vec<_> = spec.pools.iter().map(|pool| (pool.role, pool.count)).collect();
        assert_eq!(pools, [(Role::ControlPlane, 1), (Role::Worker, 2)]);
    }
}
