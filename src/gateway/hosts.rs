//! `network: [hosts]`: an HTTP proxy that connects to the listed hosts and to no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::error::{Context, Problem, Result};
use crate::manifest::Network;
use crate::sandbox::Sandbox;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Each holds one of the runner's file descriptors.
const MOST_CONNECTIONS: usize = 64;
const LOOPBACK: [&str; 2] = ["127.0.0.1", "localhost"];

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// Opens the proxy in `sandbox` and sets the variables that name it, if `network` lists hosts.
pub async fn allow_hosts(sandbox: &mut Sandbox, network: &Network) -> Result<()> {
    let Network::Hosts(hosts) = network else { return Ok(()) };
    let proxy = Arc::new(Proxy::new(hosts)?);
    // The sandbox's own loopback stays its own, but for a name of it that is listed: that means the host's.
    let unlisted = LOOPBACK.into_iter().filter(|name| proxy.rules.iter().all(|rule| rule.host != *name));
    let direct = Some(unlisted.collect::<Vec<_>>().join(",")).filter(|names| !names.is_empty());
    let direct = direct.unwrap_or(LOOPBACK[0].into());
    let port = sandbox.listen(move |connection| drop(tokio::spawn(proxy.clone().serve(connection)))).await?;
    let url = format!("http://127.0.0.1:{port}");
    for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)] {
        sandbox.env.extend([name.into(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    sandbox.env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    Ok(())
}

/// A name for the sandbox's loopback that its clients do not send to the proxy.
pub(super) fn unproxied_loopback(env: &BTreeMap<String, String>) -> &'static str {
    if env.get("no_proxy").is_some_and(|direct| direct == LOOPBACK[1]) { LOOPBACK[1] } else { LOOPBACK[0] }
}

struct Proxy {
    rules: Vec<Rule>,
    connections: Arc<Semaphore>,
}

/// `example.org`, `*.example.org` or an address, for one port or for all.
struct Rule {
    host: String,
    port: Option<u16>,
}

impl Rule {
    fn admits(&self, host: &str, port: u16) -> bool {
        let named = match self.host.strip_prefix('*') {
            Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
            None => self.host == host,
        };
        named && self.port.is_none_or(|only| only == port)
    }

    /// Others can make names under a wildcard, and point them at the host itself or its metadata service.
    fn admits_address(&self, address: IpAddr) -> bool {
        let is_local = match address.to_canonical() {
            IpAddr::V4(address) => {
                address.is_loopback() || address.is_link_local() || address.is_unspecified()
            }
            IpAddr::V6(address) => {
                address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified()
            }
        };
        !(is_local && self.host.starts_with('*'))
    }
}

fn plain_host(authority: &Authority) -> String {
    authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

impl Proxy {
    fn new(hosts: &[String]) -> Result<Self> {
        let rule = |host: &String| {
            let authority: Authority =
                host.parse().context(|| format!("`{host}` in `network` is not a host"))?;
            Ok(Rule { host: plain_host(&authority), port: authority.port_u16() })
        };
        let rules = hosts.iter().map(rule).collect::<Result<_>>()?;
        Ok(Self { rules, connections: Arc::new(Semaphore::new(MOST_CONNECTIONS)) })
    }

    async fn serve(self: Arc<Self>, connection: DuplexStream) {
        // A tunnel outlives the HTTP exchange that opened it, and keeps its place.
        let place = Arc::new(self.connections.clone().acquire_owned().await);
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(match self.forward(request, place.clone()).await {
                Ok(reply) => reply,
                Err(problem) => text_reply(StatusCode::BAD_GATEWAY, format!("veridiff: {problem}\n")),
            })
        });
        let builder = hyper::server::conn::http1::Builder::new();
        let _ = builder.serve_connection(TokioIo::new(connection), service).with_upgrades().await;
    }

    async fn forward(&self, mut request: Request<Incoming>, place: impl Send + 'static) -> Result<Reply> {
        let is_tunnel = request.method() == Method::CONNECT;
        let uri = request.uri().clone();
        let Some(authority) = uri.authority().filter(|_| is_tunnel || uri.scheme_str() == Some("http"))
        else {
            return Ok(text_reply(
                StatusCode::BAD_REQUEST,
                "veridiff: this proxy takes CONNECT and http:// URLs\n".into(),
            ));
        };
        let (host, port) =
            (plain_host(authority), authority.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 }));
        // Checked before the name is looked up, as a look-up carries data out too.
        let rules: Vec<_> = self.rules.iter().filter(|rule| rule.admits(&host, port)).collect();
        if rules.is_empty() {
            return Ok(text_reply(
                StatusCode::FORBIDDEN,
                format!("veridiff: {host}:{port} is not in the task's `network`\n"),
            ));
        }
        let mut remote =
            connect(&host, port, &rules).await.context(|| format!("cannot reach {host}:{port}"))?;
        if is_tunnel {
            tokio::spawn(async move {
                let _place = place;
                if let Ok(tunnel) = hyper::upgrade::on(request).await {
                    let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(tunnel), &mut remote).await;
                }
            });
            return Ok(text_reply(StatusCode::OK, String::new()));
        }
        *request.uri_mut() = uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
        let headers = request.headers_mut();
        headers.remove("proxy-connection");
        headers.remove("proxy-authorization");
        headers.insert(HOST, authority.as_str().rsplit('@').next().unwrap_or_default().parse()?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(remote)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?.map(Either::Left))
    }
}

async fn connect(host: &str, port: u16, rules: &[&Rule]) -> Result<TcpStream> {
    let found = tokio::net::lookup_host((host, port)).await?;
    let admitted = |address: &SocketAddr| rules.iter().any(|rule| rule.admits_address(address.ip()));
    let addresses: Vec<_> = found.filter(admitted).collect();
    if addresses.is_empty() {
        return Err(Problem::new("its address is local to the host, which a wildcard does not allow"));
    }
    let remote = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await??;
    remote.set_nodelay(true)?;
    Ok(remote)
}

fn text_reply(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(text)));
    *reply.status_mut() = status;
    reply
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_admits_only_what_it_names() {
        let proxy = Proxy::new(&["Example.org".into(), "*.cdn.test".into(), "git.test:22".into()]).unwrap();
        let rows = [
            ("example.org", 443, true),
            ("www.example.org", 443, false),
            ("example.org.evil.test", 443, false),
            ("a.b.cdn.test", 80, true),
            ("cdn.test", 80, false),
            ("evilcdn.test", 80, false),
            ("git.test", 22, true),
            ("git.test", 443, false),
        ];
        for (host, port, expected) in rows {
            assert_eq!(proxy.rules.iter().any(|rule| rule.admits(host, port)), expected, "{host}:{port}");
        }
        for local in ["127.0.0.2", "::ffff:127.0.0.1", "169.254.0.7", "fe80::1", "0.0.0.0"] {
            assert!(!proxy.rules[1].admits_address(local.parse().unwrap()), "{local}");
        }
        assert!(proxy.rules[1].admits_address("192.0.2.1".parse().unwrap()));
    }
}
