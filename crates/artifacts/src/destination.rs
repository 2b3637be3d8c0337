//! Where programs go on a node, whichever source they come from.

pub const BIN: &str = "/usr/local/bin";
pub const SBIN: &str = "/usr/local/sbin";
pub const CNI: &str = "/opt/cni/bin";

/// The programs of Kubernetes that run outside containers.
pub const KUBERNETES_PROGRAMS: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];
pub const CONTAINERD_PROGRAMS: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];
/// The plugins that the default pod network needs.
pub const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "portmap", "loopback"];
