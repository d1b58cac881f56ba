# Sizes the Deployment clockout-worker. Remove `replicas` from that when you use this, or applying it resets the count.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clockout-autoscaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clockout-autoscaler
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [clockout-worker]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [clockout-worker]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clockout-autoscaler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clockout-autoscaler}
subjects:
  - {kind: ServiceAccount, name: clockout-autoscaler}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clockout-autoscaler
spec:
  selector:
    matchLabels:
      app: clockout-autoscaler
  template:
    metadata:
      labels:
        app: clockout-autoscaler
    spec:
      serviceAccountName: clockout-autoscaler
      containers:
        - name: autoscaler
          # With Clockout, kubectl and scale.py.
          image: your-app:1.0
          command: [starter, autoscale]
          args:
            - --label=deployment=clockout-worker
            - --min=1
            - --max=20
            - --wait=30s
            - --scale=/usr/local/bin/scale.py clockout-worker
          env:
            - name: CLOCKOUT_URL
              valueFrom:
                secretKeyRef: {name: clockout, key: url}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
