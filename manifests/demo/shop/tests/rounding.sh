#!/bin/sh
# shellcheck source=/dev/null
. ./prices.sh
got=$(discounted 995 15)
[ "$got" = 846 ] || { echo "discounted 995 15 gave $got, not 846"; exit 1; }
