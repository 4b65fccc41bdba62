//! Builds the guest for the target's CPU, static and optimised in every profile, and lists the guests
//! that the program is to carry: that one, and those in the folder `$VERIDIFF_GUESTS`.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const GUEST: &str = "veridiff-guest";

fn main() -> ExitCode {
    let Err(error) = list_guests() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn list_guests() -> Result<()> {
    for input in ["guest", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=VERIDIFF_GUESTS");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let mut guests = match env::var_os("VERIDIFF_GUESTS").filter(|folder| !folder.is_empty()) {
        Some(folder) => given(folder.as_ref())
            .map_err(|error| format!("VERIDIFF_GUESTS is {}: {error}", folder.display()))?,
        None => BTreeMap::new(),
    };
    let cpu = env::var("CARGO_CFG_TARGET_ARCH")?;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" && !guests.contains_key(&cpu) {
        guests.insert(cpu, build(&env::var("TARGET")?, &shared_folder(&out))?);
    }
    if guests.is_empty() {
        println!("cargo::warning=this build carries no guest, and needs one to run: see docs/install.md");
    }
    let mut list = String::new();
    for (cpu, file) in guests {
        let name = format!("{GUEST}-{cpu}");
        fs::write(out.join(&name), fs::read(file)?)?;
        list += &format!("({cpu:?}, include_bytes!({name:?})),");
    }
    Ok(fs::write(out.join("guests.rs"), format!("&[{list}]"))?)
}

/// By CPU, the files named `veridiff-guest-CPU`.
fn given(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut guests = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(cpu) = entry.file_name().to_string_lossy().strip_prefix(&format!("{GUEST}-")) {
            guests.insert(cpu.into(), entry.path());
        }
    }
    if guests.is_empty() { Err(format!("it holds no {GUEST}-CPU").into()) } else { Ok(guests) }
}

/// `target/guest`. Each profile has an `OUT_DIR` of its own, as has clippy, and one guest serves them all.
fn shared_folder(out: &Path) -> PathBuf {
    let build = out.ancestors().take(4).find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("guest")
}

fn build(target: &str, folder: &Path) -> Result<PathBuf> {
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_string(), "-Crelocation-model=static".into()];
    flags.extend(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = Command::new(env::var_os("CARGO").ok_or("cargo did not set CARGO")?)
        .args(["build", "--package", GUEST, "--bin", GUEST, "--profile", "guest", "--target", target])
        .envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, folder)))
        // The host's flags, such as its own CPU's features, and clippy are not for the guest.
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_INCREMENTAL", "0")
        .status()?;
    if !status.success() {
        return Err("cannot build the guest. If the linker misses -lc, install the static C library: \
                    libc6-dev on Debian and Ubuntu, glibc-static on Fedora"
            .into());
    }
    Ok(folder.join(target).join("guest").join(GUEST))
}
