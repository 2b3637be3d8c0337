//! Machines that are systemd in Linux namespaces.
