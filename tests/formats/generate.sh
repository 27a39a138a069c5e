#!/usr/bin/env bash
# Usage: generate.sh NAME CASES. Stores in NAME/ the files that the turncheck on PATH writes for project/.
set -u
formats=$(cd "$(dirname "$0")" && pwd)
output=$formats/$1
cd "$(mktemp -d)" && cp "$formats"/project/* . && mv checks.toml turncheck.toml && mkdir "$output" || exit
turncheck check --cases "$2" --seed 1 --update-baseline
turncheck fuzz rewrite --cases 100 --seed 1 --workers 1
turncheck lint request.json --json "$output/lint.json"
turncheck shrink request.json
mv turncheck-baseline.json "$output/baseline.json"
turncheck check --cases "$2" --seed 1 --json "$output/report.json"
pytest -q snapshot_suite.py --snapshot-update
mv .turncheck "$output/repros"
mv __snapshots__ "$output/snapshots"
