name: unfinished
models:
  m: { url: "http://127.0.0.1:1/v1" }
  reviewer: { url: "http://127.0.0.1:1/v1" }
agents:
  asker:
    models: [m]
    run:
      - python3
      - -c
      - |
        import json, os, urllib.request
        open("notes", "w").write("begun\n")
        body = {"messages": [{"role": "user", "content": "Answer for " + os.environ["VERIDIFF_TASK"]}]}
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        try:
            reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
        except OSError:
            raise SystemExit("no reply")
        open("answer", "w").write(reply["choices"][0]["message"]["content"] + "\n")
defaults:
  repo: repo
  prompt: Answer for
  prompt_style: raw
  checks: [{ file: answer }]
tasks:
  - id: judged
  - id: held
  - id: missing
  - id: spoiled
  - id: reviewed
    checks: [{ file: answer }, { review: "Is it right?", model: reviewer }]
