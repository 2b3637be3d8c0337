//! Which subnet, addresses and pod ranges a cluster gets.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use nodeyard_model::{Code, RegisteredNode, overlaps};

use crate::case::{Case, name, spec};

const STATED: &str = "local: {subnet: 192.168.7.0/24}";

fn net(text: &str) -> Ipv4Net {
    text.parse().unwrap()
}

fn subnet(case: &Case) -> Ipv4Net {
    case.plan().record.local.unwrap().subnet
}

fn last_bytes(case: &Case) -> Vec<u8> {
    case.plan().record.nodes.iter().map(|node| node.address.addr().octets()[3]).collect()
}

fn join_by_hand(case: &mut Case, address: &str, pod_range: &str) {
    let node = RegisteredNode {
        address: address.parse().ok(),
        pod_range: Some(net(pod_range)),
        ..Default::default()
    };
    case.cluster().nodes.insert(format!("by-hand-{address}"), node);
}

#[test]
fn the_subnet_depends_only_on_the_name_and_the_folder() {
    let case = Case::new(spec(1, 0, ""));
    assert_eq!(subnet(&case), subnet(&Case::new(spec(3, 2, ""))));
    let subnets: BTreeSet<_> = [
        subnet(&case),
        subnet(&case.clone().with(|case| case.spec.name = name("other"))),
        subnet(&case.with(|case| case.seen.site.disks = "/elsewhere".into())),
    ]
    .into();
    assert_eq!(subnets.len(), 3);
}

#[test]
fn the_subnet_avoids_routes_of_any_width() {
    let first = subnet(&Case::new(spec(1, 0, "")));
    for prefix in [16, 24, 32] {
        let route = Ipv4Net::new_assert(first.broadcast(), prefix).trunc();
        let picked = subnet(&Case::new(spec(1, 0, "")).with(|case| case.take_range(&route.to_string())));
        assert!(!overlaps(picked, route) && net("10.192.0.0/11").contains(&picked), "{picked} for {route}");
    }
}

#[test]
fn the_subnet_avoids_the_clusters_own_ranges() {
    let picked = subnet(&Case::new(spec(1, 0, "network: {pods: 10.192.0.0/12, services: 10.208.0.0/12}")));
    assert!(net("172.28.0.0/14").contains(&picked), "{picked}");
}

#[test]
fn the_subnet_falls_back_through_the_private_ranges_and_then_asks_for_one() {
    let mut case = Case::new(spec(1, 0, ""));
    for (taken, next) in [("10.0.0.0/8", "172.16.0.0/12"), ("172.16.0.0/12", "192.168.0.0/16")] {
        case.take_range(taken);
        assert!(net(next).contains(&subnet(&case)));
    }
    case.take_range("192.168.0.0/16");
    let finding = case.outcome().unwrap_err().findings.remove(0);
    assert!(finding.code == Code::NetworkOverlap && finding.fix.contains("local.subnet"), "{finding}");
}

#[test]
fn a_stated_api_address_is_never_given_to_a_node() {
    for key in ["address", "loadBalancer"] {
        let case = Case::new(spec(1, 0, &format!("{STATED}\napi: {{{key}: 192.168.7.11}}")));
        assert_eq!(last_bytes(&case.clone().with(|case| case.spec.pools[1].count = 2)), [10, 12, 13]);
        assert_eq!(last_bytes(&case.applied().with(|case| case.spec.pools[1].count = 2)), [10, 12, 13]);
    }
}

#[test]
fn nodes_keep_their_addresses_when_a_pool_is_put_ahead_of_theirs() {
    let mut case = Case::serving(1, 1);
    let mut pool = case.spec.pools[1].clone();
    pool.name = name("ahead");
    case.spec.pools.insert(0, pool);
    assert_eq!(last_bytes(&case), [10, 12, 11]);
}

#[test]
fn the_addresses_and_pod_ranges_of_nodes_joined_by_hand_are_avoided() {
    let mut case = Case::new(spec(1, 0, STATED)).applied();
    join_by_hand(&mut case, "192.168.7.11", "10.244.2.0/24");
    case.spec.pools[1].count = 2;
    assert_eq!(last_bytes(&case), [10, 12, 13]);
    let ranges: Vec<_> = case.plan().record.nodes.iter().map(|node| node.pod_range).collect();
    assert_eq!(ranges, ["10.244.0.0/24", "10.244.1.0/24", "10.244.3.0/24"].map(net));
}

#[test]
fn pod_ranges_of_another_size_are_avoided_too() {
    let mut case = Case::new(spec(1, 0, STATED)).applied();
    join_by_hand(&mut case, "192.168.7.200", "10.244.1.128/25");
    join_by_hand(&mut case, "192.168.7.201", "10.244.2.0/23");
    case.spec.pools[1].count = 1;
    assert_eq!(case.plan().record.nodes[1].pod_range, net("10.244.4.0/24"));
}

#[test]
fn a_range_that_others_have_filled_is_named() {
    let mut pods_full =
        Case::new(spec(1, 0, &format!("{STATED}\nnetwork: {{pods: 10.244.0.0/23}}"))).applied();
    let mut subnet_full = pods_full.clone();
    join_by_hand(&mut pods_full, "192.168.7.11", "10.244.1.0/24");
    (11..=254).for_each(|last| join_by_hand(&mut subnet_full, &format!("192.168.7.{last}"), "10.1.0.0/24"));
    for (case, range) in [(pods_full, "10.244.0.0/23"), (subnet_full, "192.168.7.0/24")] {
        let report = case.with(|case| case.spec.pools[1].count = 1).outcome().unwrap_err();
        assert_eq!(report.findings[0].summary, format!("{range} has no room for demo-worker-1"));
    }
}
