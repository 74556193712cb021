apiVersion: apps/v1
kind: Deployment
metadata:
  name: lineage-projector
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: projector}
  template:
    metadata:
      labels: {app.kubernetes.io/component: projector}
    spec:
      # Time to finish the batch and leave the group.
      terminationGracePeriodSeconds: 60
      containers:
        - name: lineage
          args: [run]
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 320Mi}
            # Room for a worker, the sealer, and a repair through `kubectl exec`.
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lineage-projector
spec:
  maxUnavailable: 1
  # While Neo4j is away no pod is ready, and that should not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: projector}
