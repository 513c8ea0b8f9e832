apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: executor}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: executor}
  minReplicas: 2
  maxReplicas: 16
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: executor}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: executor}}}
