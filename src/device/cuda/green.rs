//! Green contexts, which confine a process's own kernels to some of a GPU's multiprocessors.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::driver::{self, check};
use crate::error::{Error, Result, ensure};

const RESOURCE_SM: u32 = 1;
const SPLIT_IGNORING_CLUSTERS: u32 = 1;
const WITH_DEFAULT_STREAM: u32 = 1;

/// `CUdevResource`, with room to spare for a newer driver's.
#[repr(C, align(16))]
struct Resource {
    private: [u32; 24],
    multiprocessors: u32,
    spare: [u32; 103],
}

impl Resource {
    const EMPTY: Self = Self { private: [0; 24], multiprocessors: 0, spare: [0; 103] };
}

/// Calls a function that an older driver lacks. Its type is taken from the arguments.
macro_rules! call_if_present {
    ($function:ident($($argument:expr => $kind:ty),*)) => {
        match driver::symbol::<unsafe extern "C" fn($($kind),*) -> u32>(stringify!($function)) {
            Some(function) => check(function($($argument),*), stringify!($function)),
            None => Err(Error::Device(
                "limiting the multiprocessors needs a driver for CUDA 12.4 or later".into(),
            )),
        }
    };
}

type Handle = *mut c_void;

/// Shares the primary context's memory, and must not outlive it.
pub(super) struct Green(usize);

impl Green {
    /// Also gives its `CUcontext`.
    pub(super) fn new(ordinal: usize, multiprocessors: usize) -> Result<(Self, usize)> {
        let (device, wanted) = (driver::device(ordinal)?, multiprocessors as u32);
        let (mut all, mut part, mut parts) = (Resource::EMPTY, Resource::EMPTY, 1);
        let (mut description, mut handle, mut context) = (null_mut(), null_mut(), null_mut());
        // SAFETY: these are the functions' signatures, and every pointer is to a local.
        unsafe {
            call_if_present!(cuDeviceGetDevResource(
                device => i32, &mut all => *mut Resource, RESOURCE_SM => u32
            ))?;
            call_if_present!(cuDevSmResourceSplitByCount(
                &mut part => *mut Resource, &mut parts => *mut u32, &all => *const Resource,
                null_mut() => *mut Resource, SPLIT_IGNORING_CLUSTERS => u32, wanted => u32
            ))?;
            let given = part.multiprocessors;
            ensure!(
                given == wanted,
                "this GPU cannot set {wanted} multiprocessors apart: the nearest is {given}"
            );
            call_if_present!(cuDevResourceGenerateDesc(
                &mut description => *mut Handle, &mut part => *mut Resource, 1 => u32
            ))?;
            call_if_present!(cuGreenCtxCreate(
                &mut handle => *mut Handle, description => Handle, device => i32,
                WITH_DEFAULT_STREAM => u32
            ))?;
            let green = Self(handle as usize);
            call_if_present!(cuCtxFromGreenCtx(&mut context => *mut Handle, handle => Handle))?;
            Ok((green, context as usize))
        }
    }
}

impl Drop for Green {
    fn drop(&mut self) {
        // SAFETY: we made this context, and whatever used it held on to it.
        let _ = unsafe { call_if_present!(cuGreenCtxDestroy(self.0 as Handle => Handle)) };
    }
}
