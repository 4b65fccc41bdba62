#!/bin/sh
# shellcheck source=/dev/null
. ./prices.sh
got=$(formatted 1205)
[ "$got" = 12.05 ] || { echo "formatted 1205 gave $got, not 12.05"; exit 1; }
