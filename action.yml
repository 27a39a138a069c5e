name: turncheck
description: Finds the conversation on which an agent plugin builds the wrong request, and shrinks it.
inputs:
  arguments:
    description: The words after `turncheck`, on one line or several. Quotes keep words together, and a backslash is literal. The default runs every configured check.
    default: check
  working-directory:
    description: The folder to run in.
    default: .
  python-version:
    description: The Python to set up. Leave it empty to use the job's own, in which a Python candidate has its packages.
    default: "3.13"
  against-base:
    description: On a pull request, `check` fails only on what the base commit does not do. Set to false to switch it off.
    default: "true"
  upload:
    description: When the run fails, upload the HTML report and the repros as an artifact. Set to false to switch it off.
    default: "true"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      if: inputs.python-version != ''
      with:
        python-version: ${{ inputs.python-version }}
    - shell: bash
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH"
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        AGAINST_BASE: ${{ inputs.against-base }}
        PULL_BASE: ${{ github.event.pull_request.base.sha }}
        PULL_HEAD: ${{ github.event.pull_request.head.sha }}
      run: |
        # xargs would read a backslash as an escape character, so it gets byte 1 instead. A lone one continues a line.
        split=$(printf '%s\n' "$ARGUMENTS" | tr -d '\r' | sed -E 's/(^|[[:space:]])\\$//' |
          tr '\\' '\001' | xargs printf '%s\n' | tr '\001' '\\') || exit 2
        words=()
        while IFS= read -r word; do words+=("$word"); done <<< "$split"
        has() { git cat-file -e "$1^{commit}" 2> /dev/null; }
        base_commit() {
          local parents
          # Read from the commit itself, since a shallow clone shows no parents.
          read -ra parents <<< "$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | tr '\n' ' ')"
          if [[ ${parents[1]:-} == "$PULL_HEAD" ]]; then
            # HEAD is the trial merge. The event's base may be older than the commit that it was merged into.
            has "${parents[0]}" || git fetch --quiet --no-tags --depth=1 origin "${parents[0]}" || return
            echo "${parents[0]}"
          else
            # HEAD is the branch itself, which lacks what its base has gained since they parted.
            if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
              git fetch --quiet --no-tags --unshallow origin "$PULL_BASE" "$PULL_HEAD" || return
            fi
            has "$PULL_BASE" || git fetch --quiet --no-tags origin "$PULL_BASE" || return
            git merge-base HEAD "$PULL_BASE"
          fi
        }
        if [[ $GITHUB_EVENT_NAME == pull_request && $AGAINST_BASE != false && ${words[0]:-} == check &&
          " ${words[*]} " != *" --against"[\ =]* ]]; then
          if ! base=$(base_commit); then
            echo "error: cannot get the pull request's base commit" >&2
            echo "hint: give actions/checkout fetch-depth: 0, or give this action against-base: false" >&2
            exit 2
          fi
          words+=(--against "$base")
        fi
        case ${words[0]} in
          check | fuzz | replay | merge | shrink)
            files=$(mktemp -d "$RUNNER_TEMP/turncheck-XXXXXX")
            status=0
            python -m turncheck "${words[0]}" --markdown "$GITHUB_STEP_SUMMARY" --html "$files/turncheck.html" \
              "${words[@]:1}" || status=$?
            # What holds a session's own text is never uploaded.
            if [[ $status != 0 && " ${words[*]} " != *" --keep-text "* ]]; then
              [[ ! -d .turncheck ]] || cp -R .turncheck "$files"
              printf 'name=%s\nfiles=%s\n' "${files##*/}" "$files" >> "$GITHUB_OUTPUT"
            fi
            exit $status
            ;;
          *)
            # These write no Markdown. Indented, their output is a code block whatever it holds.
            python -m turncheck "${words[@]}" | tee "$RUNNER_TEMP/turncheck.txt" && status=0 || status=$?
            sed 's/^/    /' "$RUNNER_TEMP/turncheck.txt" >> "$GITHUB_STEP_SUMMARY"
            exit $status
            ;;
        esac
    - uses: actions/upload-artifact@v7
      if: failure() && inputs.upload != 'false' && steps.run.outputs.files != ''
      with:
        name: ${{ steps.run.outputs.name }}
        path: ${{ steps.run.outputs.files }}
        include-hidden-files: true
        if-no-files-found: ignore
