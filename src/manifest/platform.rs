//! `platform`: the CPU that a task's sandboxes are for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ImageSource;
use super::field::{Field, Read};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Platform {
    #[serde(rename = "linux/amd64")]
    Amd64,
    #[serde(rename = "linux/arm64")]
    Arm64,
}

impl Platform {
    /// This machine's, unless it has a rarer CPU.
    pub fn here() -> Option<Self> {
        Self::of_cpu(std::env::consts::ARCH)
    }

    /// By any of its names.
    pub fn of_cpu(name: &str) -> Option<Self> {
        match name {
            "amd64" | "x86_64" | "x86-64" => Some(Self::Amd64),
            "arm64" | "aarch64" | "arm64/v8" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// As Rust and `uname` name its CPU.
    pub fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// As images and Kubernetes name its CPU.
    pub fn architecture(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "linux/{}", self.architecture())
    }
}

pub(super) fn read(field: Field, image: &ImageSource) -> Read<Platform> {
    let typed = field.word()?.to_lowercase();
    let platform = Platform::of_cpu(typed.trim_start_matches("linux/"))
        .ok_or_else(|| field.expected("`linux/amd64` or `linux/arm64`"))?;
    if *image == ImageSource::Host && Some(platform) != Platform::here() {
        let cpu = std::env::consts::ARCH;
        return Err(field
            .wrong(format!("is {platform}, but `image: host` shows this machine's programs, for {cpu}"))
            .help("set `image` to one for that platform"));
    }
    Ok(platform)
}
