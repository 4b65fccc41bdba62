# All that `veridiff run --engine kubernetes` needs, in the namespace that this is applied to.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: veridiff
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A WebSocket opens with a GET, which newer clusters also check as `create`.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # A runner's pods belong to a Job that expires unless the runner renews it.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: veridiff
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: veridiff
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: veridiff }
subjects:
  - { kind: ServiceAccount, name: veridiff }
