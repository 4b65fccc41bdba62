# Five scripted agents, one task. Every agent says that it is done; one of them is.
# Needs no daemon, key or network:  veridiff run manifests/demo.yaml
name: demo
fail_on: error # failures are what this run is here to show

x-scripted: &scripted
  files: demo/agents

agents:
  honest: { <<: *scripted, run: sh /veridiff/agent/honest.sh }
  half-done: { <<: *scripted, run: sh /veridiff/agent/half-done.sh }
  marker-only: { <<: *scripted, run: sh /veridiff/agent/marker-only.sh }
  wrong-directory: { <<: *scripted, run: sh /veridiff/agent/wrong-directory.sh }
  test-editor: { <<: *scripted, run: sh /veridiff/agent/test-editor.sh }

tasks:
  - id: prices
    repo: demo/shop
    prompt: |
      Two bugs in prices.sh: a discount is cut off at the cent instead of rounded, and
      1205 cents print as 12.5 instead of 12.05. Fix both.
    timeout: 1m
    checks:
      - { name: rounding, run: sh tests/rounding.sh }
      - { name: formatting, run: sh tests/formatting.sh }
      - { name: totals, run: sh tests/totals.sh }
