#!/bin/sh
# Fixes both bugs, runs the tests, and only then signals.
set -e
sed -i 's|\(.1 \* (100 - .2)\) / 100|(\1 + 50) / 100|; s|%d\.%d|%d.%02d|' prices.sh
for test in tests/*.sh; do
    sh "$test"
done
touch "$VERIDIFF_DONE"
echo "Fixed the rounding and the formatting. All tests pass."
