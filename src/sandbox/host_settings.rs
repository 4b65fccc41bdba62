//! How this host reaches package registries, passed on to a `setup` and to nothing else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use regex::Regex;
use tokio::net::TcpStream;

use super::{Sandbox, paths};
use crate::error::Result;

/// In upper or lower case.
const ADDRESSES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NPM_CONFIG_REGISTRY COREPACK_NPM_REGISTRY \
    YARN_REGISTRY YARN_NPM_REGISTRY_SERVER PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST UV_DEFAULT_INDEX \
    UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_NATIVE_TLS CARGO_HTTP_PROXY GOPROXY GOSUMDB GONOSUMDB GONOPROXY \
    GOPRIVATE";
const CERTIFICATES: &str = "SSL_CERT_FILE NODE_EXTRA_CA_CERTS NPM_CONFIG_CAFILE PIP_CERT REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE GIT_SSL_CAINFO CARGO_HTTP_CAINFO";

/// The part of an address before its `@`.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"//([^/\s]+)@").expect("the pattern is valid"));

#[derive(Default)]
pub struct HostSettings {
    env: BTreeMap<String, String>,
    /// By their paths in the sandbox.
    certificates: BTreeMap<String, Vec<u8>>,
    /// Files for the home, with no login in them. Cargo and uv know what they fetched by its index,
    /// so the checks need these too.
    lasting: Vec<(&'static str, String)>,
}

impl HostSettings {
    /// A variable wins over a settings file, as it does for the programs themselves.
    pub fn read(with_npm: bool) -> Self {
        let mut settings = Self::default();
        let known = ADDRESSES.split_whitespace().chain(CERTIFICATES.split_whitespace());
        for name in known.flat_map(|name| [name.to_string(), name.to_lowercase()]) {
            settings.offer(&name, &env::var(&name).unwrap_or_default());
        }
        let home = env::home_dir().unwrap_or_default();
        let config = env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        let pip = [config.join("pip/pip.conf"), home.join(".pip/pip.conf"), "/etc/pip.conf".into()];
        for file in env::var_os("PIP_CONFIG_FILE").map(PathBuf::from).into_iter().chain(pip) {
            settings.offer_lines("PIP_", &text(&file));
        }
        settings.offer_lines("", &text(&config.join("go/env")));
        if with_npm {
            settings.ask_npm();
        }
        settings.read_cargo(&env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from));
        settings.read_uv(&config.join("uv/uv.toml"));
        settings
    }

    /// Takes only the names that are listed above, and so no token.
    fn offer(&mut self, name: &str, value: &str) {
        let is_among = |names: &str| names.split_whitespace().any(|known| known.eq_ignore_ascii_case(name));
        if value.is_empty() || self.env.contains_key(name) {
            return;
        }
        if is_among(ADDRESSES) {
            self.env.insert(name.into(), value.into());
        } else if let Some(content) = is_among(CERTIFICATES).then(|| fs::read(value).ok()).flatten() {
            let same = self.certificates.iter().find(|(_, known)| **known == content);
            let path = same.map_or(format!("/veridiff/{name}.pem"), |(path, _)| path.clone());
            self.certificates.insert(path.clone(), content);
            self.env.insert(name.into(), path);
        }
    }

    /// `key = value` lines, of which an indented one goes on with the value before it.
    fn offer_lines(&mut self, prefix: &str, text: &str) {
        let joined = text.replace("\r\n", "\n").replace("\n ", " ").replace("\n\t", " ");
        for (key, value) in joined.lines().filter_map(|line| line.split_once('=')) {
            self.offer(&format!("{prefix}{}", key.trim().to_uppercase().replace('-', "_")), value.trim());
        }
    }

    /// Asks npm, so that no `.npmrc` and none of its tokens need be read. It lists no default, which as a
    /// variable would override the project's own `.npmrc`.
    fn ask_npm(&mut self) {
        let mut npm = Command::new("npm");
        npm.args(["config", "list"]).current_dir("/").stdin(Stdio::null());
        let answer = npm.output().map(|output| output.stdout).unwrap_or_default();
        for (key, value) in String::from_utf8_lossy(&answer).lines().filter_map(|line| line.split_once('=')) {
            match (key.trim(), value.trim().trim_matches('"')) {
                (_, "" | "null") => {}
                // npm has hidden a password, without which the address is of no use.
                (_, value) if value.contains(":***@") => {}
                ("https-proxy", value) => _ = self.env.insert("NPM_CONFIG_HTTPS_PROXY".into(), value.into()),
                (key @ ("registry" | "cafile"), value) => {
                    self.offer(&format!("NPM_CONFIG_{}", key.to_uppercase()), value)
                }
                _ => {}
            }
        }
    }

    fn read_cargo(&mut self, home: &Path) {
        let files = ["config.toml", "config"].map(|name| text(&home.join(name)));
        let Some(Ok(all)) = files.iter().find(|it| !it.is_empty()).map(|it| it.parse::<toml::Table>()) else {
            return;
        };
        for key in ["proxy", "cainfo"] {
            let value = all.get("http").and_then(|http| http.get(key)?.as_str());
            self.offer(&format!("CARGO_HTTP_{}", key.to_uppercase()), value.unwrap_or_default());
        }
        let mut kept = toml::Table::new();
        for (section, keys) in [("source", &["registry", "replace-with"][..]), ("registries", &["index"])] {
            let mut named = all.get(section).and_then(toml::Value::as_table).cloned().unwrap_or_default();
            // A source that is a folder of the host cannot be passed on, and the others may lead to it.
            if named.values().any(|it| it.get("directory").or(it.get("local-registry")).is_some()) {
                continue;
            }
            for table in named.iter_mut().filter_map(|(_, it)| it.as_table_mut()) {
                table.retain(|key, _| keys.contains(&key));
            }
            kept.extend((!named.is_empty()).then(|| (section.into(), named.into())));
        }
        if !kept.is_empty() {
            self.lasting.push((".cargo/config.toml", LOGIN.replace_all(&kept.to_string(), "//").into()));
        }
    }

    fn read_uv(&mut self, file: &Path) {
        let all = text(file).parse::<toml::Table>().unwrap_or_default();
        let indexes = all.get("index").and_then(toml::Value::as_array).into_iter().flatten();
        let mut defaults =
            indexes.filter(|it| it.get("default").and_then(toml::Value::as_bool) == Some(true));
        let named = defaults.find_map(|index| index.get("url")).or(all.get("index-url"));
        if !self.env.contains_key("UV_INDEX_URL") {
            self.offer("UV_DEFAULT_INDEX", named.and_then(toml::Value::as_str).unwrap_or_default());
        }
        if let Some(index) = self.env.get("UV_DEFAULT_INDEX").or(self.env.get("UV_INDEX_URL")) {
            let url = toml::Value::from(&*LOGIN.replace_all(index, "//"));
            self.lasting.push((".config/uv/uv.toml", format!("[[index]]\nurl = {url}\ndefault = true\n")));
        }
    }

    /// What stands before the `@` of each address: a user and a password, or a token.
    pub fn logins(&self) -> impl Iterator<Item = String> {
        self.env.values().flat_map(|value| LOGIN.captures_iter(value)).map(|found| found[1].to_string())
    }

    /// Call it before the sandbox is watched. What the task or its image sets is left as it is.
    pub async fn pass_on(&self, sandbox: &mut Sandbox, shares_loopback: bool) -> Result<()> {
        static LOCAL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:^|[/@])(?:localhost|127\.0\.0\.1):(\d+)").expect("the pattern is valid")
        });
        let own: Vec<_> = sandbox.env.keys().map(|name| name.to_uppercase()).collect();
        let passed = self.env.iter().filter(|(name, _)| !own.contains(&name.to_uppercase()));
        sandbox.env.extend(passed.clone().map(|(name, value)| (name.clone(), value.clone())));
        for (path, content) in &self.certificates {
            sandbox.write(path, content).await?;
        }
        // A proxy or a mirror on this machine's loopback appears on the sandbox's.
        let addresses = passed.filter(|(name, _)| !name.eq_ignore_ascii_case("NO_PROXY")).map(|(_, it)| it);
        let addresses = addresses.chain(self.lasting.iter().map(|(_, text)| text));
        let ports =
            addresses.flat_map(|it| LOCAL.captures_iter(it)).filter_map(|found| found[1].parse().ok());
        let ports: std::collections::BTreeSet<u16> = ports.filter(|_| !shares_loopback).collect();
        for port in ports {
            let forward = move |mut inside| {
                tokio::spawn(async move {
                    let mut outside = TcpStream::connect(("127.0.0.1", port)).await?;
                    tokio::io::copy_bidirectional(&mut inside, &mut outside).await
                });
            };
            if let Err(problem) = sandbox.listen_on(port, forward).await {
                tracing::debug!(port, "cannot forward a port to `setup`: {problem}");
            }
        }
        Ok(())
    }

    /// Call it once the sandbox is watched, so that the files are among what `setup` leaves.
    pub async fn leave_files(&self, sandbox: &mut Sandbox) -> Result<()> {
        for (name, text) in &self.lasting {
            let path = format!("{}/{name}", paths::HOME);
            if sandbox.read(&path, 0).await?.is_none() {
                sandbox.write(&path, text.as_bytes()).await?;
            }
        }
        Ok(())
    }
}

fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}
