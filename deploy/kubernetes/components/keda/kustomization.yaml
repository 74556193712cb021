apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [scaler.yaml]

patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: lineage-projector}
    patch: |
      - {op: remove, path: /spec/replicas}

replacements:
  - source: {kind: ConfigMap, name: lineage, fieldPath: data.PARTITIONS}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.maxReplicaCount]
