//! Compiling a kernel file for one architecture. Needs no GPU.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::library::{self, functions};
use crate::device::kernel::{HEADERS, Module};
use crate::error::{Error, Result};

const NAMES: [&str; 5] =
    ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so.10.2", "libnvrtc.so"];

type Program = *mut c_void;
type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut c_char) -> c_int;

functions! {
    struct Nvrtc {
        fn nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        fn nvrtcCompileProgram(Program, c_int, Texts) -> c_int;
        fn nvrtcDestroyProgram(*mut Program) -> c_int;
    }
}

fn nvrtc() -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        let library = library::open(&NAMES).ok_or(
            "a kernel is not in the cache and NVRTC (libnvrtc.so) was not found: install the CUDA \
             packages (nvidia-jetpack on a Jetson), or fill the cache with `arenaphy compile`",
        )?;
        Nvrtc::load(library).map_err(|name| format!("NVRTC lacks {name}: install it again"))
    });
    loaded.as_ref().map_err(|why| Error::Device(why.clone()))
}

/// A cubin, or PTX where NVRTC is too old to make one.
pub(super) fn compile(module: &Module, architecture: u32) -> Result<Vec<u8>> {
    let nvrtc = nvrtc()?;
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
            return Err(Error::Device(format!("nvrtcCreateProgram failed with code {created}")));
        }
        let count = options.pointers.len() as c_int;
        let status = (nvrtc.nvrtcCompileProgram)(program, count, options.pointers.as_ptr());
        let image = (status == 0).then(|| nvrtc.fetch(program, output)).flatten();
        let image = image.ok_or_else(|| nvrtc.fetch(program, "nvrtcGetProgramLog"));
        (nvrtc.nvrtcDestroyProgram)(&mut program);
        image
    };
    image.map_err(|log| {
        let log = log.unwrap_or_default();
        Error::Device(format!(
            "NVRTC could not compile {} for {target}: {}",
            module.source.name,
            String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']),
        ))
    })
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
