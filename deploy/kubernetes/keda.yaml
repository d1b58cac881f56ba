# Adds pods as the task list "default" grows. Remove `replicas` from the Deployment when you use this.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: clockout-worker
spec:
  scaleTargetRef:
    name: clockout-worker
  # To go to 0, keep one `worker --decider-only` elsewhere: delayed tasks, retries and workflows need a worker.
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # A list's length leaves out the running tasks, so it is empty well before the work is done.
          stabilizationWindowSeconds: 600
  triggers:
    - type: redis
      metadata:
        address: redis.default.svc.cluster.local:6379
        listName: rq:queue:default
        listLength: "20"
