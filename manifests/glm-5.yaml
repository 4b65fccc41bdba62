# Should we replace GLM-5? The same agent and tasks on three models:
#   veridiff run manifests/glm-5.yaml --out runs/glm-5 && veridiff compare runs/glm-5
# Two tasks show the shape. Put in your own: `compare` says how many it takes to tell.
name: glm-5-against-alternatives
attempts: 3
fail_on: error

models:
  glm-5:
    url: https://api.z.ai/api/paas/v4
    key_env: ZAI_API_KEY
    price: { input: 1.00, cached: 0.20, output: 3.20 }
    concurrency: 2
  sonnet:
    url: https://api.anthropic.com
    protocol: anthropic
    model: claude-sonnet-4-6
    key_env: ANTHROPIC_API_KEY
  local:
    url: http://127.0.0.1:8000/v1
    model: Qwen/Qwen3-Coder-30B-A3B-Instruct
    context: 65536

agents:
  claw: { use: openclaw }

defaults:
  repo: shop/project
  timeout: 10m
  budget: { tokens: 2000000 }
  checks:
    - changed: shop/**
    - run: python3 -m unittest discover -v -s tests

tasks:
  - id: rounding
    prompt: Totals are sometimes a cent too low. Fix it.
    hidden: shop/hidden/rounding
    reference: shop/fixes/rounding.diff
  - id: discount
    prompt: A discount below 0 or above 100 percent must raise ValueError.
    hidden: shop/hidden/discount
    reference: shop/fixes/discount.diff
