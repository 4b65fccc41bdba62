//! Work that many trials ask for at once, and that is done once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::OnceCell;

use super::lease::{Hold, Lease};
use crate::error::Result;

/// A value, and the cache entries that it was made from.
type Cell<V> = Arc<OnceCell<(V, Vec<Weak<Hold>>)>>;

pub struct Memo<V>(Mutex<HashMap<String, Cell<V>>>);

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone> Memo<V> {
    /// A failure is not kept: the next caller tries again. Nor is a value whose entries were evicted.
    pub async fn get(&self, key: String, make: impl Future<Output = Result<V>>) -> Result<V> {
        let mut make = std::pin::pin!(async {
            let (value, used) = Lease::noting(Box::pin(make)).await;
            value.map(|value| (value, used))
        });
        loop {
            let cell = self.cells().entry(key.clone()).or_default().clone();
            let (value, used) = cell.get_or_try_init(|| make.as_mut()).await?;
            // The caller that made the value holds its entries, and so never goes round again.
            if let Some(holds) = used.iter().map(Weak::upgrade).collect::<Option<Vec<_>>>() {
                holds.into_iter().for_each(Hold::keep);
                return Ok(value.clone());
            }
            self.cells().retain(|_, known| !Arc::ptr_eq(known, &cell));
        }
    }

    fn cells(&self) -> MutexGuard<'_, HashMap<String, Cell<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
