# docs/chart.md explains these values; values.schema.json validates them.

kind: Deployment # or StatefulSet
replicas: 2 # ignored while autoscaling is enabled
minReadySeconds: 0
# For a Deployment. A StatefulSet replaces one pod at a time.
strategy:
  maxUnavailable: 0
  maxSurge: 1
terminationGracePeriodSeconds: 60

imagePullPolicy: IfNotPresent
imagePullSecrets: []

roster:
  image: roster:0.2.0 # not published: build it from the Dockerfile
  writeMode: write-through # or write-back, which is faster for small writes and can lose them in a crash
  # Timeouts in seconds. Those that are omitted are derived from terminationGracePeriodSeconds.
  deadlines: {} # drainLimit, flushLimit, linger
  extraArgs: []
  env: []
  volumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 256Mi}

hsds:
  image: hdfgroup/hsds:1.0.3
  # Keys of HSDS's config.yml. They are visible in the pod spec, so set secrets through `env`.
  settings:
    log_level: WARNING # at INFO, each request writes several lines
    aws_iam_role: "" # with a role's name, HSDS fetches EC2 credentials itself and blocks its event loop
  # For both sn and dn.
  env: []
  volumeMounts: []

# No memory limits: HSDS's memory use depends on its cache settings and on the size of requests.
sn:
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
dn:
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}

storage:
  type: posix # or s3, azure
  bucket: hsds # the directory, bucket or container
  # Every pod must see the same files. With neither existingClaim nor hostPath, the chart creates a claim.
  posix:
    existingClaim: ""
    hostPath: ""
    size: 10Gi
    storageClass: ""
    accessMode: ReadWriteMany
  s3:
    endpoint: ""
    region: us-east-1
    existingSecret: "" # keys aws_access_key_id and aws_secret_access_key; leave empty for an IAM role
  azure:
    existingSecret: "" # key azure_connection_string

auth:
  existingSecret: "" # key passwd.txt, and optionally groups.txt
  users: {} # name: password
  adminUser: admin
  allowAnonymous: false

service:
  type: ClusterIP
  port: 5101
  clusterIP: ""
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tls:
    enabled: true # clients send their password with each request
    secretName: "" # the default is RELEASE-tls

serviceAccount:
  annotations: {}

podDisruptionBudget:
  enabled: true
  # Set maxUnavailable or minAvailable. With neither, maxUnavailable is 1.

networkPolicy:
  enabled: true
  # NetworkPolicy peers. An empty list admits everyone.
  clients: [] # to the sn's port
  monitors: [] # to roster's HTTP port, which only reports

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  targetCPUUtilization: 70
  behavior: {} # merged over a scaleUp.stabilizationWindowSeconds of 60

monitoring:
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  alerts:
    enabled: false
    runbookUrl: docs/runbook.md
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

podAnnotations: {}
podLabels: {}
extraContainers: []
volumes: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Each gets this install's labelSelector, unless it has one.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
