//! Turns the difference between a record and the world into a graph of steps.

use nodeyard_model::{
    Action, ApiEndpoint, Fingerprint, Machine, Milestone, Node, Observation, Plan, Presence, Record, Seen,
    Stage, Step, StepId, Waiting,
};

/// A step that is planned, or `None` for one whose work is already done.
type Need = Option<StepId>;

#[derive(Default)]
struct Graph(Vec<Step>);

impl Graph {
    fn add_if(&mut self, wanted: bool, action: Action, node: Option<&Node>, needs: &[Need]) -> Need {
        wanted.then(|| {
            let id = self.0.len();
            let mut needs: Vec<_> = needs.iter().flatten().copied().collect();
            needs.sort_unstable();
            needs.dedup();
            self.0.push(Step { id, action, node: node.map(|node| node.name.clone()), needs });
            id
        })
    }

    /// Adds what machines need before they can boot, and returns those steps.
    fn prepare_site(&mut self, record: &Record, seen: &Observation, any_boots: bool) -> [Need; 3] {
        let unbaked = any_boots && !seen.site.images.contains(&record.software.image);
        let fetch =
            self.add_if(unbaked || record.software.components.is_empty(), Action::FetchSoftware, None, &[]);
        let bake = self.add_if(unbaked, Action::BakeImage, None, &[fetch]);
        // The network comes last, so that a failed download leaves nothing and the file can still change freely.
        let network =
            self.add_if(seen.site.network != Presence::Whole, Action::CreateNetwork, None, &[fetch, bake]);
        [fetch, bake, network]
    }

    fn into_plan(self, record: Record, waiting: Vec<Waiting>) -> Plan {
        Plan { record, steps: self.0, waiting, findings: vec![], notes: vec![] }
    }
}

/// Whether a silent API must be heard first, since it may hold a newer record than `built`.
fn must_hear_api(built: &Record, revised: &Record, seen: &Observation) -> bool {
    let note = |node: &Node, stage| match seen.machines.get(&node.name) {
        Some(Machine::Running(state)) => state.stages.get(&stage),
        _ => None,
    };
    match built.milestone {
        Milestone::Served => true,
        // Only an old copy of the state folder is this far behind its nodes.
        Milestone::Planned => built.nodes.iter().any(|node| note(node, Stage::Joined).is_some()),
        // Otherwise a step on a control plane may be what the API needs, as after a wrong setting.
        Milestone::Founded => [Stage::Configured, Stage::Datastore, Stage::ControlPlane, Stage::Joined]
            .into_iter()
            .all(|stage| {
                built.control_planes().all(|node| note(node, stage) == Some(&revised.fingerprint(stage)))
            }),
    }
}

/// The steps that bring a cluster into view, if some of it is out of sight.
pub fn wake(built: &Record, revised: &Record, seen: &Observation) -> Option<Plan> {
    let is_stopped = |node: &&Node| seen.machines.get(&node.name) == Some(&Machine::Stopped);
    let stopped: Vec<_> = built.nodes.iter().filter(is_stopped).collect();
    let waiting = match &seen.cluster {
        _ if !stopped.is_empty() => {
            Waiting::MachinesStopped { nodes: stopped.iter().map(|n| n.name.clone()).collect() }
        }
        Seen::Unknown(detail) if must_hear_api(built, revised, seen) => {
            Waiting::ApiSilent { detail: detail.clone() }
        }
        _ => return None,
    };
    let mut graph = Graph::default();
    let site = graph.prepare_site(built, seen, !stopped.is_empty());
    for node in &stopped {
        graph.add_if(true, Action::StartMachine, Some(node), &site);
    }
    graph.add_if(stopped.is_empty(), Action::ClaimCluster, None, &site);
    Some(graph.into_plan(built.clone(), vec![waiting]))
}

/// The steps that make the world match `record`. Each of its machines runs or doesn't exist.
pub fn converge(record: Record, built: Option<&Record>, seen: &Observation) -> Plan {
    let state = |node: &Node| match seen.machines.get(&node.name) {
        Some(Machine::Running(state)) => Some(state),
        _ => None,
    };
    let current: [(Stage, Fingerprint); 6] = Stage::ALL.map(|stage| (stage, record.fingerprint(stage)));
    let lacks = |node: &Node, stage: Stage| {
        let noted = state(node).and_then(|state| state.stages.get(&stage));
        !current.iter().any(|(wanted, fingerprint)| *wanted == stage && noted == Some(fingerprint))
    };
    let cluster = seen.cluster.known();
    let registered = |node: &Node| cluster.and_then(|cluster| cluster.nodes.get(node.name.as_str()));

    let mut graph = Graph::default();
    let site = graph.prepare_site(&record, seen, record.nodes.iter().any(|node| state(node).is_none()));
    let mut nodes: Vec<NodeSteps> = Vec::new();
    for node in &record.nodes {
        let created = graph.add_if(state(node).is_none(), Action::CreateMachine, Some(node), &site);
        let up = [created, site[0], site[2]];
        let up = if created.is_some() { &up[..1] } else { &up[1..] };
        let configured = graph.add_if(lacks(node, Stage::Configured), Action::Configure, Some(node), up);
        // What follows on a node that is configured already still needs its link.
        let configured = configured.or(site[2]);
        let routed = graph.add_if(lacks(node, Stage::Routed), Action::RoutePods, Some(node), up);
        nodes.push(NodeSteps { node, configured, routed, control_plane: None, registered: None });
    }

    let (planes, _) = nodes.split_at_mut(record.control_planes().count());
    let founding = record.milestone == Milestone::Planned;
    let founded: Vec<_> = planes
        .iter()
        .map(|p| graph.add_if(founding, Action::FoundDatastore, Some(p.node), &[p.configured]))
        .collect();
    let floating = matches!(record.api, ApiEndpoint::Floating { .. });
    for plane in planes {
        let (node, configured) = (plane.node, plane.configured);
        let mut add =
            |stage, action, needs: &[Need]| graph.add_if(lacks(node, stage), action, Some(node), needs);
        let datastore =
            add(Stage::Datastore, Action::StartDatastore, &[&founded[..], &[configured]].concat());
        plane.control_plane = add(Stage::ControlPlane, Action::StartControlPlane, &[configured, datastore]);
        if floating {
            add(Stage::ApiAddress, Action::ServeApiAddress, &[configured, plane.control_plane]);
        }
    }
    let first_api = nodes.first().and_then(|first| first.control_plane);

    let mislabelled =
        |node: &Node| registered(node).is_none_or(|n| n.labels != node.labels || n.taints != node.taints);
    let not_set_up = cluster.is_none_or(|cluster| cluster.set_up != Some(record.settings()));
    let in_order = graph.0.is_empty()
        && built == Some(&record)
        && record.milestone == Milestone::Served
        && seen.copy_revision == Some(record.revision)
        && !seen.unverified
        && !not_set_up
        && cluster.is_some_and(|cluster| cluster.troubles.is_empty())
        && record.nodes.iter().all(|node| {
            !mislabelled(node)
                && !lacks(node, Stage::Joined)
                && registered(node).is_some_and(|node| node.ready)
        });
    if in_order {
        return graph.into_plan(record, vec![]);
    }

    let claimed = graph.add_if(true, Action::ClaimCluster, None, &[first_api, site[2]]);
    for steps in &mut nodes {
        steps.registered = graph.add_if(
            mislabelled(steps.node),
            Action::Register,
            Some(steps.node),
            &[claimed, steps.configured],
        );
    }
    let first = nodes.first().map_or([None; 2], |first| [first.configured, first.registered]);
    graph.add_if(not_set_up, Action::SetUpCluster, None, &[claimed, first[0], first[1]]);
    for NodeSteps { node, configured, routed, control_plane, registered } in nodes {
        let needs = [claimed, configured, routed, control_plane, registered];
        graph.add_if(lacks(node, Stage::Joined), Action::Join, Some(node), &needs);
    }
    let needed: std::collections::BTreeSet<_> = graph.0.iter().flat_map(|step| step.needs.clone()).collect();
    let loose_ends: Vec<_> = (0..graph.0.len()).filter(|id| !needed.contains(id)).map(Some).collect();
    graph.add_if(true, Action::Verify, None, &loose_ends);
    graph.into_plan(record, vec![])
}

/// The planned steps of one node that later ones wait for.
struct NodeSteps<'a> {
    node: &'a Node,
    configured: Need,
    routed: Need,
    control_plane: Need,
    registered: Need,
}
