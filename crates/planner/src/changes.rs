//! Edits to the file that can't be applied to a cluster that exists.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use nodeyard_model::name::list;
use nodeyard_model::{
    ApiEndpoint, ClusterSpec, Code, Finding, Milestone, Name, Observation, Record, Role, Software,
};

use crate::blueprint::wanted;

/// One finding for each such edit.
pub fn unsupported(spec: &ClusterSpec, built: &Record, seen: &Observation) -> Vec<Finding> {
    let fix = format!(
        "Undo that edit. Or start afresh, and lose the cluster's data: nodeyard destroy {}",
        spec.name
    );
    let mut findings: Vec<_> = [fixed_values(spec, built), software(spec, built), nodes(spec, built)]
        .concat()
        .into_iter()
        .map(|summary| Finding::error(Code::ChangeUnsupported, summary, &fix))
        .collect();
    if seen.site.isolated && built.local.as_ref().is_some_and(|site| !site.isolated) {
        let summary = format!("{} was made with a way out, and can't be isolated now", spec.name);
        let fix = "Leave out --isolated and NODEYARD_ISOLATED, or destroy the cluster and apply again.";
        findings.push(Finding::error(Code::ChangeUnsupported, summary, fix));
    }
    findings
}

fn fixed<T: PartialEq + Display>(key: &str, was: &T, asked: Option<&T>) -> Option<String> {
    let asked = asked.filter(|asked| *asked != was)?;
    Some(format!("{key} is fixed at creation: the cluster has {was}, and the file says {asked}"))
}

fn fixed_values(spec: &ClusterSpec, built: &Record) -> Vec<String> {
    let (was, asked) = (&built.spec.network, &spec.network);
    let api = match (&spec.api.load_balancer, spec.api.address, &built.api) {
        (Some(balancer), _, _) => format!("the balancer {balancer}"),
        (None, Some(address), _) | (None, None, &ApiEndpoint::Floating { address, .. }) => {
            format!("the floating address {address}")
        }
        (None, None, ApiEndpoint::LoadBalancer(_)) => "a floating address".into(),
    };
    let built_api = match &built.api {
        ApiEndpoint::Floating { address, .. } => format!("the floating address {address}"),
        ApiEndpoint::LoadBalancer(balancer) => format!("the balancer {balancer}"),
    };
    [
        fixed("network.pods", &was.pods, Some(&asked.pods)),
        fixed("network.services", &was.services, Some(&asked.services)),
        fixed("network.dnsDomain", &was.dns_domain, Some(&asked.dns_domain)),
        fixed("the API's address", &built_api, Some(&api)),
        fixed("software.source", &built.software.source, spec.software.source.as_ref()),
        built.local.as_ref().and_then(|site| fixed("local.subnet", &site.subnet, spec.local.subnet.as_ref())),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn software(spec: &ClusterSpec, built: &Record) -> Vec<String> {
    let Software { source, kubernetes, .. } = built.software;
    let mut refused = Vec::new();
    if !spec.kubernetes.version.accepts(kubernetes) {
        let asked = spec.kubernetes.version;
        refused.push(format!(
            "the cluster runs {kubernetes} and the file says {asked}, but this release can't upgrade"
        ));
    }
    if Software::pin(spec, source, kubernetes) != Software::pin(&built.spec, source, kubernetes) {
        refused.push(
            "mirrors and image names can't change once machines exist, as the images are on their disks"
                .into(),
        );
    }
    // Until it has served, nothing relies on the cluster, and a wrong setting must be easy to put right.
    let edited = Record { spec: spec.clone(), ..built.clone() };
    if built.milestone == Milestone::Served && edited.settings() != built.settings() {
        let keys = "kubernetes.kubeadm, kubernetes.kubelet, kubernetes.kubeProxy or api.extraNames";
        refused.push(format!("this release can't change {keys} on a cluster that has served"));
    }
    refused
}

fn nodes(spec: &ClusterSpec, built: &Record) -> Vec<String> {
    let asked: BTreeMap<Name, Role> = wanted(spec).map(|(name, pool)| (name, pool.role)).collect();
    let gone = built.nodes.iter().filter(|node| !asked.contains_key(&node.name));
    let planes: BTreeSet<_> = built.control_planes().map(|node| &node.name).collect();
    let promoted =
        asked.iter().filter(|(name, role)| (**role == Role::ControlPlane) != planes.contains(name));
    [
        ("this release can't remove or rename nodes", list(gone.map(|node| &node.name))),
        ("this release can't change which nodes are control planes", list(promoted.map(|(name, _)| name))),
    ]
    .into_iter()
    .filter(|(_, names)| !names.is_empty())
    .map(|(summary, names)| format!("{summary}: {names}"))
    .collect()
}
