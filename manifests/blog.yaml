# An agent writes a post. Only verified work is pushed, and it counts once the page is live.
# Point `repo` at your site's git repository and `url` at the page, then:
#   veridiff run manifests/blog.yaml --deliver
name: blog

models:
  glm-5:
    url: https://api.z.ai/api/paas/v4
    key_env: ZAI_API_KEY

agents:
  claw: { use: openclaw }

tasks:
  - id: rounding-post
    repo: blog/site
    prompt: >-
      Write posts/rounding.html, a short post on why money should be counted in whole cents,
      and link to it from index.html.
    inject: blog/AGENTS.md
    reference: blog/reference
    retries: 1
    checks:
      - file: posts/rounding.html
        contains: <title>
        min_size: 400
      - file: index.html
        contains: posts/rounding.html
      - unchanged: posts/hello.html
    deliver:
      branch: main
      url: https://example.org/posts/rounding.html
      min_size: 400
      timeout: 90s
