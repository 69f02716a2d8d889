# Adds roster, in observe mode, to your own manifests. docs/migrating.md lists the requirements.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: pod.yaml
    target: {group: apps, name: hsds}
replacements:
  - source: {group: apps, name: hsds, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - select: {kind: RoleBinding, name: roster-observe}
        fieldPaths: [subjects.0.name]
