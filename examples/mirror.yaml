# The official binaries and images, fetched through your own mirror. Replace the three URLs.
apiVersion: nodeyard/v1
name: mirrored
kubernetes:
  version: "1.34.3"
software:
  source: upstream
  mirrors:
    kubernetes: https://mirror.example.com/dl.k8s.io
    github: https://mirror.example.com/github.com
    registry: https://registry.example.com/registry.k8s.io
pools:
  - name: cp
    role: control-plane
    provider: local
  - name: worker
    role: worker
    provider: local
    count: 2
