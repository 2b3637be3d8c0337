//! Kubernetes on your own hardware.
