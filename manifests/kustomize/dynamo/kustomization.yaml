# Adds roster to the workloads dynamo-worker and dynamo-frontend. docs/dynamo.md lists the requirements.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: discovery.yaml
    target: {group: apps, name: dynamo-frontend|dynamo-worker}
  - path: worker.yaml
    target: {group: apps, name: dynamo-worker}
replacements:
  - source: {group: apps, name: dynamo-worker, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - select: {kind: RoleBinding, name: roster-dynamo}
        fieldPaths: [subjects.0.name]
      - select: {kind: RoleBinding, name: roster-dynamo-discovery}
        fieldPaths: [subjects.0.name]
  - source: {group: apps, name: dynamo-frontend, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - select: {kind: RoleBinding, name: roster-dynamo-discovery}
        fieldPaths: [subjects.1.name]
