# shellcheck shell=sh
# The start of every shipped adapter's setup. It runs in the agent's folder.
set -eu

if ! command -v npm >/dev/null && [ -x /veridiff/node ]; then
  npm() { /veridiff/node /veridiff/npm/bin/npm-cli.js "$@"; }
elif ! command -v npm >/dev/null; then
  echo "npm is needed to install this agent: install Node.js, or give the agent an image that has it" >&2
  exit 1
fi
case $(uname -m) in
  x86_64) cpu=x64 ;;
  aarch64) cpu=arm64 ;;
  *) echo "this agent has no build for $(uname -m)" >&2 && exit 1 ;;
esac
modules=$PWD/lib/node_modules
mkdir -p bin lib

# Scripts stay off: they would run on the installer's Node, which may be too old for them.
fetch() {
  npm install --prefix lib --cache /tmp/npm-cache --cpu "$cpu" --ignore-scripts --no-bin-links \
    --no-audit --no-fund --no-update-notifier --no-package-lock --loglevel error "$@"
  rm -rf /tmp/npm-cache
}

# expose NAME FILE puts a package's executable on the agent's PATH.
expose() {
  chmod +x "$modules/$2"
  ln -s "../lib/node_modules/$2" "bin/$1"
}
