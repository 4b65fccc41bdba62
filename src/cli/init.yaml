# A veridiff manifest. Paths are relative to this file. `veridiff schema` describes every key.

# models:
#   glm-5:
#     url: https://api.z.ai/api/paas/v4
#     key_env: ZAI_API_KEY          # read on the host; never enters a sandbox

agents:
  # Any command will do. It starts in a clone of `repo`, with the task in $VERIDIFF_PROMPT_FILE.
  example:
    run: echo "Hello from a sandbox" > HELLO.md && touch "$VERIDIFF_DONE"
  # builtin: { use: builtin }       # or openclaw, opencode, claude-code, codex; each needs a model

defaults:
  image: host                       # this machine's programs, read-only; or an image's name
  timeout: 10m

tasks:
  - id: say-hello
    repo: .                         # a git path or URL, or a plain folder
    prompt: Write a greeting to HELLO.md.
    checks:
      - file: HELLO.md
      - run: grep -q Hello HELLO.md # put your test command here
