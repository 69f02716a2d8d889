# Headless HSDS with no roster, on POSIX storage, with the probes that HSDS itself provides.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - rbac.yaml
  - service.yaml
configMapGenerator:
  - name: hsds-settings
    literals:
      - HEAD_PORT=0
      - ROOT_DIR=/data
      - BUCKET_NAME=hsds
      - PASSWORD_FILE=/passwords/passwd.txt
      - LOG_LEVEL=WARNING
images:
  - name: hdfgroup/hsds
    newTag: "1.0.3"
