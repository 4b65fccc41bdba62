//! How this host reaches package registries, passed on to an agent's `setup` and to nothing else.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use url::Url;

use crate::manifest::{ImageSource, Mount};
use crate::sandbox::Spec;

const ADDRESSES: [&str; 7] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
];
const CERTIFICATES: [&str; 6] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];

pub fn pass_on(spec: &mut Spec, with_npm: bool) {
    for name in ADDRESSES.into_iter().flat_map(|name| [name.to_string(), name.to_lowercase()]) {
        if let Ok(value) = env::var(&name) {
            pass_address(spec, &name, &value);
        }
    }
    for name in CERTIFICATES {
        if let Some(file) = env::var_os(name) {
            pass_certificates(spec, name, Path::new(&file));
        }
    }
    if with_npm {
        pass_npm_settings(spec);
        if spec.image.source == ImageSource::Host {
            spec.mounts.extend(node_outside_the_system().into_iter().flatten());
        }
    }
}

fn pass_address(spec: &mut Spec, name: &str, value: &str) {
    for url in value.split_whitespace().filter_map(|address| Url::parse(address).ok()) {
        let credential = url.password().unwrap_or(url.username());
        spec.secrets.extend((!credential.is_empty()).then(|| credential.into()));
    }
    spec.env.insert(name.into(), value.into());
}

fn pass_certificates(spec: &mut Spec, name: &str, file: &Path) {
    if let Some(host) = file.canonicalize().ok().filter(|file| file.is_file()) {
        let path = format!("/veridiff/{name}.pem");
        spec.env.insert(name.into(), path.clone());
        spec.mounts.push(Mount { host, path });
    }
}

/// Asks npm, so that no `.npmrc` and none of its tokens need be read or shown.
fn pass_npm_settings(spec: &mut Spec) {
    let settings = output("npm", &["config", "get", "registry", "https-proxy", "cafile"]).unwrap_or_default();
    for (key, value) in settings.lines().filter_map(|line| line.split_once('=')) {
        match key {
            _ if matches!(value, "" | "null" | "undefined") => {}
            "registry" => pass_address(spec, "NPM_CONFIG_REGISTRY", value),
            "https-proxy" => pass_address(spec, "NPM_CONFIG_HTTPS_PROXY", value),
            "cafile" => pass_certificates(spec, "NPM_CONFIG_CAFILE", Path::new(value)),
            _ => {}
        }
    }
}

/// Version managers keep Node in the home, which `image: host` does not show. `npm.sh` looks here.
fn node_outside_the_system() -> Option<[Mount; 2]> {
    let node = PathBuf::from(output("node", &["--print", "process.execPath"])?.trim());
    let npm = node.parent()?.parent()?.join("lib/node_modules/npm");
    (!node.starts_with("/usr") && npm.is_dir()).then(|| {
        [
            Mount { host: node, path: "/veridiff/node".into() },
            Mount { host: npm, path: "/veridiff/npm".into() },
        ]
    })
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).current_dir("/").stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}
