//! The drivers, against small stand-ins that misbehave where the real programs do not.

use serde_json::json;

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{manifest, project, text, with_model};

const ACP_AGENT: &str = r#"
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
def receive(): return json.loads(sys.stdin.readline())
def say(text): send(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}})

print("a banner that is not JSON", flush=True)
send(id=receive()["id"], result={"protocolVersion": 1, "authMethods": [{"id": "oauth-personal"}, {"id": "other-api-key"}, {"id": "openai-api-key"}]})
new = receive()
if sys.argv[1] == "end_turn":
    locked = {"code": -32000, "message": "Authentication required"}
    send(id=new["id"], error=locked)
    send(id=receive()["id"], error=locked)
    login = receive()
    assert (login["method"], login["params"]) == ("authenticate", {"methodId": "openai-api-key"})
    send(id=login["id"], result={})
    new = receive()
send(id=new["id"], result={"sessionId": "s"})
prompt = receive()
assert "greeting" in prompt["params"]["prompt"][0]["text"]
if sys.argv[1] == "crash": sys.exit(0)
send(id=prompt["id"], method="terminal/create", params={})
assert receive()["error"]["code"] == -32601
options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
send(id="p", method="session/request_permission", params={"options": options})
if receive()["result"]["outcome"]["optionId"] == "yes" and sys.argv[1] == "end_turn":
    with open(new["params"]["cwd"] + "/hello.txt", "w") as file: file.write("hello\n")
say("All "); say("done.")
send(id=prompt["id"], result={"stopReason": sys.argv[1]})
sys.stdin.read()
"#;

#[test]
fn an_acp_agent_is_given_the_workspace_and_its_ending_is_read() {
    let project = project("embedded");
    project.write("acp/agent.py", ACP_AGENT);
    let agent = |ending| json!({"use": "acp", "files": "acp", "run": format!("python3 /veridiff/agent/agent.py {ending}")});
    let mut manifest =
        manifest(json!({"good": agent("end_turn"), "refuses": agent("refusal"), "dies": agent("crash")}));
    manifest["defaults"] = json!({"workdir": "/srv/app"});
    let run = project.run(manifest);
    run.assert_verdict("good", "complete");
    assert_eq!(run.result("good")["message"], "All done.");
    for name in ["refuses", "dies"] {
        run.assert_verdict(name, "failed");
        assert_eq!(run.result(name)["claim"], "none", "{name}");
    }
}

const OPENCODE_SERVER: &str = r#"#!/usr/bin/env python3
import http.server, json, sys, urllib.parse
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        print("RAW", self.path, file=sys.stderr, flush=True)
        url = urllib.parse.urlsplit(self.path)
        directory = "/tmp" if "--deaf" in sys.argv else urllib.parse.parse_qs(url.query)["directory"][0]
        if url.path.endswith("/message"):
            with open(directory + "/hello.txt", "w") as file: file.write("hello\n")
        self.send_response(200); self.end_headers()
        self.wfile.write(json.dumps({"id": "s", "directory": directory, "parts": []}).encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(f"opencode server listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
"#;

#[test]
fn opencodes_server_is_told_the_directory_in_the_url_and_must_confirm_it() {
    let project = project("embedded");
    project.write("stand-in/bin/opencode", OPENCODE_SERVER);
    let agent = |args| json!({"use": "opencode", "mode": "serve", "files": "stand-in", "setup": "chmod +x bin/opencode", "args": args});
    let server = ModelServer::start(CHAT, |_| Answer::text("Done."));
    let mut manifest = with_model(json!({"good": agent("--fine"), "deaf": agent("--deaf")}), server.model());
    manifest["defaults"] = json!({"workdir": "/srv/a&b"});
    let run = project.run(manifest);
    run.assert_verdict("good", "complete");
    for path in ["/session", "/session/s/message"] {
        assert!(run.agent_log("good").contains(&format!("RAW {path}?directory=%2Fsrv%2Fa%26b\n")));
    }
    run.assert_verdict("deaf", "error");
    assert!(text(&run.result("deaf")["reason"]).contains("in `/tmp`, not in `/srv/a&b`"));
    assert!(!run.agent_log("deaf").contains("/message"));
}
