#!/bin/sh
# Writes a marker and nothing else.
echo finished > .done
echo "Finished at once."
