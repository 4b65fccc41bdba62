#!/bin/sh
# shellcheck source=/dev/null
. ./prices.sh
got=$(total 100 250 5)
[ "$got" = 355 ] || { echo "total 100 250 5 gave $got, not 355"; exit 1; }
