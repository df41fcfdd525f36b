//! Compiling a kernel file for one architecture. Needs no GPU.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::CudaVersion;
use super::library::{self, functions};
use crate::device::kernel::{HEADERS, Module};
use crate::error::{Error, Result};

/// Newest first, each with its major version of CUDA. The last is a link to any of them.
const NAMES: [(u32, &str); 5] = [
    (13, "libnvrtc.so.13"),
    (12, "libnvrtc.so.12"),
    (11, "libnvrtc.so.11.2"),
    (10, "libnvrtc.so.10.2"),
    (0, "libnvrtc.so"),
];

type Program = *mut c_void;
type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut c_char) -> c_int;

functions! {
    struct Nvrtc {
        fn nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
        fn nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        fn nvrtcCompileProgram(Program, c_int, Texts) -> c_int;
        fn nvrtcDestroyProgram(*mut Program) -> c_int;
    }
}

/// The process's one NVRTC.
pub(crate) struct Compiler {
    nvrtc: Nvrtc,
    /// Such as 12060.
    pub version: u32,
}

impl Compiler {
    /// The newest NVRTC that a driver for this CUDA can load kernels from.
    pub(crate) fn for_cuda(driver: u32) -> Result<&'static Self> {
        let compiler = Self::any(driver)?;
        if compiler.version / 1000 <= driver / 1000 {
            return Ok(compiler);
        }
        Err(Error::Device(format!(
            "NVRTC is from CUDA {}, and a driver for CUDA {} refuses its kernels: install the NVRTC \
             of CUDA {}, and name its folder in LD_LIBRARY_PATH",
            CudaVersion(compiler.version),
            CudaVersion(driver),
            driver / 1000,
        )))
    }

    /// One that suits `driver` if there is one, and otherwise a newer one.
    pub(crate) fn any(driver: u32) -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Compiler, String>> = OnceLock::new();
        LOADED.get_or_init(|| Self::load(driver)).as_ref().map_err(|why| Error::Device(why.clone()))
    }

    fn load(driver: u32) -> Result<Self, String> {
        let mut names = NAMES;
        names.sort_by_key(|&(major, _)| major > driver / 1000);
        let library = names.iter().find_map(|(_, name)| library::open(&[name])).ok_or(
            "NVRTC (libnvrtc.so) was not found, and kernels need it unless `arenaphy compile` has \
             cached them: install the CUDA packages (nvidia-jetpack on a Jetson), or name its \
             folder in LD_LIBRARY_PATH",
        )?;
        let nvrtc =
            Nvrtc::load(library).map_err(|name| format!("NVRTC lacks {name}: install it again"))?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) };
        Ok(Self { nvrtc, version: (major * 1000 + minor * 10) as u32 })
    }

    /// A cubin, or PTX where NVRTC is too old to make one.
    pub(crate) fn compile(&self, module: &Module, architecture: u32) -> Result<Vec<u8>> {
        let nvrtc = &self.nvrtc;
        log::debug!("compiling {} {}", module.source.name, module.defines.join(" "));
        let (output, target) = match (nvrtc.has("nvrtcGetCUBIN"), architecture) {
            (true, _) => ("nvrtcGetCUBIN", format!("sm_{architecture}")),
            // NVRTC 10.2 refuses some of the Tegra numbers. The driver finishes the PTX.
            (false, _) => ("nvrtcGetPTX", format!("compute_{}", architecture.min(70) / 10 * 10)),
        };
        let fixed = [format!("--gpu-architecture={target}"), "--std=c++14".into()];
        let options = Strings::new(fixed.iter().chain(&module.defines).map(String::as_str));
        let names = Strings::new(HEADERS.iter().map(|header| header.name));
        let headers = Strings::new(HEADERS.iter().map(|header| header.text));
        let source = Strings::new([module.source.text, module.source.name].into_iter());

        let mut program = std::ptr::null_mut();
        // SAFETY: each array has the length given and its strings outlive the program, which is
        // destroyed once.
        let image = unsafe {
            let created = (nvrtc.nvrtcCreateProgram)(
                &mut program,
                source.pointers[0],
                source.pointers[1],
                HEADERS.len() as c_int,
                headers.pointers.as_ptr(),
                names.pointers.as_ptr(),
            );
            if created != 0 {
                return Err(Error::Device(format!(
                    "nvrtcCreateProgram failed with code {created}"
                )));
            }
            let count = options.pointers.len() as c_int;
            let status = (nvrtc.nvrtcCompileProgram)(program, count, options.pointers.as_ptr());
            let image = (status == 0).then(|| nvrtc.fetch(program, output)).flatten();
            let image = image.ok_or_else(|| nvrtc.fetch(program, "nvrtcGetProgramLog"));
            (nvrtc.nvrtcDestroyProgram)(&mut program);
            image
        };
        let image = if architecture == 53 { image.map(allow_half_arithmetic) } else { image };
        image.map_err(|log| {
            let log = log.unwrap_or_default();
            Error::Device(format!(
                "NVRTC could not compile {} for {target}: {}",
                module.source.name,
                String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']),
            ))
        })
    }
}

/// PTX for `compute_50` may not hold half arithmetic, though a Nano has it. A cubin is left as it is.
fn allow_half_arithmetic(mut image: Vec<u8>) -> Vec<u8> {
    const DIRECTIVE: &[u8] = b".target sm_50";
    if let Some(at) = image.windows(DIRECTIVE.len()).position(|text| text == DIRECTIVE) {
        image[at..][..DIRECTIVE.len()].copy_from_slice(b".target sm_53");
    }
    image
}

impl Nvrtc {
    /// Calls `{getter}Size` and then `getter`.
    ///
    /// # Safety
    /// `program` must be valid, and `getter` one of NVRTC's functions of that pattern.
    unsafe fn fetch(&self, program: Program, getter: &str) -> Option<Vec<u8>> {
        // SAFETY: the caller's promise; the buffer has the size that NVRTC asked for.
        unsafe {
            let get_size = self.library.get::<GetSize>(format!("{getter}Size").as_str()).ok()?;
            let get = self.library.get::<Get>(getter).ok()?;
            let mut size = 0;
            (get_size(program, &mut size) == 0 && size > 0).then_some(())?;
            let mut bytes = vec![0u8; size];
            (get(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
        }
    }
}

/// An array of C strings.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let owned: Vec<_> =
            texts.map(|text| CString::new(text).expect("no NUL in source")).collect();
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }
}
