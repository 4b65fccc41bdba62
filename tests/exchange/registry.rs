//! Pulling from a real registry that wants a password.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use serde_json::json;

use crate::common::{Project, services};
use crate::support::*;

/// The user `me` with the password `secret`.
const PASSWORDS: &str = "me:$2b$04$8YLeXmXuhOXO/Q6wxRsdn.vyuSFP6L8Zn5BeVIZ8MG9BGFFlMz5Rq\n";

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    fn start(project: &Project) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = json!({
            "version": 0.1,
            "storage": { "filesystem": { "rootdirectory": project.path("registry") } },
            "http": { "addr": address },
            "auth": { "htpasswd": { "realm": "test", "path": project.write("passwords", PASSWORDS) } },
        });
        let mut command = Command::new(services().join("registry/usr/bin/docker-registry"));
        command.arg("serve").arg(project.write("registry.json", config.to_string()));
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(log.any(|line| line.contains("listening on")), "the registry did not start");
        std::thread::spawn(move || log.count());
        Self { process, address }
    }

    /// Returns the digest of the manifest.
    fn push(&self, name: &str, image: &Layered) -> String {
        let _ = rustls::crypto::CryptoProvider::install_default(provider());
        let client =
            oci_client::Client::new(ClientConfig { protocol: ClientProtocol::Http, ..Default::default() });
        let (name, login) = (name.parse().unwrap(), RegistryAuth::Basic("me".into(), "secret".into()));
        let layers = image.layers.each_ref().map(|layer| ImageLayer::oci_v1_gzip(gzip(layer), None));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            client
                .push(&name, &layers, Config::oci_v1(image.config.clone(), None), &login, None)
                .await
                .unwrap();
            client.fetch_manifest_digest(&name, &login).await.unwrap()
        })
    }
}

#[allow(deprecated, reason = "the product's one provider")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn the_embedded_engine_pulls_by_tag_and_by_digest() {
    let (project, image) = (Project::new("embedded"), Layered::new());
    let registry = Registry::start(&project);
    let repository = format!("{}/layered", registry.address);
    let tagged = format!("{repository}:1");
    let manifest = registry.push(&tagged, &image);
    let run = |name: &str| {
        project.run_with(probe(&project, name, Layered::CHECK), |command| {
            command.env("DOCKER_CONFIG", project.path("docker"));
        })
    };
    let reason = |name: &str| {
        let run = run(name);
        run.assert_verdict("probe", "error");
        run.result("probe")["reason"].to_string()
    };
    assert!(reason(&tagged).contains("docker login"));

    let auth = base64::prelude::BASE64_STANDARD.encode("me:secret");
    project
        .write("docker/config.json", json!({ "auths": { &registry.address: { "auth": auth } } }).to_string());
    assert!(reason(&format!("{repository}:2")).contains("check the name"));
    assert!(reason(&format!("{tagged}@sha256:{}", "0".repeat(64))).contains("cannot pull"));
    for name in [&tagged, &format!("{repository}@{manifest}")] {
        let run = run(name);
        run.assert_verdict("probe", "complete");
        assert_eq!(pinned_image(&run), image.digest());
    }

    drop(registry);
    run(&tagged).assert_verdict("probe", "complete");
}
