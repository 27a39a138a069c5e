name: << ("turncheck nightly of " ~ folder) | quoted if prefix else "turncheck nightly" >>
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
{% if prefix %}
defaults:
  run:
    working-directory: << folder | quoted >>
{% endif %}
jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
{% include "setup.yml" %}
{% include "install.yml" %}
      - uses: actions/cache/restore@v6
        with:
          path: << (prefix ~ ".turncheck") | quoted >>
          key: << name >>-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: << name >>-${{ matrix.shard }}-
      - run: turncheck fuzz --budget 30m --shard ${{ matrix.shard }}/2 --json shard-${{ matrix.shard }}.json
      - uses: actions/cache/save@v6
        if: always()
        with:
          path: << (prefix ~ ".turncheck") | quoted >>
          key: << name >>-${{ matrix.shard }}-${{ github.run_id }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          include-hidden-files: true
          path: |
            << prefix >>shard-${{ matrix.shard }}.json
            << prefix >>.turncheck
  report:
    needs: fuzz
    if: always()
    runs-on: ubuntu-latest
    steps:
{% include "setup.yml" %}
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
          path: << folder | quoted >>
      - run: turncheck merge shard-1.json shard-2.json --markdown "$GITHUB_STEP_SUMMARY" --html turncheck.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report
          path: << (prefix ~ "turncheck.html") | quoted >>
