//! `network: [hosts]`.

use serde_json::json;

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{manifest, project};

fn only_listed_hosts_are_reached(engine: &str) {
    let [model, listed, unlisted] =
        ["model", "listed", "unlisted"].map(|text| ModelServer::start(CHAT, move |_| Answer::text(text)));
    let script = format!(
        r#"
import socket, urllib.request, urllib.parse
def plain(port):
    return urllib.request.urlopen(f"http://127.0.0.1:{{port}}/v1/chat/completions", b"{{}}").read()
def tunnelled(port):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc)
    connection.set_tunnel("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", "{{}}")
    return connection.getresponse().read()
for fetch in (plain, tunnelled):
    assert b"listed" in fetch({listed})
    try:
        sys.exit(fetch({unlisted}))
    except OSError as error:
        assert "403" in str(error), error
assert socket.socket().connect_ex(("127.0.0.1", {listed})) != 0
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/models", headers={{"x-api-key": os.environ["OPENAI_API_KEY"]}})
solve(urllib.request.urlopen(request).read().decode())"#,
        listed = listed.port,
        unlisted = unlisted.port,
    );
    let mut manifest = manifest(model.model(), &[("agent", &script)]);
    manifest["tasks"][0]["network"] = json!([format!("127.0.0.1:{}", listed.port)]);
    let project = project(engine);
    project.run(manifest).assert_verdict("agent", "complete");
    assert_eq!((listed.requests().len(), unlisted.requests().len()), (2, 0));
    assert_eq!(listed.requests()[0].path, "/v1/chat/completions");
}
on_local_engines!(only_listed_hosts_are_reached);
