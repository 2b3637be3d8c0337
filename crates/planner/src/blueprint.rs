//! Decides the record: every name, address, label and taint.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use nodeyard_model::record::RECORD_FORMAT;
use nodeyard_model::spec::{LOCAL_FIRST_NODE, NODE_POD_PREFIX};
use nodeyard_model::{
    ClusterId, ClusterSpec, Code, Finding, Machine, Milestone, Name, Node, Observation, Pool, Record, Role,
    Software, Stage, Taint, TaintEffect, overlaps,
};

use crate::addresses;

/// The label and the taint by which Kubernetes knows a control plane.
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The record of a cluster of which nothing exists.
pub fn draft(
    spec: &ClusterSpec,
    stored: Option<&Record>,
    seen: &Observation,
    new_id: ClusterId,
) -> Result<Record, Finding> {
    let (source, version) = seen.release.ok_or_else(|| Finding::internal("the version was not resolved"))?;
    let id = stored.map_or(new_id, |record| record.id);
    let site = addresses::local_site(spec, &seen.site)?;
    let mut record = Record {
        format: RECORD_FORMAT,
        id,
        revision: stored.map_or(0, |record| record.revision),
        milestone: Milestone::Planned,
        spec: spec.clone(),
        software: Software::pin(spec, source, version),
        api: addresses::api_endpoint(spec, id, &site),
        local: Some(site),
        nodes: vec![],
    };
    record.nodes = nodes(&record, seen)?;
    Ok(record)
}

/// The record of an existing cluster under a new file. Its nodes keep their addresses.
pub fn revise(spec: &ClusterSpec, built: &Record, seen: &Observation) -> Result<Record, Finding> {
    let mut record = Record { spec: spec.clone(), ..built.clone() };
    record.nodes = nodes(&record, seen)?;
    // An old copy of the state folder may not know that the datastore was founded, but the nodes do.
    let ran_datastore = |machine: &Machine| matches!(machine, Machine::Running(state) if state.stages.contains_key(&Stage::Datastore));
    if seen.machines.values().any(ran_datastore) {
        record.milestone = record.milestone.max(Milestone::Founded);
    }
    Ok(record)
}

/// The nodes that a file asks for, control planes first.
pub fn wanted(spec: &ClusterSpec) -> impl Iterator<Item = (Name, &Pool)> {
    let pools = [Role::ControlPlane, Role::Worker]
        .map(|role| spec.pools.iter().filter(move |pool| pool.role == role));
    pools.into_iter().flatten().flat_map(move |pool| {
        (1..=pool.count).filter_map(move |number| Some((pool.node_name(&spec.name, number).ok()?, pool)))
    })
}

/// The nodes of `record.spec`, where those already in `record.nodes` keep what they have.
fn nodes(record: &Record, seen: &Observation) -> Result<Vec<Node>, Finding> {
    let spec = &record.spec;
    let site =
        record.local.as_ref().ok_or_else(|| Finding::internal("the record has no place for machines"))?;
    let existing: BTreeMap<_, _> = record.nodes.iter().map(|node| (&node.name, node)).collect();

    // Nodes that someone joined by hand have addresses and pod ranges too.
    let registered = || seen.cluster.known().into_iter().flat_map(|cluster| cluster.nodes.values());
    let api = record.api.host_port().host.parse().ok();
    let ours = record.nodes.iter().map(|node| node.address.addr());
    let taken: BTreeSet<_> = ours.chain(registered().filter_map(|node| node.address)).chain(api).collect();
    let mut free_addresses =
        (LOCAL_FIRST_NODE..u8::MAX).map(|last| site.address(last)).filter(|a| !taken.contains(a));
    let ours = record.nodes.iter().map(|node| node.pod_range);
    let taken: BTreeSet<_> = ours.chain(registered().filter_map(|node| node.pod_range)).collect();
    let slices = spec.network.pods.subnets(NODE_POD_PREFIX).into_iter().flatten();
    // The controller manager can be set to hand out slices of another size.
    let odd: Vec<_> = taken.iter().filter(|range| range.prefix_len() != NODE_POD_PREFIX).collect();
    let mut free_pod_ranges =
        slices.filter(|range| !taken.contains(range) && !odd.iter().any(|odd| overlaps(**odd, *range)));

    let has_workers = wanted(spec).any(|(_, pool)| pool.role == Role::Worker);
    wanted(spec)
        .map(|(name, pool)| {
            let exhausted = |range: Ipv4Net| {
                Finding::error(
                    Code::NetworkOverlap,
                    format!("{range} has no room for {name}"),
                    "Ask for fewer nodes.",
                )
            };
            let (address, pod_range) = match existing.get(&name) {
                Some(node) => (node.address, node.pod_range),
                None => {
                    let address = free_addresses.next().ok_or_else(|| exhausted(site.subnet))?;
                    let pod_range = free_pod_ranges.next().ok_or_else(|| exhausted(spec.network.pods))?;
                    (Ipv4Net::new_assert(address, site.subnet.prefix_len()), pod_range)
                }
            };
            let (labels, taints) = marks(pool, has_workers);
            let (role, provider) = (pool.role, pool.provider);
            Ok(Node { name, pool: pool.name.clone(), role, provider, address, pod_range, labels, taints })
        })
        .collect()
}

/// A pool's labels and taints, with those that kubeadm gives a control plane.
fn marks(pool: &Pool, has_workers: bool) -> (BTreeMap<String, String>, Vec<Taint>) {
    let (mut labels, mut taints) = (pool.labels.clone(), pool.taints.clone());
    if pool.role == Role::ControlPlane {
        labels.insert(CONTROL_PLANE.into(), String::new());
        if has_workers {
            labels.entry(NO_LOAD_BALANCERS.into()).or_default();
            taints.retain(|taint| taint.key != CONTROL_PLANE || taint.effect != TaintEffect::NoSchedule);
            taints.push(Taint {
                key: CONTROL_PLANE.into(),
                value: String::new(),
                effect: TaintEffect::NoSchedule,
            });
        }
    }
    taints.sort();
    (labels, taints)
}
