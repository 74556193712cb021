# What the projector, the API and setup share. A CronJob keeps its pod elsewhere, so verify.yaml
# says the same again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Or each Service named lineage-… would add LINEAGE_… variables.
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
          envFrom:
            - configMapRef: {name: lineage}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/lineage, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: lineage, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
