//! One watch on all of a runner's pods, so that a pod costs no calls to follow.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Objects, call};
use super::status::State;
use crate::error::Result;

/// The server ends a watch after this long. One that lasts longer has lost its connection.
const ROUND_SECONDS: u32 = 120;

/// `None` until the watch has seen the pod.
pub type Follower = Receiver<Option<State>>;

#[derive(Default)]
struct Followed(Mutex<HashMap<String, Sender<Option<State>>>>);

pub struct Watch {
    followed: Arc<Followed>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(pods: Objects, selector: String) -> Self {
        let followed = Arc::new(Followed::default());
        let shared = followed.clone();
        let task = tokio::spawn(async move {
            let limit = Duration::from_secs(u64::from(ROUND_SECONDS) + 30);
            loop {
                // A failed round needs no report: the next one lists what it missed.
                let _ = timeout(limit, shared.round(&pods, &selector)).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Self { followed, _task: AbortOnDropHandle::new(task) }
    }

    /// Call it before the pod is created, so that no event comes too early.
    pub fn follow(&self, name: &str) -> Follower {
        let mut followed = self.followed.0.lock().unwrap();
        followed.retain(|_, sender| !sender.is_closed());
        followed.entry(name.into()).or_default().subscribe()
    }

    /// Whether some pod of ours holds room that it will give back.
    pub fn any_placed(&self) -> bool {
        let placed =
            |sender: &Sender<_>| matches!(*sender.borrow(), Some(State::Starting | State::Running(_)));
        self.followed.0.lock().unwrap().values().any(|sender| !sender.is_closed() && placed(sender))
    }
}

impl Followed {
    async fn round(&self, pods: &Objects, selector: &str) -> Result<()> {
        let version = self.catch_up(pods, selector).await?;
        let params = WatchParams::default().labels(selector).timeout(ROUND_SECONDS).disable_bookmarks();
        let mut events = std::pin::pin!(call(pods.watch(&params, &version)).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => self.see(&pod),
                WatchEvent::Deleted(pod) => self.set(&pod.name_any(), State::deleted()),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
    }

    /// Lists the pods, in pages to bound the memory, and returns the version to watch from.
    async fn catch_up(&self, pods: &Objects, selector: &str) -> Result<String> {
        let mut missing: Vec<String> = {
            let followed = self.0.lock().unwrap();
            followed
                .iter()
                .filter(|(_, state)| state.borrow().is_some())
                .map(|(name, _)| name.clone())
                .collect()
        };
        let mut params = ListParams::default().labels(selector).limit(100);
        loop {
            let page = call(pods.list(&params)).await?;
            for pod in &page.items {
                missing.retain(|name| Some(name) != pod.metadata.name.as_ref());
                self.see(pod);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                missing.iter().for_each(|name| self.set(name, State::deleted()));
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    fn see(&self, pod: &DynamicObject) {
        self.set(&pod.name_any(), State::of(pod));
    }

    /// The first cause of a pod's end is the true one, and stays.
    fn set(&self, name: &str, state: State) {
        if let Some(sender) = self.0.lock().unwrap().get(name)
            && !sender.borrow().as_ref().is_some_and(State::is_over)
        {
            sender.send_replace(Some(state));
        }
    }
}
