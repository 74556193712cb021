apiVersion: batch/v1
kind: CronJob
metadata:
  name: lineage-verify
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 21600
      podFailurePolicy:
        rules:
          # 1 is a finding, which a second try would only find again.
          - action: FailJob
            onExitCodes: {operator: In, values: [1]}
      template:
        metadata:
          labels: {app.kubernetes.io/component: verify}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: lineage
              image: lineage-pipeline:0.1.0
              args: [verify]
              envFrom:
                - configMapRef: {name: lineage}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: secrets, mountPath: /etc/lineage, readOnly: true}
                - {name: scratch, mountPath: /tmp}
              resources:
                requests: {cpu: 500m, memory: 320Mi}
                limits: {memory: 512Mi}
          volumes:
            - name: secrets
              secret: {secretName: lineage, defaultMode: 288}  # 0440
            - name: scratch
              emptyDir: {}
