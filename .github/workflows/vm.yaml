name: Virtual machines

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      scenario:
        description: The scenarios to run, or nothing for all
        default: ""

permissions:
  contents: read

concurrency:
  group: vm-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:bookworm
      # The tests make namespaces, mounts and tap devices, and use /dev/kvm.
      options: --privileged --init
    env:
      BOOTC: /usr/local/lib/bootc
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git make python3-venv
      - uses: actions/checkout@v4
      - name: Fetch bootc
        env:
          URL: ${{ vars.BOOTC_URL }}
          SHA256: ${{ vars.BOOTC_SHA256 }}
        run: |
          if [ -z "$URL" ] || [ -z "$SHA256" ]; then
            echo "::error::Set the repository variables BOOTC_URL and BOOTC_SHA256. See docs/vm-tests.md."
            exit 1
          fi
          curl --fail --silent --show-error --location --output "$BOOTC" "$URL"
          echo "$SHA256  $BOOTC" | sha256sum --check
      - run: make test-vm
        env:
          SCENARIO: ${{ inputs.scenario }}
