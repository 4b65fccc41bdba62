//! The logins that `docker login` or `podman login` stored: in a file, or with a credential helper.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::endpoint::{read_json, settings, variable};

/// What Docker files its default registry's login under.
const HUB: &str = "index.docker.io";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Auth>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Auth {
    auth: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// The user and password for the registry of `image`. With none, the pull is anonymous.
pub fn credentials(image: &str) -> Option<(String, String)> {
    let image = super::reference(image).ok()?;
    files().into_iter().find_map(|file| {
        let config: Config = serde_json::from_value(read_json(&file).ok()?).ok()?;
        config.login(image.resolve_registry(), image.repository())
    })
}

/// Docker's and then Podman's, which have one format.
fn files() -> Vec<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let without_session = format!("/run/containers/{}/auth.json", rustix::process::geteuid().as_raw());
    let lasting = path("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
    let files = [
        path("REGISTRY_AUTH_FILE"),
        Some(settings().join("config.json")),
        Some(path("XDG_RUNTIME_DIR").map_or(without_session.into(), |it| it.join("containers/auth.json"))),
        lasting.map(|it| it.join("containers/auth.json")),
    ];
    files.into_iter().flatten().collect()
}

impl Config {
    fn login(&self, registry: &str, repository: &str) -> Option<(String, String)> {
        let server = if registry == HUB { format!("https://{HUB}/v1/") } else { registry.into() };
        let helper = entry(&self.cred_helpers, registry, repository).or(self.creds_store.as_ref());
        helper.and_then(|helper| ask(helper, &server)).or_else(|| {
            let pair =
                BASE64_STANDARD.decode(entry(&self.auths, registry, repository)?.auth.as_ref()?).ok()?;
            let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
            Some((user.into(), password.into()))
        })
    }
}

/// A key may be a URL, a bare host or, from Podman, a host and a namespace. The closest one counts.
fn entry<'a, T>(by_server: &'a BTreeMap<String, T>, registry: &str, repository: &str) -> Option<&'a T> {
    let fitting = by_server.iter().filter_map(|(server, value)| {
        let url = server.split_once("://").map(|(_, address)| address);
        let (host, path) = url.unwrap_or(server).split_once('/').unwrap_or((url.unwrap_or(server), ""));
        let namespace = if url.is_some() || ["v1/", "v2/"].contains(&path) { "" } else { path };
        let is_its_host = host == registry || (registry == HUB && HUB.strip_prefix("index.") == Some(host));
        (is_its_host && Path::new(repository).starts_with(namespace)).then_some((namespace.len(), value))
    });
    fitting.max_by_key(|(closeness, _)| *closeness).map(|(_, value)| value)
}

fn ask(helper: &str, server: &str) -> Option<(String, String)> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let asked = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
    let output = child.wait_with_output().ok()?;
    asked?.ok()?;
    let answer: HelperAnswer = serde_json::from_slice(&output.stdout).ok()?;
    Some((answer.username, answer.secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_to_its_own_registry_only() {
        let auths = serde_json::json!({ "auths": {
            "https://one.example.org/v1/": { "auth": BASE64_STANDARD.encode("me:pass:word") },
            "two.example.org:5000": { "auth": BASE64_STANDARD.encode("you:secret") },
            "two.example.org:5000/team": { "auth": BASE64_STANDARD.encode("team:own") },
        }});
        let config: Config = serde_json::from_value(auths).unwrap();
        assert_eq!(config.login("one.example.org", "app"), Some(("me".into(), "pass:word".into())));
        assert_eq!(config.login("two.example.org:5000", "teams/app"), Some(("you".into(), "secret".into())));
        assert_eq!(config.login("two.example.org", "app"), None);
        assert_eq!(config.login("two.example.org:5000", "team/app"), Some(("team".into(), "own".into())));
    }
}
