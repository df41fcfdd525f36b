//! Compiled kernels on disk, named by a hash of all that goes into them.
//!
//! A file is the SHA-256 of the image, then the image. One that fails that check is a miss.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use sha2::{Digest, Sha256};

use crate::device::kernel::Module;
use crate::text::hex::Hex;

const DIGEST_BYTES: usize = 32;
const FILE_BYTES_MAX: u64 = 64 << 20;

/// `ARENAPHY_CACHE_DIR`, else `arenaphy` in the user's cache folder.
pub(crate) fn folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("ARENAPHY_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("arenaphy")))
        .or_else(|| Some(variable("HOME")?.join(".cache/arenaphy")))
}

pub(crate) struct Entry {
    pub name: String,
}

impl Entry {
    pub(crate) fn of(module: &Module, architecture: u32) -> Self {
        let mut hash = Sha256::new();
        let (text, defines) = (module.text(), &module.specialisation.defines);
        let texts = module.headers().map(|(_, text)| text).chain([text.as_str()]);
        for part in texts.chain(defines.iter().map(String::as_str)) {
            hash.update(part);
            hash.update([0]);
        }
        let stem = module.name().trim_end_matches(".cu").replace('/', "_");
        Self { name: format!("{stem}-sm{architecture}-{}", Hex(&hash.finalize()[..16])) }
    }

    pub(super) fn read(&self) -> Option<Vec<u8>> {
        let path = folder()?.join(&self.name);
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= FILE_BYTES_MAX)?;
        let file = std::fs::read(path).ok()?;
        let (digest, image) = file.split_at_checked(DIGEST_BYTES)?;
        (Sha256::digest(image)[..] == *digest).then(|| image.to_vec())
    }

    /// Renames into place, so that another process never reads half a file.
    pub(crate) fn write(&self, folder: &Path, image: &[u8]) -> std::io::Result<()> {
        static WRITES: AtomicU32 = AtomicU32::new(0);
        std::fs::create_dir_all(folder)?;
        let serial = WRITES.fetch_add(1, Ordering::Relaxed);
        let partial = folder.join(format!(".{}.{}.{serial}", self.name, std::process::id()));
        let written = std::fs::File::create(&partial)
            .and_then(|mut file| file.write_all(&Sha256::digest(image)).and(file.write_all(image)))
            .and_then(|()| std::fs::rename(&partial, folder.join(&self.name)));
        written.inspect_err(|_| drop(std::fs::remove_file(&partial)))
    }
}
