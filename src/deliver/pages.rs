//! Polls a deployed page until it, and each image on it, is there.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use tokio::time::{Instant, sleep_until, timeout_at};
use url::Url;

use super::images::{flaw, images_on};
use super::one_line;
use super::web::Site;
use crate::error::{Problem, Result, blocking};
use crate::manifest::Deliver;
use crate::secrets::without_credentials;

const IMAGES_AT_ONCE: usize = 6;
/// The time that the last look, which starts at the deadline, gets to finish.
const LAST_LOOK: Duration = Duration::from_secs(10);
const IMAGE_ENDINGS: [&str; 7] = [".avif", ".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp"];

/// An `Err` is the evidence for `not-delivered`.
pub async fn confirm_pages(deliver: &Deliver) -> Result<()> {
    future::try_join_all(deliver.urls.iter().map(|url| poll(url, deliver))).await.map(drop)
}

async fn poll(address: &str, deliver: &Deliver) -> Result<()> {
    let page = Url::parse(address).map_err(|error| Problem::new(format!("{}: {error}", shown(address))))?;
    let site = Site::new(page)?;
    let deadline = Instant::now() + deliver.timeout;
    let mut sound_images = HashSet::new();
    let mut last = Problem::new(format!("the page {} or an image on it does not answer", shown(address)));
    loop {
        let started = Instant::now();
        match timeout_at(deadline + LAST_LOOK, look(&site, deliver.min_size, &mut sound_images)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(problem)) => last = problem,
            Err(_) => {}
        }
        if Instant::now() >= deadline {
            let waited = humantime::format_duration(deliver.timeout);
            return Err(Problem::new(format!("after {waited}, {last}")));
        }
        sleep_until(deadline.min(started + deliver.interval)).await;
    }
}

async fn look(site: &Site, min_size: Option<u64>, sound_images: &mut HashSet<Url>) -> Result<()> {
    let name = shown(site.page.as_str());
    let wrong = |what: String| Problem::new(format!("the page {name} {what}"));
    let page = site.get(&site.page).await.map_err(|problem| wrong(problem.message))?;
    match (page.body.len() as u64, min_size) {
        (size, Some(least)) if size < least => {
            return Err(wrong(format!("has {size} bytes, under the {least} of `min_size`")));
        }
        (0, None) => return Err(wrong("is empty".into())),
        _ => {}
    }
    if IMAGE_ENDINGS.iter().any(|ending| site.page.path().to_lowercase().ends_with(ending)) {
        return judge(page.body).await.map_err(|problem| Problem::new(format!("the image {name} {problem}")));
    }
    if !page.is_html {
        return Ok(());
    }

    let mut images = blocking(move || Ok(images_on(&page.body, &page.url))).await?;
    images.retain(|image| !image.as_ref().is_ok_and(|url| sound_images.contains(url)));
    let mut looks = stream::iter(images).map(|image| look_at_image(site, image)).buffered(IMAGES_AT_ONCE);
    let mut broken = Vec::new();
    while let Some(outcome) = looks.next().await {
        match outcome {
            Ok(url) => drop(sound_images.insert(url)),
            Err(problem) => broken.push(problem.message),
        }
    }
    let more = match broken.len() {
        0 => return Ok(()),
        1..=3 => String::new(),
        count => format!(", and {} more are broken", count - 3),
    };
    broken.truncate(3);
    Err(Problem::new(format!("on the page {name}, {}{more}", broken.join(", "))))
}

async fn look_at_image(site: &Site, image: Result<Url, String>) -> Result<Url> {
    let url = image.map_err(|address| Problem::new(format!("the image {} is not a URL", shown(&address))))?;
    let looked = async {
        let bytes = match data_url::DataUrl::process(url.as_str()) {
            Ok(inline) => inline.decode_to_vec().map_err(|_| Problem::new("is not valid base64"))?.0,
            Err(_) => site.get(&url).await?.body,
        };
        judge(bytes).await
    };
    match looked.await {
        Ok(()) => Ok(url),
        Err(problem) => Err(Problem::new(format!("the image {} {problem}", shown(url.as_str())))),
    }
}

async fn judge(bytes: Vec<u8>) -> Result<()> {
    blocking(move || flaw(&bytes).map_or(Ok(()), |flaw| Err(Problem::new(flaw)))).await
}

fn shown(address: &str) -> String {
    one_line(&without_credentials(address), 160)
}
