# Publishes the images and the chart for a tag such as v0.1.0. docs/development.md has the settings.
name: publish
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
defaults:
  run: {shell: bash}
jobs:
  settings:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the registry and the tag
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to HOST/PATH}"
          version=$(yq .appVersion charts/disttrain/Chart.yaml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag must be v$version, the project's version"
            exit 1
          fi

  test:
    needs: settings
    permissions: {contents: read}
    uses: ./.github/workflows/test.yaml

  images:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {image: operator, variant: "", suffix: ""}
          - {image: worker, variant: cpu, suffix: ""}
          - {image: worker, variant: slim, suffix: -slim}
          - {image: worker, variant: cuda, suffix: -cuda}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push
        env:
          IMAGE: ${{ matrix.image }}
          VARIANT: ${{ matrix.variant }}
          SUFFIX: ${{ matrix.suffix }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          reference="$REGISTRY/disttrain-$IMAGE:${GITHUB_REF_NAME#v}$SUFFIX"
          docker build --file "Dockerfile.$IMAGE" --build-arg "VARIANT=$VARIANT" --tag "$reference" \
            --label org.opencontainers.image.licenses=Apache-2.0 \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<< "$PASSWORD"
          docker push "$reference"

  chart:
    needs: images # so that no published chart names an image that is missing
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Package with the published images, and push
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          sed -i "s|^  image: |&$REGISTRY/|" charts/disttrain/values.yaml
          helm package charts/disttrain --version "${GITHUB_REF_NAME#v}" --destination dist
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<< "$PASSWORD"
          helm push dist/*.tgz "oci://$REGISTRY/charts"
