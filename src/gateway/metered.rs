//! A stream that is paid for however it ends: it may break, or its reader may be dropped.

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::conversation::{Failure, Reply};
use super::protocol::Assembly;
use super::session::Account;
use super::upstream::{Event, Stream};

/// A whole reply is left for its reader to enter in the ledger.
pub(super) struct Metered {
    account: Account,
    stream: Box<Stream>,
    request_size: usize,
    is_settled: bool,
    /// A round's end waits a little for its streams.
    _open: TaskTrackerToken,
}

impl Metered {
    pub fn new(account: &Account, request_size: usize, stream: Box<Stream>) -> Self {
        let _open = account.ledger().round.streams.token();
        Self { account: account.clone(), stream, request_size, is_settled: false, _open }
    }

    pub fn assembly(&self) -> &Assembly {
        &self.stream.assembly
    }

    /// As [`Stream::next_event`].
    pub async fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        let next = self.stream.next_event().await;
        match next {
            Ok(Some(_)) => {}
            Ok(None) => self.is_settled = true,
            Err(_) => self.cut_short(),
        }
        next
    }

    pub async fn gather(&mut self) -> Result<Reply, Failure> {
        while self.next_event().await?.is_some() {}
        Ok(std::mem::take(&mut self.stream.assembly.reply))
    }

    fn cut_short(&mut self) {
        if !std::mem::replace(&mut self.is_settled, true) {
            let reply = &self.stream.assembly.reply;
            let lacks_usage = reply.tokens.output.is_none() && reply.size() > 0;
            self.account.ledger().spent(reply.tokens, lacks_usage.then(|| (self.request_size, reply.size())));
        }
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.cut_short();
    }
}
