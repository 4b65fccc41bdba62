#!/bin/sh
# The clone's `lfs` filter where Git LFS is not installed: `clean` turns a file into its pointer,
# and `smudge` turns a pointer into its file.
set -eu
store=${0%/*}/lfs/objects
input=$(mktemp "$store/XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"

place() {
  echo "$store/$(echo "$1" | cut -c1-2)/$(echo "$1" | cut -c3-4)/$1"
}

size=$(($(wc -c <"$input")))
named=
if [ "$size" -le 1024 ]; then
  named=$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p' "$input")
fi

if [ "$1" = smudge ] && [ -n "$named" ] && [ -f "$(place "$named")" ]; then
  cat "$(place "$named")"
elif [ "$1" = clean ] && [ -z "$named" ] && [ "$size" -gt 0 ]; then
  oid=$(sha256sum <"$input" | cut -c1-64)
  object=$(place "$oid")
  mkdir -p "${object%/*}"
  [ -f "$object" ] || mv "$input" "$object"
  printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$oid" "$size"
else
  cat "$input"
fi
