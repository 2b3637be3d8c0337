//! What was seen of the providers, the nodes and Kubernetes. What could not be seen is unknown, never absent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ipnet::Ipv4Net;
use jiff::civil::Date;

use crate::finding::Finding;
use crate::name::Name;
use crate::record::{Fingerprint, Stage};
use crate::release::{Source, Version};
use crate::spec::Taint;

/// A thing that was looked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Seen<T> {
    /// It was seen.
    Known(T),
    /// It could not be, for this reason.
    Unknown(String),
}

impl<T> Seen<T> {
    /// The thing, if it was seen.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(thing) => Some(thing),
            Self::Unknown(_) => None,
        }
    }
}

/// All that the planner knows of the world.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    /// Today's date, for ends of life.
    pub today: Date,
    /// What the file's version resolves to. It is looked up only while nothing has been made.
    pub release: Option<(Source, Version)>,
    /// The place where the machines are made.
    pub site: Site,
    /// The machine of each node in the record.
    pub machines: BTreeMap<Name, Machine>,
    /// What the Kubernetes API says.
    pub cluster: Seen<ClusterState>,
    /// The revision of the cluster's own copy of the record, if one was seen.
    pub copy_revision: Option<u64>,
    /// Whether steps have run since the readiness ladder last passed.
    pub unverified: bool,
}

/// The place where a provider makes machines.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Site {
    /// Whether the cluster's network is there.
    pub network: Presence,
    /// The ranges that others use, each with its user.
    pub taken_ranges: Vec<(Ipv4Net, String)>,
    /// The machine images that are ready.
    pub images: BTreeSet<String>,
    /// Where a new cluster's disks would go.
    pub disks: PathBuf,
    /// Whether the operator asked for machines with no way out.
    pub isolated: bool,
}

/// How much of a thing exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    /// None of it.
    #[default]
    Absent,
    /// Some of it.
    Partial,
    /// All of it, in working order.
    Whole,
}

/// The state of a node's machine.
#[derive(Debug, Clone, PartialEq)]
pub enum Machine {
    /// It is proven not to exist, or was never finished.
    Absent,
    /// It exists and doesn't run.
    Stopped,
    /// It runs.
    Running(NodeState),
    /// It can't be seen.
    Unknown(Finding),
}

/// What a running machine says of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeState {
    /// The stages that it has finished.
    pub stages: BTreeMap<Stage, Fingerprint>,
    /// Whether it holds a datastore member's data.
    pub has_datastore: bool,
}

/// What the Kubernetes API says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterState {
    /// Every Node, by name, including those that others joined.
    pub nodes: BTreeMap<String, RegisteredNode>,
    /// The settings with which the cluster's own objects were last set up.
    pub set_up: Option<Fingerprint>,
    /// What looks unhealthy without starting a pod, such as an API server or DNS that isn't ready.
    pub troubles: Vec<String>,
}

/// A Node object.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RegisteredNode {
    /// Whether its kubelet reports that it is ready.
    pub ready: bool,
    /// Its kubelet's version, once that has reported.
    pub version: Option<String>,
    /// Its own address, once its kubelet has reported.
    pub address: Option<std::net::Ipv4Addr>,
    /// Its slice of the pod range.
    pub pod_range: Option<Ipv4Net>,
    /// Those of its labels that nodeyard put there.
    pub labels: BTreeMap<String, String>,
    /// Those of its taints that nodeyard put there, in order.
    pub taints: Vec<Taint>,
}
