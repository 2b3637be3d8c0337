# The smallest cluster. With no worker pool, the control plane also runs workloads.
apiVersion: nodeyard/v1
name: single
kubernetes:
  version: "1.34"
pools:
  - name: cp
    role: control-plane
    provider: local
