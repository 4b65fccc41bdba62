name: veridiff check
description: Runs the tests without a change and with it, in a sandbox, and fails unless the change holds.

inputs:
  path:
    description: The repository, or a project's folder in it. Check it out with fetch-depth 0.
    default: .
  base:
    description: What to compare with. By default the pull request's base, or the commit before the push.
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  run:
    description: The script for sh that runs the tests. By default the project's files decide.
  setup:
    description: The command that installs the dependencies. By default the project's files decide.
  engine:
    description: docker or embedded.
  program:
    description: A veridiff that is installed already. By default it is built from this action's source, and cached.

outputs:
  verdict:
    description: complete, partial, failed or error. Empty if nothing was judged.
    value: ${{ steps.check.outputs.verdict }}
  evidence:
    description: The run folder.
    value: ${{ steps.check.outputs.evidence }}

runs:
  using: composite
  steps:
    - id: source
      if: inputs.program == ''
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        sum=$({ ldd --version; find Cargo.* build.rs guest images deploy src -type f -exec sha256sum {} + | sort; } | sha256sum)
        echo "sum=${sum%% *}" >>"$GITHUB_OUTPUT"
    - id: cache
      if: inputs.program == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/veridiff
        key: veridiff-${{ runner.arch }}-${{ steps.source.outputs.sum }}
    - if: inputs.program == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        rustup toolchain install 1.95 --profile minimal --no-self-update
        cargo +1.95 install --locked --profile quick --no-default-features --path . \
          --root "$RUNNER_TEMP/veridiff" --target-dir "$RUNNER_TEMP/veridiff-build"
    # Saved now, because the job may be about to fail.
    - if: inputs.program == '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/veridiff
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - id: check
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action"'
      env:
        PROGRAM: ${{ inputs.program || format('{0}/veridiff/bin/veridiff', runner.temp) }}
        FOLDER: ${{ inputs.path }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.before }}
        RUN: ${{ inputs.run }}
        SETUP: ${{ inputs.setup }}
        ENGINE: ${{ inputs.engine }}
