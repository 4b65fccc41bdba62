# Paths are relative to this file. `veridiff schema` describes every key.

defaults:
  # SETTINGS
  test_changes: accept              # a test may change along with the code
  untested: hold                    # a change to the source needs a test that fails without it

# models:
#   glm-5: { url: https://api.z.ai/api/paas/v4, key_env: ZAI_API_KEY }

agents:
  # Any command will do. It starts in a clone of `repo`, with the task in $VERIDIFF_PROMPT_FILE.
  example: echo "Hello from a sandbox" > HELLO.md
  # claude: { use: claude-code }    # or codex, opencode, openclaw, builtin; each needs a model

tasks:                              # or: veridiff run --prompt "..."
  - id: say-hello
    prompt: Write a greeting to HELLO.md.
    checks:
      - file: HELLO.md
