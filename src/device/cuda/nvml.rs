//! What this one process holds on a GPU, from NVIDIA's management library.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::{Mutex, OnceLock};

use cudarc::driver::sys::CUdevice;

use super::library::{self, functions};
use super::{Context, Slab, driver};
use crate::board::system;
use crate::lock::lock;
use crate::memory::ByteSize;
use crate::target::{Account, GpuProperties};

/// NVML is loaded only if the budget has this much to spare, for itself and for a marker.
const ROOM: ByteSize = ByteSize::mib(48);
const PROCESSES_MAX: usize = 256;
/// The driver gives out memory in steps of this size.
const MARKER_STEP_BYTES: usize = 2 << 20;
const MARKER_TRIES: usize = 6;
/// Linux gives its first PID namespace a fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// `nvmlProcessInfo_v2_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Process {
    pid: c_uint,
    /// All ones if the driver does not know.
    used_bytes: u64,
    instance_ids: [c_uint; 2],
}

functions! {
    struct Nvml {
        fn nvmlInit_v2() -> c_int;
        fn nvmlDeviceGetHandleByPciBusId_v2(*const c_char, *mut usize) -> c_int;
        fn nvmlDeviceGetComputeRunningProcesses_v2(usize, *mut c_uint, *mut Process) -> c_int;
    }
}

pub(super) struct OwnUse {
    pub bytes: u64,
    /// Whether no other process computes on the GPU.
    pub is_alone: bool,
}

static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
/// This process as the driver numbers it.
static OWN_PID: Mutex<Option<c_uint>> = Mutex::new(None);

/// `None` where the driver cannot tell, or the budget has no room for asking.
pub(super) fn own_use(gpu: &GpuProperties, account: &Account) -> Option<OwnUse> {
    if account.spare_bytes() < ROOM.0 {
        return None;
    }
    // The list has us only while we have a context.
    let context = Context::primary(gpu).ok()?;
    let nvml = NVML.get_or_init(|| system::load_meter(|| Nvml::start(gpu))).as_ref()?;
    let list = || nvml.processes(gpu);
    let processes = list()?;
    if let [only] = processes[..] {
        return Some(OwnUse { bytes: used_by(only.pid, &processes)?, is_alone: true });
    }
    let mut own_pid = lock(&OWN_PID);
    *own_pid = own_pid.or_else(pid_on_host).or_else(|| find_by_marker(&context, list));
    Some(OwnUse { bytes: used_by((*own_pid)?, &processes)?, is_alone: false })
}

/// A sandbox lists all of its processes under one number, and then none can be told apart.
fn used_by(pid: c_uint, processes: &[Process]) -> Option<u64> {
    let mut entries = processes.iter().filter(|process| process.pid == pid);
    let only = entries.next().filter(|_| entries.next().is_none())?;
    Some(only.used_bytes).filter(|bytes| (1..u64::MAX).contains(bytes))
}

fn pid_on_host() -> Option<c_uint> {
    let namespace = crate::board::Machine::here().path("proc/self/ns/pid").read_link().ok()?;
    (namespace.as_os_str() == HOST_PID_NAMESPACE).then(std::process::id)
}

/// In a container, most drivers list the host's numbers, which it cannot see. So we take a little
/// memory for a moment, and look for the one entry that rises and falls by just that much.
fn find_by_marker(context: &Context, list: impl Fn() -> Option<Vec<Process>>) -> Option<c_uint> {
    let _entered = context.enter().ok()?;
    (0..MARKER_TRIES).find_map(|_| {
        let bytes = MARKER_STEP_BYTES * fastrand::usize(1..=4);
        let before = list()?;
        let during = Slab::device(context, bytes).ok().and_then(|_marker| list())?;
        let after = list()?;
        let follows = |pid: &c_uint| {
            let [before, during, after] = [&before, &during, &after].map(|it| used_by(*pid, it));
            before.is_some() && during == before.map(|used| used + bytes as u64) && after == before
        };
        let mut found = during.iter().map(|process| process.pid).filter(follows);
        found.next().filter(|_| found.next().is_none())
    })
}

impl Nvml {
    /// Also asks once, so that all that it will make resident is so on return.
    fn start(gpu: &GpuProperties) -> Option<Self> {
        let nvml = Self::load(library::open(&["libnvidia-ml.so.1"])?).ok()?;
        // SAFETY: it takes no arguments, and may be called from any thread.
        if unsafe { (nvml.nvmlInit_v2)() } != 0 {
            return None;
        }
        nvml.processes(gpu);
        Some(nvml)
    }

    /// CUDA and NVML number GPUs differently, so the bus says which is which.
    fn processes(&self, gpu: &GpuProperties) -> Option<Vec<Process>> {
        type BusId = unsafe extern "C" fn(*mut c_char, c_int, CUdevice) -> u32;
        let device = driver::device(gpu.ordinal).ok()?;
        let (mut bus, mut handle) = ([0 as c_char; 32], 0);
        let (mut processes, mut count) =
            (vec![Process::default(); PROCESSES_MAX], PROCESSES_MAX as c_uint);
        // SAFETY: the signatures are those of NVIDIA's headers, and each buffer is longer than, or
        // as long as, the length that is given with it.
        let is_listed = unsafe {
            driver::symbol::<BusId>("cuDeviceGetPCIBusId")?(bus.as_mut_ptr(), 31, device) == 0
                && (self.nvmlDeviceGetHandleByPciBusId_v2)(bus.as_ptr(), &mut handle) == 0
                && (self.nvmlDeviceGetComputeRunningProcesses_v2)(
                    handle,
                    &mut count,
                    processes.as_mut_ptr(),
                ) == 0
        };
        processes.truncate(count as usize);
        is_listed.then_some(processes)
    }
}
