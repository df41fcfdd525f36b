//! Compiled kernels on a GPU.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::driver::{self, call};
use super::{Context, Stream, cache, nvrtc};
use crate::device::kernel::Module;
use crate::error::{Error, Result};

pub(crate) struct LoadedModule {
    handle: usize,
    context: Context,
}

/// A kernel, valid while its module is loaded.
#[derive(Clone, Copy)]
pub(crate) struct Function(usize);

/// A module, compiled.
pub(crate) struct Image {
    pub module: Module,
    architecture: u32,
    bytes: Vec<u8>,
    cached: bool,
}

impl Image {
    /// From the cache where they can be; NVRTC is loaded only for the rest.
    pub(crate) fn fetch(modules: &[&Module], architecture: u32) -> Result<Vec<Self>> {
        let (mut images, mut missing) = (Vec::new(), Vec::new());
        for &module in modules {
            match cache::Entry::of(module, architecture).read() {
                Some(bytes) => {
                    images.push(Self { module: module.clone(), architecture, bytes, cached: true });
                }
                None => missing.push(module),
            }
        }
        if !missing.is_empty() {
            images.extend(Self::compile(&missing, architecture)?);
        }
        Ok(images)
    }

    fn compile(modules: &[&Module], architecture: u32) -> Result<Vec<Self>> {
        let (_, compiled) = nvrtc::compile(modules, architecture, driver::start()?)?;
        let image = |(&module, bytes): (&&Module, _)| Self {
            module: module.clone(),
            architecture,
            bytes,
            cached: false,
        };
        let images: Vec<Self> = modules.iter().zip(compiled).map(image).collect();
        let folder = cache::folder().ok_or_else(|| std::io::Error::other("HOME is not set"));
        let stored = folder.and_then(|folder| {
            images.iter().try_for_each(|image| {
                cache::Entry::of(&image.module, architecture).write(&folder, &image.bytes)
            })
        });
        if let Err(error) = stored {
            log::warn!(
                "kernels are not cached ({error}): set ARENAPHY_CACHE_DIR to a writable folder"
            );
        }
        Ok(images)
    }
}

impl LoadedModule {
    /// A cached image that this driver refuses, such as a newer CUDA's, is compiled again.
    pub(crate) fn load(context: &Context, image: &Image) -> Result<Self> {
        match Self::from_image(context, &image.bytes) {
            Err(Error::Device(why)) if image.cached => {
                log::warn!("compiling {} again: {why}", image.module.source.name);
                Self::load(context, &Image::compile(&[&image.module], image.architecture)?[0])
            }
            loaded => loaded,
        }
    }

    fn from_image(context: &Context, image: &[u8]) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the image is NVRTC's whole output: a cubin, or PTX with its final NUL.
        unsafe { call!(cuModuleLoadData(&mut handle, image.as_ptr().cast())) }?;
        Ok(Self { handle: handle as usize, context: context.clone() })
    }

    pub(crate) fn function(&self, entry: &str) -> Result<Function> {
        let name = CString::new(entry).expect("a kernel's name has no NUL");
        let mut handle = null_mut();
        // SAFETY: the module is loaded, and the name ends in NUL.
        unsafe { call!(cuModuleGetFunction(&mut handle, self.handle as _, name.as_ptr())) }
            .map_err(|error| match error {
                Error::Device(why) => Error::Device(format!("kernel {entry}: {why}")),
                other => other,
            })?;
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
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (kernel, stream, arguments) = (self.0 as _, stream.raw(), arguments.as_mut_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, 0, stream, arguments, null_mut()))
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
