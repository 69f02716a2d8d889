# Adds roster, in lead mode, to your own manifests. Never roll it out over headless pods: see docs/migrating.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../observe
resources:
  - rbac.yaml
  - table.yaml
configurations:
  - table-name.yaml
patches:
  # A merge would list port 5101 twice if the user's entry differs in `protocol`.
  - patch: |
      apiVersion: apps/v1
      kind: Workload
      metadata: {name: hsds}
      spec: {template: {spec: {containers: [{name: sn, ports: null}]}}}
    target: {group: apps, name: hsds}
  - path: pod.yaml
    target: {group: apps, name: hsds}
replacements:
  - source: {kind: RoleBinding, name: roster-observe, fieldPath: subjects}
    targets:
      - select: {kind: RoleBinding, name: roster-lead}
        fieldPaths: [subjects]
