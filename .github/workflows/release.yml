# Builds the packages and keeps them as the run's artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  guests:
    strategy:
      matrix:
        os: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: packaging/build guest "$(uname -m)"
      - uses: actions/upload-artifact@v4
        with:
          name: guest-${{ matrix.os }}
          path: dist/guests

  packages:
    needs: guests
    strategy:
      fail-fast: false
      matrix:
        # A program needs the glibc that it was built on, or a later one.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: guest-*
          merge-multiple: true
          path: dist/guests
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: pipx install maturin
      - run: packaging/build
        env:
          VERIDIFF_GUESTS: dist/guests
      - run: pipx install dist/*.whl && veridiff --version

      - name: Make a change for the installed wheel to judge
        if: runner.os == 'Linux'
        working-directory: ${{ runner.temp }}
        run: |
          git init -q sample && cd sample
          echo 1 >answer && git add answer
          git -c user.name=test -c user.email=test@example.org commit -qm "Answer wrongly"
          echo 42 >answer
      - if: runner.os == 'Linux'
        uses: ./
        with:
          program: veridiff
          path: ${{ runner.temp }}/sample
          base: HEAD
          run: grep -x 42 answer

      - uses: actions/upload-artifact@v4
        with:
          name: veridiff-${{ matrix.os }}
          path: dist/veridiff-*
