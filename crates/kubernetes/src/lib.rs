//! The kubeadm distribution, pod network, API address and readiness ladder.
