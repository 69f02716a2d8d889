name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    # A login shell, to have micromamba's programs on PATH.
    shell: bash -leo pipefail {0}

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: .ci/tools.yml
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - run: pipx install uv==0.14.1

      - name: Build the wheel and the chart
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          echo "IMAGE=$image" >> "$GITHUB_ENV"
          yq --inplace ".roster.image = \"$image\"" manifests/chart/values.yaml
          .ci/package dist "$GITHUB_REF_NAME"

      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE" --push .

      - name: Publish the chart and the wheel
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm push dist/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --verify-tag --notes "See CHANGELOG.md."
