//! The logins that `docker login` stored: in its `config.json`, or with a credential helper.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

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
    let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".docker")))?;
    let config: Config = serde_json::from_slice(&fs::read(folder.join("config.json")).ok()?).ok()?;
    config.login(super::reference(image).ok()?.resolve_registry())
}

impl Config {
    fn login(&self, registry: &str) -> Option<(String, String)> {
        let server = if registry == HUB { format!("https://{HUB}/v1/") } else { registry.into() };
        let helper = entry(&self.cred_helpers, registry).or(self.creds_store.as_ref());
        helper.and_then(|helper| ask(helper, &server)).or_else(|| {
            let pair = BASE64_STANDARD.decode(entry(&self.auths, registry)?.auth.as_ref()?).ok()?;
            let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
            Some((user.into(), password.into()))
        })
    }
}

/// A key may be a bare host or a URL.
fn entry<'a, T>(by_server: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    by_server.iter().find_map(|(server, value)| {
        let address = server.split_once("://").map_or(server.as_str(), |(_, address)| address);
        (address.split('/').next() == Some(registry)).then_some(value)
    })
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
        }});
        let config: Config = serde_json::from_value(auths).unwrap();
        assert_eq!(config.login("one.example.org"), Some(("me".into(), "pass:word".into())));
        assert_eq!(config.login("two.example.org:5000"), Some(("you".into(), "secret".into())));
        assert_eq!(config.login("two.example.org"), None);
    }
}
