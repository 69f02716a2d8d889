# One violation of each rule. The tests expect each finding on the line whose comment names the rule.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hsds
spec:
  replicas: 1
  selector:
    matchLabels: &labels
      app: hsds
  strategy:
    rollingUpdate:
      maxUnavailable: 1 # rollout-gap
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 10 # grace-too-short
      containers: # readiness-missing
        - &node
          name: sn # prestop-missing
          image: hdfgroup/hsds:1.0.0 # hsds-version
          ports:
            - containerPort: 5101
          livenessProbe:
            httpGet:
              path: /info
              port: 5101 # probe-ungated
        - <<: *node
          name: dn
          ports:
            - containerPort: 6101
          livenessProbe:
            tcpSocket:
              port: data # probe-port
          lifecycle:
            preStop:
              exec:
                command: [sleep, "15"]
---
apiVersion: v1
kind: Service
metadata:
  name: hsds
spec:
  selector:
    app: hsds
  ports:
    - port: 5101
    - {port: 80, targetPort: http} # service-port
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hsds
spec:
  minAvailable: 50% # pdb-blocks-drain
  selector:
    matchExpressions:
      - {key: app, operator: In, values: [hsds]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
spec: # strategy-implicit
  replicas: 3
  selector:
    matchLabels:
      app: cache
  template:
    metadata:
      labels:
        app: cache
    spec: # grace-implicit
      containers:
        - name: cache
          image: example.org/cache:1
---
apiVersion: v1
kind: Pod
metadata:
  name: llm
spec:
  terminationGracePeriodSeconds: 60
  containers:
    - name: main # drain-hook
      image: example.org/llm:1
      env:
        - {name: DYN_DISCOVERY_BACKEND, value: kubernetes}
        - {name: DYN_KUBE_DISCOVERY_MODE, value: container}
      readinessProbe:
        httpGet:
          path: /readyz
          port: 5200 # dynamo-discovery
    - name: roster # sidecar-not-native
      image: example.org/roster:1
      args: [run, --service=dynamo]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2 # replicas-with-autoscaler
  selector:
    matchLabels: {app: proxy}
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # rollout-stuck
  template:
    metadata:
      labels: {app: proxy}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: proxy
          image: example.org/proxy:1
          ports:
            - {name: http, containerPort: 8080, hostPort: 80}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: proxy
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: proxy}
  maxReplicas: 4
