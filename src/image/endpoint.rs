//! Where the Docker daemon is, found as the `docker` program finds it, and how to reach it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, io};

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper::header::{HOST, HeaderValue};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use super::daemon::patience;
use crate::error::{Context, Problem, Result};

pub struct Endpoint {
    pub address: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, for a daemon that speaks TLS.
    certificates: Option<PathBuf>,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where Docker keeps its settings.
pub fn settings() -> PathBuf {
    variable("DOCKER_CONFIG")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

/// The daemon that the user chose, or else each usual socket that is there.
pub fn candidates() -> Result<Vec<Endpoint>> {
    if let Some(address) = variable("DOCKER_HOST") {
        let has_tls = variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS")).is_some()
            || address.starts_with("https://");
        let certificates = has_tls.then(|| variable("DOCKER_CERT_PATH").map_or_else(settings, PathBuf::from));
        return Ok(vec![Endpoint { address, certificates }]);
    }
    let current =
        || Some(read_json(&settings().join("config.json")).ok()?["currentContext"].as_str()?.into());
    if let Some(name) =
        variable("DOCKER_CONTEXT").or_else(current).filter(|it| !["", "default"].contains(&&it[..]))
    {
        let found = of_context(&name).context(|| format!("cannot read Docker's context `{name}`"));
        return Ok(vec![
            found
                .map_err(|problem| problem.help("choose one of `docker context ls`, or set $DOCKER_HOST"))?,
        ]);
    }
    let plain = |address| Endpoint { address, certificates: None };
    if let Some(address) = variable("CONTAINER_HOST") {
        return Ok(vec![plain(address)]);
    }
    let uid = rustix::process::geteuid().as_raw();
    let runtime = variable("XDG_RUNTIME_DIR").map_or(format!("/run/user/{uid}").into(), PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    let mut sockets = vec![
        "/var/run/docker.sock".into(),
        runtime.join("docker.sock"),
        runtime.join("podman/podman.sock"),
        "/run/podman/podman.sock".into(),
        home.join(".docker/run/docker.sock"),
        home.join(".colima/default/docker.sock"),
    ];
    // The folder is the user's own on a Mac, and everybody's on Linux.
    sockets.extend(
        (!crate::os::IS_LINUX).then(|| env::temp_dir().join("podman/podman-machine-default-api.sock")),
    );
    Ok(sockets.iter().filter(|it| it.exists()).map(|it| plain(format!("unix://{}", it.display()))).collect())
}

pub fn read_json(file: &Path) -> Result<Value> {
    let bytes = fs::read(file)?;
    Ok(serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))?)
}

fn of_context(name: &str) -> Result<Endpoint> {
    let folder = |kind| settings().join("contexts").join(kind).join(hex::encode(Sha256::digest(name)));
    let context = read_json(&folder("meta").join("meta.json"))?;
    let address =
        context["Endpoints"]["docker"]["Host"].as_str().ok_or_else(|| Problem::new("it names no host"))?;
    Ok(Endpoint {
        address: address.into(),
        certificates: Some(folder("tls").join("docker")).filter(|it| it.is_dir()),
    })
}

impl Endpoint {
    /// Contacts nothing yet.
    pub fn client(&self) -> Result<Docker, bollard::errors::Error> {
        let (address, seconds, version) = (&self.address[..], patience().as_secs(), API_DEFAULT_VERSION);
        match (address.split_once("://").map_or("tcp", |(scheme, _)| scheme), &self.certificates) {
            ("unix", _) => Docker::connect_with_unix(address, seconds, version),
            ("ssh", _) => {
                let arguments = ssh_arguments(address)
                    .ok_or_else(|| io::Error::other("expected ssh://[USER@]HOST[:PORT][/SOCKET]"))?;
                let transport = move |request| over_ssh(arguments.clone(), request);
                Docker::connect_with_custom_transport(transport, Some("http://docker"), seconds, version)
            }
            ("tcp" | "https", Some(folder)) => {
                let [key, certificate, authority] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|it| folder.join(it));
                Docker::connect_with_ssl(address, &key, &certificate, &authority, seconds, version)
            }
            ("tcp" | "http", None) => Docker::connect_with_http(address, seconds, version),
            _ => {
                Err(io::Error::other("expected an address that starts with unix://, tcp:// or ssh://").into())
            }
        }
    }
}

fn ssh_arguments(address: &str) -> Option<Vec<String>> {
    let url = url::Url::parse(address).ok().filter(|url| url.password().is_none())?;
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut arguments = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"].map(String::from).to_vec();
    let options = [
        ("-l", Some(decoded(url.username())).filter(|user| !user.is_empty())),
        ("-p", url.port().map(|port| port.to_string())),
        ("-i", variable("CONTAINER_SSHKEY")),
    ];
    arguments
        .extend(options.into_iter().filter_map(|(option, value)| Some([option.into(), value?])).flatten());
    // The other end reads this with a shell.
    let command = match url.path() {
        "" | "/" => "docker system dial-stdio".into(),
        socket => {
            let program = if socket.contains("podman") { "podman --url" } else { "docker --host" };
            format!(
                "{program} {} system dial-stdio",
                shlex::try_quote(&format!("unix://{}", decoded(socket))).ok()?
            )
        }
    };
    arguments.extend(["--".into(), url.host_str()?.trim_matches(['[', ']']).into(), command]);
    Some(arguments)
}

/// By the user's own `ssh` and its settings. bollard's transport would accept an unknown host's key.
async fn over_ssh(
    arguments: Vec<String>,
    mut request: BollardRequest,
) -> Result<hyper::Response<hyper::body::Incoming>, bollard::errors::Error> {
    let mut ssh = tokio::process::Command::new("ssh");
    // Out of reach of Ctrl-C, which is for the runner. It ends when its input does.
    ssh.args(arguments).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut ssh = ssh.spawn().map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
    let (output, input) =
        ssh.stdout.take().zip(ssh.stdin.take()).ok_or(io::Error::other("ssh has no stdio"))?;
    let stream = hyper_util::rt::TokioIo::new(tokio::io::join(output, input));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection.with_upgrades());
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |it| it.as_str()).parse()?;
    request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
    let error = match sender.send_request(request).await {
        Ok(response) => return Ok(response),
        Err(error) => error,
    };
    let mut said = Vec::new();
    if let Some(stderr) = ssh.stderr.take() {
        let _ =
            tokio::time::timeout(std::time::Duration::from_secs(1), stderr.take(1000).read_to_end(&mut said))
                .await;
    }
    Err(match String::from_utf8_lossy(&said).trim().lines().last() {
        Some(why) => io::Error::other(why.to_string()).into(),
        None => error.into(),
    })
}
