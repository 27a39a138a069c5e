name: << ("turncheck of " ~ folder) | quoted if prefix else "turncheck" >>
on:
  pull_request:
permissions:
  contents: read
{% if prefix %}
defaults:
  run:
    working-directory: << folder | quoted >>
{% endif %}
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
{% set fetch_depth = 2 %}
{% include "setup.yml" %}
{% include "install.yml" %}
      # HEAD is the pull request merged into its base branch, so its first parent is that branch without the change.
      - run: turncheck check --against HEAD^1 --markdown "$GITHUB_STEP_SUMMARY" --html turncheck.html
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: turncheck
          include-hidden-files: true
          path: |
            << prefix >>turncheck.html
            << prefix >>.turncheck
