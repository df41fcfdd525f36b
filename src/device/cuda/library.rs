//! Finding CUDA's libraries under the names and folders of each JetPack.

use std::path::{Path, PathBuf};

use libloading::Library;

/// Tried after the loader's own search. Never a `stubs` folder.
const FOLDERS: [&str; 4] = [
    "/usr/local/cuda/lib64",
    "/usr/local/cuda/targets/aarch64-linux/lib",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
];

/// The first of `names` that loads.
pub(super) fn open(names: &[&str]) -> Option<Library> {
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let homes = homes.map(|home| Path::new(&home).join("lib64"));
    let mut folders = [PathBuf::new()].into_iter().chain(homes).chain(FOLDERS.map(PathBuf::from));
    folders.find_map(|folder| {
        // SAFETY: NVIDIA's libraries have no initialiser that asks anything of the caller.
        names.iter().find_map(|name| unsafe { Library::new(folder.join(name)) }.ok())
    })
}

/// Declares a struct of a library's functions, with `load` to look them all up.
macro_rules! functions {
    (struct $name:ident { $(fn $function:ident($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        struct $name {
            $($function: unsafe extern "C" fn($($argument),*) -> $result,)*
            library: libloading::Library,
        }

        impl $name {
            /// The error is the name of a function that is missing.
            fn load(library: libloading::Library) -> std::result::Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the signature is that of NVIDIA's header, and the struct keeps the
                    // library loaded.
                    $($function: *unsafe { library.get(stringify!($function)) }
                        .map_err(|_| stringify!($function))?,)*
                    library,
                })
            }

            /// Whether the library has a function that only some versions do.
            #[allow(dead_code)]
            fn has(&self, function: &str) -> bool {
                // SAFETY: the symbol is only looked up.
                unsafe { self.library.get::<*const ()>(function) }.is_ok()
            }
        }
    };
}

pub(super) use functions;
