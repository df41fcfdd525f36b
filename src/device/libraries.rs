//! Which of NVIDIA's libraries this machine has.

use std::path::PathBuf;

use serde::Serialize;

/// What loading the driver, cuFFT and NVRTC gave. A build without the feature `cuda` has none.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CudaLibraries {
    /// `libcuda`.
    pub driver: CudaLibrary,
    /// `libcufft`.
    pub cufft: CudaLibrary,
    /// `libnvrtc`: one that suits the driver if there is one, and otherwise a newer one.
    pub nvrtc: CudaLibrary,
}

/// One library, found or not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CudaLibrary {
    /// As the library counts it: 12060 for CUDA 12.6.
    pub version: Option<u32>,
    /// The file that was loaded.
    pub path: Option<String>,
    /// Why it did not load.
    pub error: Option<String>,
}

impl CudaLibraries {
    /// Loads each one. That starts the driver, which takes memory.
    pub fn probe() -> Self {
        #[cfg(not(feature = "cuda"))]
        return Self::default();
        #[cfg(feature = "cuda")]
        {
            use super::cuda::{cufft, driver, nvrtc};
            let (driver, cufft, mut maps) = (driver::start(), cufft::probe(), String::new());
            let mut read_maps =
                || maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
            read_maps();
            let nvrtc = nvrtc::probe(*driver.as_ref().unwrap_or(&u32::MAX), read_maps);
            let library = |name: &str, loaded: crate::Result<u32>| {
                let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
                let path = paths.find(|path| path.contains(name)).map(String::from);
                let error = loaded.as_ref().err().map(ToString::to_string);
                CudaLibrary { version: loaded.ok(), path, error }
            };
            Self {
                driver: library("/libcuda.so", driver),
                cufft: library("/libcufft.so", cufft),
                nvrtc: library("/libnvrtc.so", nvrtc),
            }
        }
    }

    /// Where compiled kernels are kept: `ARENAPHY_CACHE_DIR`, else `arenaphy` in the user's cache
    /// folder.
    pub fn kernel_cache() -> Option<PathBuf> {
        #[cfg(not(feature = "cuda"))]
        return None;
        #[cfg(feature = "cuda")]
        super::cuda::cache::folder()
    }
}
