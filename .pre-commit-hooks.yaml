- id: roster-check
  name: roster check
  description: Find the errors in Kubernetes manifests that make rollouts and drains fail.
  language: python
  entry: roster check
  args: [.]
  files: (?i)\.(ya?ml|json)$
  # A changed budget is evaluated against workloads that did not change.
  pass_filenames: false
