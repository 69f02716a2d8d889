# Makes ROSTER_TABLE follow a namePrefix or nameSuffix.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {group: apps, path: spec/template/spec/initContainers/env/value}
