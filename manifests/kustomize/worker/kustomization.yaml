# Adds roster to the one Deployment or StatefulSet of a kustomization. docs/worker.md lists the requirements.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - hook.yaml
  - rbac.yaml
patches:
  - path: pod.yaml
    target: {group: apps}
replacements:
  # Unlike a patch, this needs no container name and keeps a postStart hook.
  - source: {kind: Hook, name: roster-drained, fieldPath: preStop}
    targets:
      - select: {group: apps}
        fieldPaths: [spec.template.spec.containers.0.lifecycle.preStop]
        options: {create: true}
  - source: {group: apps, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - select: {kind: RoleBinding, name: roster-worker}
        fieldPaths: [subjects.0.name]
  # The workload's name is appended, so that several workloads can share a namespace.
  - source: {group: apps, fieldPath: metadata.name}
    targets:
      - select: {kind: RoleBinding, name: roster-worker}
        fieldPaths: [roleRef.name, metadata.name]
        options: {delimiter: "-", index: 2}
      - select: {kind: Role, name: roster-worker}
        fieldPaths: [metadata.name]
        options: {delimiter: "-", index: 2}
