//! A command in a pod, as a byte stream.
//!
//! kube's `AttachedProcess` stops reading while it writes, which can deadlock a protocol that talks both
//! ways at once, so this speaks the channel framing over kube's WebSocket itself.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use kube::api::AttachParams;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::cluster::{Cluster, call};
use crate::error::{Problem, Result};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const CHUNK: usize = 32 * 1024;

/// Load balancers drop a connection that is silent for a minute, and agents think for longer.
const KEEP_ALIVE: Duration = Duration::from_secs(25);

/// Starts `script`. The stream ends with the command, or when `gone` does; dropping it hangs up.
pub async fn exec(
    cluster: &Cluster,
    pod: &str,
    container: &str,
    script: &str,
    gone: impl Future<Output = ()> + Send + 'static,
) -> Result<DuplexStream> {
    let params = AttachParams::default().container(container).stdin(true).stderr(false);
    let request =
        kube::core::Request::new(cluster.pods.resource_url()).exec(pod, ["sh", "-c", script], &params)?;
    // The permission was checked at the start, so a refusal means that the pod has just gone.
    let connection = call(cluster.client.connect(request)).await.map_err(Problem::transient)?;
    let (mut sink, mut messages) = connection.into_stream().split();
    let (ours, theirs) = tokio::io::duplex(CHUNK);
    let (mut input, mut output) = tokio::io::split(theirs);

    let send = async move {
        loop {
            let mut frame = Vec::with_capacity(CHUNK);
            frame.push(STDIN);
            let read = tokio::time::timeout(KEEP_ALIVE, input.read_buf(&mut frame)).await;
            if matches!(read, Ok(Ok(0) | Err(_))) {
                return;
            }
            if sink.send(frame.into()).await.is_err() {
                // The command's last words may still be on their way.
                return std::future::pending().await;
            }
        }
    };
    let receive = async move {
        while let Some(Ok(message)) = messages.next().await {
            if message.is_binary()
                && let [STDOUT, data @ ..] = &message.into_data()[..]
                && output.write_all(data).await.is_err()
            {
                return;
            }
        }
    };
    tokio::spawn(async move {
        tokio::select! {
            () = send => {}
            () = receive => {}
            () = gone => {}
        }
    });
    Ok(ours)
}
