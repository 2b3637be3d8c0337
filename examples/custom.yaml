# Node names, labels and taints, other ranges, and settings for Kubernetes' own programs.
apiVersion: nodeyard/v1
name: custom
kubernetes:
  version: "1.34"
  kubeadm:
    apiServer:
      extraArgs:
        event-ttl: 2h
    controllerManager:
      extraArgs:
        terminated-pod-gc-threshold: 100
  kubelet:
    maxPods: 150
    containerLogMaxSize: 20Mi
  kubeProxy:
    iptables:
      minSyncPeriod: 2s
api:
  extraNames: [k8s.example.com]
network:
  pods: 10.200.0.0/16
  services: 10.201.0.0/20
pools:
  - name: cp
    role: control-plane
    provider: local
  - name: web
    role: worker
    provider: local
    labels:
      example.com/tier: web
  - name: batch
    role: worker
    provider: local
    namePattern: "{cluster}-batch{nn}"
    labels:
      example.com/tier: batch
    taints:
      - dedicated=batch:NoSchedule
