apiVersion: batch/v1
kind: Job
metadata:
  name: lineage-setup
spec:
  backoffLimit: 6
  # A Job cannot be changed, so it makes way for the next apply.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app.kubernetes.io/component: setup}
    spec:
      restartPolicy: Never
      containers:
        - name: lineage
          args: [setup, --partitions, $(PARTITIONS)]
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 384Mi}
