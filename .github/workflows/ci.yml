# Everything that must pass before a change lands. `.ci/run` does the same on your own machine.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for PyTorch and the builds
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Let the Ray tests make a network namespace without root
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup update stable && rustup default stable
      - run: .ci/run
