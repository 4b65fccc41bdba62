//! Which entries this process still needs. One that was used under a [`Lease`] is free again once the
//! lease ends. Any other use holds it for as long as the process lives.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

tokio::task_local! {
    static CURRENT: Option<Lease>;
}

static FOR_GOOD: LazyLock<Lease> = LazyLock::new(Lease::default);

/// One for each entry. The cache has one reference, and any further one holds the entry.
#[derive(Default)]
pub(super) struct Hold {
    /// How many tasks have used the entry, and when the last of them ended.
    history: Mutex<(u32, Option<SystemTime>)>,
}

impl Hold {
    /// Passes to the lease that the caller works under.
    pub(super) fn keep(self: Arc<Self>) {
        let lease = Lease::current().unwrap_or_else(|| FOR_GOOD.clone());
        let mut holds = lease.holds();
        if !holds.iter().any(|held| Arc::ptr_eq(held, &self)) {
            holds.push(self);
        }
    }

    /// Ends the hold, unless someone needs the entry. After that no [`Weak`] can bring it back.
    pub(super) fn end(self: Arc<Self>) -> Result<(), Arc<Self>> {
        Arc::try_unwrap(self).map(drop)
    }

    pub(super) fn history(&self) -> MutexGuard<'_, (u32, Option<SystemTime>)> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Default)]
pub struct Lease(Arc<Holds>);

#[derive(Default)]
struct Holds(Mutex<Vec<Arc<Hold>>>);

impl Drop for Holds {
    fn drop(&mut self) {
        for hold in self.0.get_mut().unwrap_or_else(PoisonError::into_inner) {
            let mut history = hold.history();
            *history = (history.0 + 1, Some(SystemTime::now()));
        }
    }
}

impl Lease {
    /// Holds the entries that `work` uses, until it and all that was [`Lease::carried`] from it have ended.
    pub fn over<F: Future>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Some(Self::default()), work)
    }

    /// For work that is about to be spawned.
    pub fn carried<F: Future>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Self::current(), work)
    }

    fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Also tells which entries `work` used.
    pub(super) async fn noting<F: Future>(work: F) -> (F::Output, Vec<Weak<Hold>>) {
        let own = Self::default();
        let output = CURRENT.scope(Some(own.clone()), work).await;
        let holds = std::mem::take(&mut *own.holds());
        let used = holds.iter().map(Arc::downgrade).collect();
        holds.into_iter().for_each(Hold::keep);
        (output, used)
    }

    fn holds(&self) -> MutexGuard<'_, Vec<Arc<Hold>>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
