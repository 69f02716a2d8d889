apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobs
spec:
  template:
    spec:
      initContainers:
        - name: roster
          env:
            - {name: ROSTER_SELECTOR, value: app=jobs}
            - {name: ROSTER_HEALTH_URL, value: "grpc://:50051"}
            - {name: ROSTER_METRICS_URL, value: "http://:9090/metrics"}
            - {name: ROSTER_IN_FLIGHT_METRIC, value: jobs_in_flight}
