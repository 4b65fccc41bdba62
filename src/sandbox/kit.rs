//! The guest's kit: this executable with the loader and libraries that it runs on, so that it
//! starts in any image.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::paths::GUEST;
use crate::cache::{Cache, is_open_to_all, key, open_to_all};
use crate::error::{Context, Result, blocking};
use crate::manifest::Mount;

/// Still this very program after an upgrade has replaced its file.
pub const THIS_EXECUTABLE: &str = "/proc/self/exe";

/// Each shared object of this process, and its name in the kit. Empty for a static executable.
static OBJECTS: LazyLock<Vec<(PathBuf, PathBuf)>> = LazyLock::new(|| {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `list` is the vector below.
        let (info, list) = unsafe { (&*info, &mut *list.cast::<Vec<(PathBuf, PathBuf)>>()) };
        let path = PathBuf::from(OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()));
        if info.dlpi_addr == unsafe { libc::getauxval(libc::AT_BASE) } && path.is_absolute() {
            list.push((path, "ld.so".into()));
        } else if let Some(name) = path.file_name().filter(|_| path.is_absolute()) {
            list.push((path.clone(), name.into()));
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: `collect` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut list).cast()) };
    list
});

/// Starts the veridiff executable inside any sandbox. Add the role to it.
pub fn guest_argv() -> Vec<String> {
    // Not LD_LIBRARY_PATH, which the image's own programs would inherit.
    let loader = [format!("{GUEST}/ld.so"), "--library-path".into(), GUEST.into()];
    loader.into_iter().filter(|_| !OBJECTS.is_empty()).chain([format!("{GUEST}/veridiff")]).collect()
}

/// The whole kit in one folder, for `paths::GUEST`.
pub async fn folder(cache: &Cache) -> Result<PathBuf> {
    build(cache, true).await
}

/// The same as mounts, which spare a copy of the executable while its file is still in place.
pub async fn mounts(cache: &Cache) -> Result<Vec<Mount>> {
    let running = identity(Path::new(THIS_EXECUTABLE));
    let file = std::env::current_exe().ok().filter(|file| identity(file) == running && is_open_to_all(file));
    let folder = Mount { host: build(cache, file.is_none()).await?, path: GUEST.into() };
    Ok([folder]
        .into_iter()
        .chain(file.map(|host| Mount { host, path: format!("{GUEST}/veridiff") }))
        .collect())
}

fn identity(file: &Path) -> Option<(u64, u64, i64, i64)> {
    file.metadata().ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

async fn build(cache: &Cache, with_executable: bool) -> Result<PathBuf> {
    let objects: Vec<_> = OBJECTS.iter().map(|(path, _)| identity(path)).collect();
    let key = key(&(objects, with_executable.then(|| identity(Path::new(THIS_EXECUTABLE)))));
    let fill = |kit: PathBuf| {
        blocking(move || {
            fs::File::create(kit.join("veridiff"))?;
            if with_executable {
                fs::copy(THIS_EXECUTABLE, kit.join("veridiff"))?;
            }
            for (path, name) in OBJECTS.iter() {
                fs::copy(path, kit.join(name))?;
            }
            Ok(open_to_all(&kit)?)
        })
    };
    cache.entry("guest", &key, fill).await.context(|| "cannot put the guest in the cache")
}
