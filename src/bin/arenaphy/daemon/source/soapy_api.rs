//! The part of SoapySDR's C interface that receiving needs, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_longlong, c_void};

use libloading::Library;

use crate::error::{Error, Result, invalid};

const NAMES: [&str; 4] =
    ["libSoapySDR.so.0.8", "libSoapySDR.so.0.7", "libSoapySDR.so.0.6", "libSoapySDR.so"];

pub(super) type Handle = *mut c_void;
pub(super) type Text = *const c_char;
pub(super) type Setter<T> = unsafe extern "C" fn(Handle, c_int, usize, T) -> c_int;

/// Before 0.8 the stream came back through an argument.
#[derive(Clone, Copy)]
pub(super) enum Setup {
    Returning(unsafe extern "C" fn(Handle, c_int, Text, *const usize, usize, Handle) -> Handle),
    Filling(
        unsafe extern "C" fn(
            Handle,
            *mut Handle,
            c_int,
            Text,
            *const usize,
            usize,
            Handle,
        ) -> c_int,
    ),
}

#[derive(Clone, Copy)]
pub(super) struct Api {
    library: &'static Library,
    last_error: unsafe extern "C" fn() -> Text,
    pub make: unsafe extern "C" fn(Text) -> Handle,
    pub unmake: unsafe extern "C" fn(Handle) -> c_int,
    pub set_sample_rate: Setter<f64>,
    pub sample_rate: unsafe extern "C" fn(Handle, c_int, usize) -> f64,
    pub set_frequency: unsafe extern "C" fn(Handle, c_int, usize, f64, Handle) -> c_int,
    pub set_gain: Setter<f64>,
    pub set_bandwidth: Setter<f64>,
    pub set_antenna: Setter<Text>,
    pub setup: Setup,
    pub activate: unsafe extern "C" fn(Handle, Handle, c_int, c_longlong, usize) -> c_int,
    pub deactivate: unsafe extern "C" fn(Handle, Handle, c_int, c_longlong) -> c_int,
    pub close: unsafe extern "C" fn(Handle, Handle) -> c_int,
    pub read: unsafe extern "C" fn(
        Handle,
        Handle,
        *const Handle,
        usize,
        *mut c_int,
        *mut c_longlong,
        c_long,
    ) -> c_int,
}

impl Api {
    pub fn load() -> Result<Self> {
        // SAFETY: loading runs SoapySDR's initialisers, which ask nothing of the caller.
        let library = NAMES.into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let library = library.ok_or_else(|| {
            invalid!(
                "libSoapySDR was not found: install soapysdr-tools and your radio's soapysdr-module"
            )
        })?;
        // Its modules register destructors, so it must stay loaded.
        let library: &Library = Box::leak(Box::new(library));
        macro_rules! find {
            ($name:literal) => {
                symbol(library, $name)?
            };
        }
        // SAFETY: each field has the type that SoapySDR's headers declare for its symbol.
        unsafe {
            let version: unsafe extern "C" fn() -> Text = find!("SoapySDR_getABIVersion");
            let setup = match CStr::from_ptr(version()).to_bytes() {
                [b'0', b'.', b'6' | b'7', ..] => {
                    Setup::Filling(find!("SoapySDRDevice_setupStream"))
                }
                _ => Setup::Returning(find!("SoapySDRDevice_setupStream")),
            };
            Ok(Self {
                library,
                last_error: find!("SoapySDRDevice_lastError"),
                make: find!("SoapySDRDevice_makeStrArgs"),
                unmake: find!("SoapySDRDevice_unmake"),
                set_sample_rate: find!("SoapySDRDevice_setSampleRate"),
                sample_rate: find!("SoapySDRDevice_getSampleRate"),
                set_frequency: find!("SoapySDRDevice_setFrequency"),
                set_gain: find!("SoapySDRDevice_setGain"),
                set_bandwidth: find!("SoapySDRDevice_setBandwidth"),
                set_antenna: find!("SoapySDRDevice_setAntenna"),
                setup,
                activate: find!("SoapySDRDevice_activateStream"),
                deactivate: find!("SoapySDRDevice_deactivateStream"),
                close: find!("SoapySDRDevice_closeStream"),
                read: find!("SoapySDRDevice_readStream"),
            })
        }
    }

    /// Looks up a function that only some settings need.
    ///
    /// # Safety
    /// `T` must be the function's type.
    pub unsafe fn find<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe { symbol(self.library, name) }
    }

    pub fn check(&self, succeeded: bool, action: &str) -> Result<()> {
        if succeeded {
            return Ok(());
        }
        // SAFETY: the library returns a string of this thread's that lasts until its next call.
        let reason = unsafe { CStr::from_ptr((self.last_error)()) }.to_string_lossy();
        Err(Error::Device(format!("SoapySDR could not {action}: {reason}")))
    }
}

/// # Safety
/// `T` must be the function's type.
unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise, and the library stays loaded.
    let found = unsafe { library.get::<T>(name) };
    found.map(|function| *function).map_err(|_| invalid!("libSoapySDR lacks {name}"))
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| invalid!("{text:?} holds a NUL character"))
}
