name: nightly
on:
  schedule:
    - cron: "41 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.13
            3.11
      - uses: actions/setup-go@v7
        with:
          go-version: stable
          cache: false
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@latest
      # Ubuntu restricts the user namespaces that isolation needs.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: python -m pip install nox uv
      - run: python -m nox -s nightly lowest
  host-coverage:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install .
      - run: python benchmarks/host_coverage.py
  newest-hosts:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: ./
        with:
          arguments: fuzz --config tests/newest-hosts.toml --budget 20m --html hosts.html
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: hosts
          include-hidden-files: true
          path: |
            hosts.html
            tests/.turncheck
