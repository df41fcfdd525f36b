//! The part of SoapySDR's C interface that receiving needs, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_longlong, c_void};
use std::ptr;

use libloading::Library;

use crate::config::serve;
use crate::error::{Error, Result, invalid};

const RX: c_int = 1;
const HAS_TIME: c_int = 4;
const TIMEOUT_MICROSECONDS: c_long = 100_000;
const NAMES: [&str; 4] =
    ["libSoapySDR.so.0.8", "libSoapySDR.so.0.7", "libSoapySDR.so.0.6", "libSoapySDR.so"];

type Handle = *mut c_void;
type Text = *const c_char;
type Setter<T> = unsafe extern "C" fn(Handle, c_int, usize, T) -> c_int;

/// Before 0.8 the stream came back through an argument.
#[derive(Clone, Copy)]
enum Setup {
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
    last_error: unsafe extern "C" fn() -> Text,
    make: unsafe extern "C" fn(Text) -> Handle,
    unmake: unsafe extern "C" fn(Handle) -> c_int,
    set_sample_rate: Setter<f64>,
    sample_rate: unsafe extern "C" fn(Handle, c_int, usize) -> f64,
    set_frequency: unsafe extern "C" fn(Handle, c_int, usize, f64, Handle) -> c_int,
    set_gain: Setter<f64>,
    set_bandwidth: Setter<f64>,
    set_antenna: Setter<Text>,
    setup: Setup,
    activate: unsafe extern "C" fn(Handle, Handle, c_int, c_longlong, usize) -> c_int,
    deactivate: unsafe extern "C" fn(Handle, Handle, c_int, c_longlong) -> c_int,
    close: unsafe extern "C" fn(Handle, Handle) -> c_int,
    read: unsafe extern "C" fn(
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
                *library.get($name).map_err(|_| invalid!("libSoapySDR lacks {}", $name))?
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

    fn check(&self, succeeded: bool, action: &str) -> Result<()> {
        if succeeded {
            return Ok(());
        }
        // SAFETY: the library returns a string of this thread's that lasts until its next call.
        let reason = unsafe { CStr::from_ptr((self.last_error)()) }.to_string_lossy();
        Err(Error::Device(format!("SoapySDR could not {action}: {reason}")))
    }
}

/// What one read gave.
pub(super) enum Delivery {
    Samples {
        count: usize,
        time_ns: Option<i64>,
    },
    Timeout,
    /// The driver lost or damaged samples, and goes on.
    Overflow,
    Failed(i32),
}

/// A tuned radio that is streaming.
pub(super) struct Radio {
    api: Api,
    device: Handle,
    stream: Handle,
    planes: Vec<Handle>,
}

impl Radio {
    pub fn open(
        api: Api,
        settings: &serve::Soapy,
        channels: &[usize],
        format: &CStr,
        rate: f64,
    ) -> Result<Self> {
        let arguments = c_string(&settings.device)?;
        // SAFETY: the string outlives the call.
        let device = unsafe { (api.make)(arguments.as_ptr()) };
        api.check(!device.is_null(), &format!("open `{}`", settings.device))?;
        let null = ptr::null_mut();
        let mut radio = Self { api, device, stream: null, planes: vec![null; channels.len()] };
        channels.iter().try_for_each(|&channel| radio.tune(settings, channel, rate))?;
        let (format, list, count) = (format.as_ptr(), channels.as_ptr(), channels.len());
        // SAFETY: the device is open, the list has `count` entries, and null means no arguments.
        unsafe {
            match api.setup {
                Setup::Returning(setup) => {
                    radio.stream = setup(device, RX, format, list, count, null)
                }
                Setup::Filling(setup) => {
                    _ = setup(device, &mut radio.stream, RX, format, list, count, null)
                }
            }
            api.check(!radio.stream.is_null(), "stream these channels in this format")?;
            api.check((api.activate)(device, radio.stream, 0, 0, 0) == 0, "start the stream")?;
        }
        Ok(radio)
    }

    fn tune(&self, settings: &serve::Soapy, channel: usize, rate: f64) -> Result<()> {
        let Self { api, device, .. } = *self;
        // SAFETY: the device is open, the name outlives its call, and null means no arguments.
        let granted = unsafe {
            api.check(
                (api.set_sample_rate)(device, RX, channel, rate) == 0,
                "set the sample rate",
            )?;
            let tuned =
                (api.set_frequency)(device, RX, channel, settings.frequency_hz, ptr::null_mut());
            api.check(tuned == 0, "set the frequency")?;
            if let Some(gain) = settings.gain_db {
                api.check((api.set_gain)(device, RX, channel, gain) == 0, "set the gain")?;
            }
            if let Some(width) = settings.bandwidth_hz {
                api.check(
                    (api.set_bandwidth)(device, RX, channel, width) == 0,
                    "set the bandwidth",
                )?;
            }
            if let Some(name) = &settings.antenna {
                let name = c_string(name)?;
                api.check(
                    (api.set_antenna)(device, RX, channel, name.as_ptr()) == 0,
                    "select the antenna",
                )?;
            }
            (api.sample_rate)(device, RX, channel)
        };
        if (granted - rate).abs() > 1e-6 * rate {
            return Err(invalid!(
                "the radio runs at {granted} Hz, not {rate} Hz: change `sample_rate`"
            ));
        }
        Ok(())
    }

    /// Reads into `buffer`, which is cut into one equal part for each channel.
    pub fn read(&mut self, buffer: &mut [u8], sample_bytes: usize) -> Delivery {
        let part_bytes = buffer.len() / self.planes.len();
        for (plane, part) in self.planes.iter_mut().zip(buffer.chunks_mut(part_bytes)) {
            *plane = part.as_mut_ptr().cast();
        }
        let (room, mut flags, mut time) = (part_bytes / sample_bytes, 0, 0);
        // SAFETY: the stream is active, and each of its channels has room for `room` samples.
        let status = unsafe {
            let planes = self.planes.as_ptr();
            (self.api.read)(
                self.device,
                self.stream,
                planes,
                room,
                &mut flags,
                &mut time,
                TIMEOUT_MICROSECONDS,
            )
        };
        match status {
            1.. => Delivery::Samples {
                count: room.min(status as usize),
                time_ns: (flags & HAS_TIME != 0).then_some(time),
            },
            0 | -1 => Delivery::Timeout,
            -3 | -4 => Delivery::Overflow,
            _ => Delivery::Failed(status),
        }
    }
}

impl Drop for Radio {
    fn drop(&mut self) {
        // SAFETY: both handles are ours, and are not used again.
        unsafe {
            if !self.stream.is_null() {
                (self.api.deactivate)(self.device, self.stream, 0, 0);
                (self.api.close)(self.device, self.stream);
            }
            (self.api.unmake)(self.device);
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| invalid!("{text:?} holds a NUL character"))
}
