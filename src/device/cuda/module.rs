//! Compiled kernels on a GPU.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::driver::{self, call};
use super::{Compiler, Context, Stream, cache};
use crate::device::kernel::Module;
use crate::error::{Error, Result};

/// A block may have this much dynamic shared memory without asking.
const SHARED_BYTES_DEFAULT: u32 = 48 << 10;

pub(crate) struct LoadedModule {
    handle: usize,
    context: Context,
}

/// A kernel, valid while its module is loaded.
#[derive(Clone, Copy)]
pub(crate) struct Function(usize);

impl LoadedModule {
    /// From the cache if it can be; NVRTC is loaded only otherwise.
    pub(crate) fn load(context: &Context, module: &Module, architecture: u32) -> Result<Self> {
        let entry = cache::Entry::of(module, architecture);
        if let Some(image) = entry.read() {
            match Self::from_image(context, &image) {
                Ok(loaded) => return Ok(loaded),
                // NVRTC would only need more.
                Err(Error::Device(why)) if why.ends_with("out of memory") => {
                    return Err(Error::Device(why));
                }
                Err(error) => log::warn!("compiling {} again: {error}", module.source.name),
            }
        }
        let image = Compiler::for_cuda(driver::start()?)?.compile(module, architecture)?;
        let folder = cache::folder().ok_or_else(|| std::io::Error::other("HOME is not set"));
        if let Err(error) = folder.and_then(|folder| entry.write(&folder, &image)) {
            log::warn!(
                "kernels are not cached ({error}): set ARENAPHY_CACHE_DIR to a writable folder"
            );
        }
        Self::from_image(context, &image)
    }

    fn from_image(context: &Context, image: &[u8]) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the image is NVRTC's whole output: a cubin, or PTX with its final NUL.
        unsafe { call!(cuModuleLoadData(&mut handle, image.as_ptr().cast())) }?;
        Ok(Self { handle: handle as usize, context: context.clone() })
    }

    pub(crate) fn function(&self, entry: &str, shared_bytes: u32) -> Result<Function> {
        let name = CString::new(entry).expect("a kernel's name has no NUL");
        let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let mut handle = null_mut();
        // SAFETY: the module is loaded, and the name ends in NUL.
        unsafe { call!(cuModuleGetFunction(&mut handle, self.handle as _, name.as_ptr())) }
            .map_err(|error| Error::Device(format!("kernel {entry}: {error}")))?;
        if shared_bytes > SHARED_BYTES_DEFAULT {
            // SAFETY: the function was just found.
            unsafe { call!(cuFuncSetAttribute(handle, most, shared_bytes as i32)) }?;
        }
        Ok(Function(handle as usize))
    }
}

impl Function {
    /// # Safety
    /// The module must be loaded, `arguments` must point at values of the kernel's parameter
    /// types, and what the kernel touches must stay valid and unborrowed until it is done.
    pub(crate) unsafe fn launch(
        self,
        stream: &Stream,
        [gx, gy, gz]: [u32; 3],
        [bx, by, bz]: [u32; 3],
        shared_bytes: u32,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (kernel, stream, arguments) = (self.0 as _, stream.raw(), arguments.as_mut_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuLaunchKernel(
                kernel,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                stream,
                arguments,
                null_mut()
            ))
        }
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: we loaded this module, and its owner has waited for its kernels.
        unsafe { sys::cuModuleUnload(self.handle as sys::CUmodule) };
    }
}
