name: CI

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call: # by release.yml, for a tag

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    # A login shell, to have micromamba's programs on PATH.
    shell: bash -leo pipefail {0}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
          fetch-depth: 0 # for the demo's git URL and the previous release
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: .ci/tools.yml
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - run: npm install --global azurite@3.38.0
      - run: pipx install uv==0.14.1
      - run: sudo apt-get update && sudo apt-get install --no-install-recommends prometheus # for promtool
      - run: uv python install 3.10 3.11 3.14 3.15 # 3.10 and 3.11 for each supported HSDS release

      # The object stores run in network namespaces. The user stays the same, and so do its caches.
      - name: Check without a cluster
        run: |
          sudo --preserve-env setpriv --reuid="$(id -u)" --regid="$(id -g)" --init-groups \
            --inh-caps=+sys_admin,+net_admin --ambient-caps=+sys_admin,+net_admin \
            env HOME="$HOME" PATH="$PATH" .ci/check

      - name: Build the images
        run: |
          docker build --tag localhost/roster:test .
          git archive d3584c607db9561225936cc478d96bc3c7ca98fb | docker build --tag localhost/roster:0.1.0 -
          docker build --tag localhost/dynamo-mocker:1.6.1 manifests/examples/dynamo/image
          cd benchmarks/lab
          docker build --tag localhost/toolbox:test --file toolbox.Dockerfile .
          for version in 1.0.3 1.0.0 0.9.4; do
            docker build --tag "localhost/hsds:$version" --build-arg "VERSION=$version" --file hsds.Dockerfile .
          done

      - name: Start k3d
        run: |
          GOBIN=$RUNNER_TEMP go install github.com/k3d-io/k3d/v5@v5.8.3
          "$RUNNER_TEMP/k3d" cluster create roster --image rancher/k3s:v1.34.1-k3s1 --no-lb \
            --k3s-arg '--disable=traefik,metrics-server@server:0' \
            --k3s-arg '--kubelet-arg=feature-gates=ReduceDefaultCrashLoopBackOffDecay=true@server:0'
          docker images --filter 'reference=localhost/*' --format '{{.Repository}}:{{.Tag}}' |
            xargs "$RUNNER_TEMP/k3d" image import --cluster roster

      - name: Test on k3d
        run: uv run --all-extras pytest tests/k8s --context k3d-roster --ignore tests/k8s/test_nodes.py # it needs the lab
