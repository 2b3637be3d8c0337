# Three control planes and three workers. The cluster keeps serving when any one machine fails.
apiVersion: nodeyard/v1
name: demo
kubernetes:
  version: "1.34"          # or "1.34.3"; a minor is resolved once, then pinned
pools:
  - name: cp
    role: control-plane    # control planes also run workloads when there is no worker pool
    provider: local
    count: 3
  - name: worker
    role: worker
    provider: local
    count: 3
