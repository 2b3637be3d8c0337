//! The settings that are passed on to kubeadm, the kubelet and kube-proxy. Those programs check the rest.

use serde_json::{Value, json};

use crate::field::{Content, Field, Member};
use crate::problem::{Complaint, Problem, Span, quote};

const REMOVE: &str = "Remove it.";

/// The keys under `kubernetes` that nodeyard sets, with what to do instead.
const OWNED_KEYS: [(&str, &str); 25] = [
    ("kubeadm.apiVersion", REMOVE),
    ("kubeadm.kind", REMOVE),
    ("kubeadm.kubernetesVersion", "Use `kubernetes.version` instead."),
    ("kubeadm.clusterName", "Use `name`, at the top level, instead."),
    ("kubeadm.controlPlaneEndpoint", "Use `api.address` or `api.loadBalancer` instead."),
    ("kubeadm.networking", "Use `network.pods`, `network.services` and `network.dnsDomain` instead."),
    ("kubeadm.certificatesDir", REMOVE),
    ("kubeadm.encryptionAlgorithm", REMOVE),
    ("kubeadm.etcd.external", "Remove it. etcd runs on the control planes."),
    ("kubeadm.etcd.local.dataDir", REMOVE),
    ("kubeadm.apiServer.certSANs", "Use `api.extraNames` instead."),
    ("kubeadm.dns.disabled", "Remove it. A cluster counts as ready only when its DNS answers."),
    ("kubeadm.proxy", "Remove it. Services need kube-proxy on this pod network."),
    ("kubelet.apiVersion", REMOVE),
    ("kubelet.kind", REMOVE),
    ("kubelet.clusterDNS", "Remove it. It follows from `network.services`."),
    ("kubelet.clusterDomain", "Use `network.dnsDomain` instead."),
    ("kubelet.staticPodPath", REMOVE),
    ("kubelet.cgroupDriver", REMOVE),
    ("kubelet.containerRuntimeEndpoint", REMOVE),
    (
        "kubelet.serverTLSBootstrap",
        "Remove it. Kubelets get a serving certificate of the cluster's CA anyway.",
    ),
    ("kubelet.enableDebuggingHandlers", "Remove it. The readiness checks run commands in pods."),
    ("kubeProxy.apiVersion", REMOVE),
    ("kubeProxy.kind", REMOVE),
    ("kubeProxy.clusterCIDR", "Use `network.pods` instead."),
];

/// The parts of `kubeadm` that take `extraArgs`, with the flags that nodeyard sets. `*` stands for any ending.
const COMPONENTS: [(&str, &[&str]); 4] = [
    ("apiServer", &["encryption-provider-config", "secure-port", "advertise-address", "anonymous-auth"]),
    ("controllerManager", &[]),
    ("scheduler", &[]),
    ("etcd.local", &["name", "data-dir", "force-new-cluster", "initial-*"]),
];

/// Every setting that is refused, with what to do instead, for the reference page.
pub fn owned_settings() -> impl Iterator<Item = (String, &'static str)> {
    let flags = COMPONENTS.iter().flat_map(|(component, flags)| {
        flags.iter().map(move |flag| (format!("kubeadm.{component}.extraArgs.{flag}"), REMOVE))
    });
    OWNED_KEYS.iter().map(|(path, fix)| (path.to_string(), *fix)).chain(flags)
}

pub fn normalise_and_check(kubernetes: &mut Field, problems: &mut Vec<Problem>) {
    for (path, fix) in OWNED_KEYS {
        if let Some(span) = key_span(kubernetes, path) {
            problems
                .push(Complaint::new(format!("nodeyard manages `kubernetes.{path}` itself"), fix).at(span));
        }
    }
    let Some(kubeadm) = kubernetes.member_mut("kubeadm") else { return };
    for (component, owned) in COMPONENTS {
        let section =
            component.split('.').try_fold(&mut *kubeadm, |parent, key| section(parent, key, problems));
        if let Some(arguments) = section.and_then(|section| stated(section, "extraArgs")) {
            normalise_arguments(arguments, component, owned, problems);
        }
    }
}

fn key_span(field: &Field, path: &str) -> Option<Span> {
    let find = |key: &str| field.members().iter().find(|member| member.key.eq_ignore_ascii_case(key));
    match path.split_once('.') {
        Some((key, rest)) => key_span(&find(key)?.field, rest),
        None => find(path)?.key_span,
    }
}

/// The value of `key`. An empty one is dropped, as it would wipe out nodeyard's own settings in the merge.
fn stated<'a>(parent: &'a mut Field, key: &str) -> Option<&'a mut Field> {
    let field = parent.member_mut(key)?;
    if matches!(field.content, Content::Verbatim(Value::Null, _)) {
        field.content = Content::Absent;
    }
    (!field.is_absent() && !field.is_invalid()).then_some(field)
}

fn section<'a>(parent: &'a mut Field, key: &str, problems: &mut Vec<Problem>) -> Option<&'a mut Field> {
    let field = stated(parent, key)?;
    if matches!(field.content, Content::Map(_)) {
        return Some(field);
    }
    let fix = "Write indented `key: value` lines under it.";
    problems.push(Complaint::new(format!("kubeadm's `{key}` must be a map"), fix).at(field.place()));
    None
}

/// A flag as the file states it.
struct Argument<'a> {
    name: &'a str,
    name_span: Span,
    value: &'a Field,
}

fn normalise_arguments(field: &mut Field, component: &str, owned: &[&str], problems: &mut Vec<Problem>) {
    let arguments: Vec<_> = match &field.content {
        Content::Map(members) => members.iter().map(|member| Ok(Argument::from_member(member))).collect(),
        Content::List(items) => {
            let valid = |item: &&Field| !item["name"].is_invalid();
            items.iter().filter(valid).map(Argument::from_item).collect()
        }
        _ => vec![Err(not_an_argument(field.place()))],
    };
    let mut list = Vec::new();
    for argument in arguments {
        match argument.and_then(|argument| argument.normalise(component, owned)) {
            Ok(argument) => list.push(argument),
            Err(problem) => problems.push(problem),
        }
    }
    field.content = Content::Value(list.into());
}

fn not_an_argument(span: Span) -> Problem {
    let fix = "Write each flag as `flag: value`, or as a list item with just the keys `name` and `value`.";
    Complaint::new("`extraArgs` takes names with values", fix).at(span)
}

impl<'a> Argument<'a> {
    fn from_member(member: &'a Member) -> Self {
        Self { name: &member.key, name_span: member.key_span.unwrap_or_default(), value: &member.field }
    }

    fn from_item(item: &'a Field) -> Result<Self, Problem> {
        if let Some(other) = item.members().iter().find(|member| !matches!(&*member.key, "name" | "value")) {
            return Err(not_an_argument(other.key_span.unwrap_or_default()));
        }
        match &item["name"].content {
            Content::Verbatim(_, name) => {
                Ok(Self { name, name_span: item["name"].place(), value: &item["value"] })
            }
            _ => Err(not_an_argument(item.place())),
        }
    }

    fn normalise(self, component: &str, owned: &[&str]) -> Result<Value, Problem> {
        let name = self.name.strip_prefix("--").unwrap_or(self.name);
        if name.is_empty() || name.starts_with('-') || name.contains(|c: char| c == '=' || c.is_whitespace())
        {
            let fix = "Write the name and the value apart, as in `audit-log-maxage: 30`.";
            return Err(Complaint::new(format!("{} is not the name of a flag", quote(self.name)), fix)
                .at(self.name_span));
        }
        // Kubernetes' programs read `_` in a flag as `-`.
        let flag = name.replace('_', "-");
        if owned
            .iter()
            .any(|owned| owned.strip_suffix('*').map_or(flag == *owned, |start| flag.starts_with(start)))
        {
            let cause = format!("nodeyard manages the flag {} of `{component}` itself", quote(name));
            return Err(Complaint::new(cause, REMOVE).at(self.name_span));
        }
        let value = match &self.value.content {
            Content::Verbatim(_, text) => text,
            Content::Absent | Content::Invalid => "",
            _ => {
                let fix = "Join the parts with commas, or repeat the flag in a list of `name` and `value`.";
                let cause = format!("the flag {} takes a single value", quote(name));
                return Err(Complaint::new(cause, fix).at(self.value.place()));
            }
        };
        Ok(json!({"name": name, "value": value}))
    }
}
