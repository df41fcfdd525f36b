//! Compiling a kernel file for one architecture. Needs no GPU.

use std::cmp::Reverse;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::CudaVersion;
use super::library::{self, functions};
use crate::board::Machine;
use crate::device::kernel::Module;
use crate::error::{Error, Result};

/// Newest first, each with its major version of CUDA. The last is a link to any of them.
const NAMES: [(u32, &str); 5] = [
    (13, "libnvrtc.so.13"),
    (12, "libnvrtc.so.12"),
    (11, "libnvrtc.so.11.2"),
    (10, "libnvrtc.so.10.2"),
    (0, "libnvrtc.so"),
];

/// What a main thread has. Only the part that is used is resident.
const STACK_BYTES: usize = 8 << 20;
/// What NVRTC makes resident of itself, and what it takes for each compilation.
const LIBRARY_BYTES: u64 = 120 << 20;
const THREAD_BYTES: u64 = 32 << 20;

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

/// NVRTC, loaded for as long as this lives.
struct Compiler {
    nvrtc: Nvrtc,
    /// Such as 12060.
    version: u32,
}

/// The version of the NVRTC that suits `driver` if there is one, and otherwise of a newer one.
pub(crate) fn probe(driver: u32, while_loaded: impl FnOnce()) -> Result<u32> {
    Compiler::load(driver).inspect(|_| while_loaded()).map(|compiler| compiler.version)
}

/// How many modules can be compiled side by side in `bytes` of memory, on this machine's cores.
pub(crate) fn threads_within(bytes: u64) -> usize {
    let free = Machine::here().free().map_or(bytes, |free| free.bytes.min(bytes));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (free.saturating_sub(LIBRARY_BYTES) / THREAD_BYTES).clamp(1, cores as u64) as usize
}

/// NVRTC's version, and an image of each module that a driver for this CUDA can load.
///
/// NVRTC is unloaded again, so that its memory is free for the context that follows.
pub(crate) fn compile(
    modules: &[&Module],
    architecture: u32,
    driver: u32,
    threads: usize,
) -> Result<(u32, Vec<Vec<u8>>)> {
    // On threads that end first, so that no thread is left with a destructor in unloaded code.
    let compiler = on_threads(1, &|| Compiler::load(driver))?.remove(0)?;
    compiler.check(driver)?;
    // The longest go first, so that none is left to run alone at the end.
    let mut order = Vec::from_iter(0..modules.len());
    order.sort_by_cached_key(|&index| Reverse(modules[index].included_bytes()));
    let (next, images) =
        (AtomicUsize::new(0), Vec::from_iter(modules.iter().map(|_| OnceLock::new())));
    on_threads(threads.min(modules.len()), &|| {
        while let Some(&index) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
            images[index].get_or_init(|| compiler.compile(modules[index], architecture));
        }
    })?;
    let version = compiler.version;
    drop(compiler);
    crate::resident::trim_heap();
    let images = images.into_iter().map(|image| image.into_inner().expect("each had its turn"));
    Ok((version, images.collect::<Result<_>>()?))
}

fn on_threads<T: Send>(count: usize, work: &(dyn Fn() -> T + Sync)) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let threads: std::io::Result<Vec<_>> = (0..count).map(spawn).collect();
        let outcomes =
            threads.map_err(Error::io("a thread for NVRTC"))?.into_iter().map(|it| it.join());
        Ok(outcomes.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect())
    })
}

impl Compiler {
    fn check(&self, driver: u32) -> Result<()> {
        if self.version / 1000 <= driver / 1000 {
            return Ok(());
        }
        Err(Error::Device(format!(
            "NVRTC is from CUDA {}, and a driver for CUDA {} refuses its kernels: install the NVRTC \
             of CUDA {}, and name its folder in LD_LIBRARY_PATH",
            CudaVersion(self.version),
            CudaVersion(driver),
            driver / 1000,
        )))
    }

    fn load(driver: u32) -> Result<Self> {
        let mut names = NAMES;
        names.sort_by_key(|&(major, _)| major > driver / 1000);
        let library =
            names.iter().find_map(|(_, name)| library::open(&[name])).ok_or_else(|| {
                Error::Device(
            "NVRTC (libnvrtc.so) was not found, and kernels need it unless `arenaphy compile` has \
             cached them: install the CUDA packages (nvidia-jetpack on a Jetson), or name its \
             folder in LD_LIBRARY_PATH".into()
        )
            })?;
        let nvrtc = Nvrtc::load(library)
            .map_err(|name| Error::Device(format!("NVRTC lacks {name}: install it again")))?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) };
        Ok(Self { nvrtc, version: (major * 1000 + minor * 10) as u32 })
    }

    /// A cubin, or PTX where NVRTC is too old to make one.
    fn compile(&self, module: &Module, architecture: u32) -> Result<Vec<u8>> {
        let nvrtc = &self.nvrtc;
        let defines = &module.specialisation.defines;
        log::debug!("compiling {} {}", module.name(), defines.join(" "));
        let (output, target) = match (nvrtc.has("nvrtcGetCUBIN"), architecture) {
            (true, _) => ("nvrtcGetCUBIN", format!("sm_{architecture}")),
            // NVRTC 10.2 refuses some of the Tegra numbers. The driver finishes the PTX.
            (false, 61 | 62) => ("nvrtcGetPTX", "compute_61".into()),
            (false, _) => ("nvrtcGetPTX", format!("compute_{}", architecture.min(70) / 10 * 10)),
        };
        let fixed = [format!("--gpu-architecture={target}"), "--std=c++14".into()];
        let options = Strings::new(fixed.iter().chain(defines).map(String::as_str));
        let names = Strings::new(module.headers().map(|(name, _)| name));
        let headers = Strings::new(module.headers().map(|(_, text)| text));
        let source = Strings::new([&module.text(), module.name()].into_iter());

        let mut program = std::ptr::null_mut();
        // SAFETY: each array has the length given and its strings outlive the program, which is
        // destroyed once.
        let image = unsafe {
            let created = (nvrtc.nvrtcCreateProgram)(
                &mut program,
                source.pointers[0],
                source.pointers[1],
                headers.pointers.len() as c_int,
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
                module.name(),
                String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).replace('\n', " | "),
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
