apiVersion: apps/v1
kind: Deployment
metadata:
  name: lineage-api
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/component: api}
    spec:
      containers:
        - name: lineage
          args: [serve, --host, 0.0.0.0]
          ports:
            - {name: http, containerPort: 8642}
            - {name: grpc-otlp, containerPort: 4317}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every node has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: lineage-api
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8642, targetPort: http}
    - {name: grpc-otlp, port: 4317, targetPort: grpc-otlp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lineage-api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: api}
