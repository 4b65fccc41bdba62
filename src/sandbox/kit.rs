//! The guest's kit: this executable with the loader and libraries that it runs on, so that it
//! starts in any image.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use super::cache::{Cache, key};
use super::paths::GUEST;
use crate::error::{Context, Result, blocking};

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

/// The folder to show at `paths::GUEST`.
pub async fn folder(cache: &Cache) -> Result<PathBuf> {
    let executable = fs::metadata(THIS_EXECUTABLE)?;
    let identity = (executable.ino(), executable.len(), executable.mtime(), executable.mtime_nsec());
    let fill = |kit: PathBuf| {
        blocking(move || {
            fs::copy(THIS_EXECUTABLE, kit.join("veridiff"))?;
            for (path, name) in OBJECTS.iter() {
                fs::copy(path, kit.join(name))?;
            }
            Ok(())
        })
    };
    cache.entry("guest", &key(&identity), fill).await.context(|| "cannot put the guest in the cache")
}
