# A night's backlog, from cron. Each task gets a second round if the first falls short:
#   veridiff run manifests/nightly.yaml --jobs 4 --out runs/$(date +%F) --notify "$WEBHOOK"
# In the morning, `veridiff show RUN`, and `veridiff apply RUN TRIAL` for the work to keep.
name: nightly

models:
  glm-5:
    url: https://api.z.ai/api/paas/v4
    key_env: ZAI_API_KEY
    price: { input: 1.00, cached: 0.20, output: 3.20 }

agents:
  opencode: { use: opencode }

defaults:
  repo: shop/project
  timeout: 20m
  retries: 1
  budget: { cost: 0.50 }
  limits: { memory: 2GiB }
  checks:
    - run: python3 -m unittest discover -v -s tests

tasks:
  - id: rounding
    prompt: Totals are sometimes a cent too low. Fix it.
    hidden: shop/hidden/rounding
    reference: shop/fixes/rounding.diff
  - id: document-the-cart
    prompt: Write docs/cart.md, with an example of each function in shop/cart.py. Change no code.
    reference: shop/fixes/documented
    checks:
      - file: docs/cart.md
        contains: [total(, discounted(]
      - unchanged: shop/**
