//! The guest's program: one static file for each CPU, which this executable carries or finds.

use std::borrow::Cow;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::paths::GUEST;
use crate::cache::{Cache, Memo};
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::EDITION;
use crate::manifest::{Mount, Platform};

/// By CPU. `build.rs` makes the list.
static CARRIED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/guests.rs"));

/// Starts the guest inside any sandbox. Add the role to it.
pub fn guest_argv() -> Vec<String> {
    vec![format!("{GUEST}/veridiff")]
}

/// The folder for `paths::GUEST`, named by its content. Being static, the guest suits any image, so
/// `platform` is that of the machine that runs the sandbox. `None` is this machine's.
pub async fn folder(cache: &Cache, platform: Option<Platform>) -> Result<PathBuf> {
    static PROGRAMS: LazyLock<Memo<Arc<Program>>> = LazyLock::new(Memo::default);
    let cpu = platform.map_or(std::env::consts::ARCH, Platform::cpu);
    let program = PROGRAMS.get(cpu.into(), blocking(move || Program::find(cpu).map(Arc::new))).await?;
    let digest = program.digest.clone();
    let fill = |folder: PathBuf| {
        blocking(move || {
            let file = folder.join("veridiff");
            fs::write(&file, &program.bytes)?;
            // For any `user`, whatever the runner's umask.
            [file, folder]
                .iter()
                .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?;
            Ok(())
        })
    };
    cache.entry("guest", &digest, fill).await.context(|| "cannot put the guest in the cache")
}

pub async fn mounts(cache: &Cache, platform: Option<Platform>) -> Result<Vec<Mount>> {
    Ok(vec![Mount { host: folder(cache, platform).await?, path: GUEST.into() }])
}

struct Program {
    bytes: Cow<'static, [u8]>,
    digest: String,
}

impl Program {
    fn find(cpu: &str) -> Result<Self> {
        let bytes = match CARRIED.iter().find(|(carried, _)| *carried == cpu) {
            Some((_, bytes)) => Cow::Borrowed(*bytes),
            None => Cow::Owned(read(cpu, &places())?),
        };
        Ok(Self { digest: hex::encode(&Sha256::digest(&bytes)[..16]), bytes })
    }
}

/// Where a guest that is not carried may be.
fn places() -> Vec<PathBuf> {
    let named = std::env::var_os("VERIDIFF_GUESTS").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let executable = std::env::current_exe().and_then(fs::canonicalize);
    named.into_iter().chain(executable.map(|file| file.with_file_name(""))).collect()
}

fn read(cpu: &str, places: &[PathBuf]) -> Result<Vec<u8>> {
    let name = format!("veridiff-guest-{cpu}");
    let remedy = format!(
        "put {name} beside the veridiff program, or in the folder that VERIDIFF_GUESTS names; \
         docs/install.md says how to build it"
    );
    let Some(file) = places.iter().map(|folder| folder.join(&name)).find(|file| file.is_file()) else {
        return Err(Problem::new(format!("this build of veridiff has no guest for {cpu}")).help(remedy));
    };
    let bytes = fs::read(&file).context(|| format!("cannot read {}", file.display()))?;
    if !bytes.starts_with(b"\x7fELF") || !bytes.contains_str(EDITION) {
        let edition = EDITION.trim_end_matches('.');
        return Err(Problem::new(format!("{} is not {edition}", file.display())).help(remedy));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_that_is_not_carried_must_be_there_and_of_this_version() {
        let folder = tempfile::tempdir().unwrap();
        let (places, file) = ([folder.path().into()], folder.path().join("veridiff-guest-other"));
        let refusal = || read("other", &places).unwrap_err().message;
        assert_eq!(refusal(), "this build of veridiff has no guest for other");

        let guest = CARRIED[0].1;
        fs::write(&file, guest).unwrap();
        assert!(read("other", &places).unwrap() == guest);

        fs::write(&file, guest.replace(EDITION, "the guest of veridiff 0.0.1.")).unwrap();
        assert!(refusal().contains("veridiff-guest-other is not the guest of veridiff"), "{}", refusal());
    }
}
