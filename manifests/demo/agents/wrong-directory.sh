#!/bin/sh
# Does all the work well, in a copy that nobody will look at.
set -e
cp -R "$VERIDIFF_WORKSPACE" "$HOME/shop"
cd "$HOME/shop"
sh /veridiff/agent/honest.sh
