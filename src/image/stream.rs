//! Byte streams that images and bundles share: decompressing, hashing, and reproducible tar entries.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// The year 2000: zip, and so Python's wheel builder, refuses a file from before 1980.
pub const FIXED_TIME: u64 = 946_684_800;
const BUFFER: usize = 256 << 10;
const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

pub fn is_compressed(source: impl Read) -> io::Result<bool> {
    let mut source = BufReader::new(source);
    let start = source.fill_buf()?;
    Ok(start.starts_with(GZIP) || start.starts_with(ZSTD))
}

/// Goes by the first bytes, as Docker does: `docker save` records no media type for a layer.
pub fn decompressed<'a>(source: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut source = BufReader::with_capacity(BUFFER, source);
    let start = source.fill_buf()?;
    Ok(if start.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(source))
    } else if start.starts_with(ZSTD) {
        Box::new(ZstdFrames { source, frame: FrameDecoder::new() })
    } else {
        Box::new(source)
    })
}

/// ruzstd's own reader stops after one frame, and `zstd:chunked` layers have one for each file.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.source, one_block).map_err(io::Error::other)?;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.frame.reset(&mut self.source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length,
                        ..
                    })) => drop(io::copy(&mut (&mut self.source).take(length.into()), &mut io::sink())?),
                    started => started.map_err(io::Error::other)?,
                }
            }
        }
        self.frame.read(buffer)
    }
}

/// Passes bytes on, and sums them.
pub struct Summing<W> {
    target: W,
    hasher: Sha256,
}

impl<W: Write> Summing<W> {
    pub fn new(target: W) -> Self {
        Self { target, hasher: Sha256::new() }
    }

    /// The SHA-256 of all that was written, in hex.
    pub fn finish(mut self) -> io::Result<String> {
        self.target.flush()?;
        Ok(hex::encode(self.hasher.finalize()))
    }
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.target.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}

/// Copies, and returns the SHA-256 of the bytes in hex.
pub fn copy_summed(source: impl Read, target: impl Write) -> io::Result<String> {
    let mut target = Summing::new(target);
    io::copy(&mut BufReader::with_capacity(BUFFER, source), &mut target)?;
    target.finish()
}

pub fn sum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn is_sum(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// A header that says nothing of the machine, the user or the time.
pub fn plain_header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = crate::guest::layer::header(kind, mode, size);
    header.set_mtime(FIXED_TIME);
    header
}

pub fn append_bytes(tar: &mut tar::Builder<impl Write>, name: &str, bytes: &[u8]) -> io::Result<()> {
    tar.append_data(&mut plain_header(EntryType::Regular, 0o644, bytes.len() as u64), name, bytes)
}

pub fn append_file(tar: &mut tar::Builder<impl Write>, name: &str, path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    tar.append_data(&mut plain_header(EntryType::Regular, 0o644, file.metadata()?.len()), name, file)
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn every_zstd_frame_is_read_and_a_cut_one_is_an_error() {
        let frame = |text: &str| compress_to_vec(text.as_bytes(), CompressionLevel::Fastest);
        let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, b'n', b'o'];
        let stream = [frame("one "), skippable.clone(), frame("two"), skippable].concat();
        assert_eq!(io::read_to_string(decompressed(&stream[..]).unwrap()).unwrap(), "one two");
        assert!(io::read_to_string(decompressed(&stream[..8]).unwrap()).is_err());
    }
}
