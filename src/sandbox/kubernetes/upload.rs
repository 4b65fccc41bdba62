//! Sends a payload to a pod's relay, which unpacks it before the guest starts.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::timeout;

use crate::error::{Problem, Result};
use crate::sandbox::patience;
use crate::sandbox::payload::Payload;

impl Payload {
    /// Waits for the relay's answer, because `head` may read past the bytes that it was told to.
    pub(super) async fn send(&self, stream: &mut DuplexStream) -> Result<()> {
        let (answers, mut input) = tokio::io::split(stream);
        let upload = async {
            let mut file = BufReader::with_capacity(32 * 1024, tokio::fs::File::open(&self.archive).await?);
            while let chunk @ [_, ..] = file.fill_buf().await? {
                let length = chunk.len();
                timeout(patience(), input.write_all(chunk)).await??;
                file.consume(length);
            }
            tokio::time::sleep(patience()).await;
            std::io::Result::Ok(())
        };
        let (mut answers, mut answer) = (BufReader::new(answers.take(400)), Vec::new());
        tokio::select! {
            biased;
            _ = answers.read_until(b'\n', &mut answer) => {}
            _ = upload => {}
        }
        match String::from_utf8_lossy(&answer).trim() {
            "unpacked" => Ok(()),
            "" => Err(Problem::new(format!("the stream broke while {} was sent", self.path)).transient()),
            said => Err(Problem::new(format!("cannot unpack {}: {said}", self.path)).transient()),
        }
    }
}
