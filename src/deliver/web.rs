//! Fetches a deployed site as a visitor would. The addresses on its pages are the agent's.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Response, redirect};
use url::{Host, Url};

use crate::error::{Problem, Result};

const SIZE_LIMIT: usize = 64 << 20;
const REDIRECTS: usize = 10;

/// It follows no redirect, so that each caller decides where a request may go.
pub fn client(timeout: Duration) -> Result<Client> {
    let agent = concat!("veridiff/", env!("CARGO_PKG_VERSION"));
    Ok(Client::builder().user_agent(agent).redirect(redirect::Policy::none()).timeout(timeout).build()?)
}

pub struct Site {
    client: Client,
    pub page: Url,
}

pub struct Fetched {
    /// After redirects.
    pub url: Url,
    pub is_html: bool,
    pub body: Vec<u8>,
}

impl Site {
    pub fn new(page: Url) -> Result<Self> {
        Ok(Self { client: client(Duration::from_secs(30))?, page })
    }

    /// An `Err` completes "the page …" or "the image …".
    pub async fn get(&self, url: &Url) -> Result<Fetched> {
        let mut url = url.clone();
        for _ in 0..=REDIRECTS {
            self.admit(&url).await?;
            let request = self.client.get(url.clone()).header(CACHE_CONTROL, "no-cache");
            let response = request.send().await.map_err(unreachable)?;
            let location = response.headers().get(LOCATION).map(|to| String::from_utf8_lossy(to.as_bytes()));
            match location.and_then(|to| url.join(&to).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_success() => return read(url, response).await,
                _ => return Err(Problem::new(format!("answers {}", response.status()))),
            }
        }
        Err(Problem::new(format!("redirects more than {REDIRECTS} times")))
    }

    async fn admit(&self, url: &Url) -> Result<()> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Problem::new("is not on the web"));
        }
        if url.host() != self.page.host() && !may_follow(&addresses(&self.page).await, &addresses(url).await)
        {
            return Err(Problem::new("is at a private address, which visitors cannot reach"));
        }
        Ok(())
    }
}

/// Empty if the name does not resolve here: a proxy may know it.
async fn addresses(url: &Url) -> Vec<IpAddr> {
    match url.host() {
        Some(Host::Ipv4(address)) => vec![address.into()],
        Some(Host::Ipv6(address)) => vec![address.into()],
        Some(Host::Domain(name)) => {
            tokio::net::lookup_host((name, 0)).await.into_iter().flatten().map(|found| found.ip()).collect()
        }
        None => Vec::new(),
    }
}

/// A page may not lead the host further into its own network than the page itself is.
fn may_follow(site: &[IpAddr], target: &[IpAddr]) -> bool {
    let depth = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(v4) if v4.is_link_local() => 3,
        IpAddr::V6(v6) if v6.is_unicast_link_local() => 3,
        any if any.is_loopback() || any.is_unspecified() => 2,
        IpAddr::V4(v4) if v4.is_private() => 1,
        IpAddr::V6(v6) if v6.is_unique_local() => 1,
        _ => 0,
    };
    target.iter().map(depth).max().unwrap_or(0) <= site.iter().map(depth).max().unwrap_or(0)
}

async fn read(url: Url, mut response: Response) -> Result<Fetched> {
    let header =
        |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_lowercase);
    let is_html = header(CONTENT_TYPE).is_none_or(|kind| kind.contains("html"));
    // Object stores send what was uploaded, whatever the request accepts.
    let is_gzip = header(CONTENT_ENCODING).is_some_and(|coding| coding == "gzip");
    let mut body = Vec::new();
    while body.len() <= SIZE_LIMIT
        && let Some(chunk) = response.chunk().await.map_err(unreachable)?
    {
        body.extend(chunk);
    }
    if is_gzip && body.len() <= SIZE_LIMIT {
        let packed = std::mem::take(&mut body);
        let unpacked =
            flate2::read::GzDecoder::new(&packed[..]).take(SIZE_LIMIT as u64 + 1).read_to_end(&mut body);
        unpacked.map_err(|error| Problem::new(format!("is not valid gzip: {error}")))?;
    }
    if body.len() > SIZE_LIMIT {
        return Err(Problem::new(format!("is larger than {} MiB", SIZE_LIMIT >> 20)));
    }
    Ok(Fetched { url, is_html, body })
}

fn unreachable(error: reqwest::Error) -> Problem {
    Problem::new(format!("cannot be fetched: {}", Problem::from(error.without_url())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_leads_no_further_inward_than_it_is() {
        let rows = [
            ("203.0.113.5", "198.51.100.7", true),
            ("203.0.113.5", "127.0.0.1", false),
            ("203.0.113.5", "::ffff:10.0.0.1", false),
            ("10.0.0.2", "192.168.0.1", true),
            ("10.0.0.2", "::1", false),
            ("127.0.0.1", "198.51.100.7", true),
            ("127.0.0.1", "169.254.0.1", false),
        ];
        for (site, target, expected) in rows {
            assert_eq!(
                may_follow(&[site.parse().unwrap()], &[target.parse().unwrap()]),
                expected,
                "{site} {target}"
            );
        }
    }
}
