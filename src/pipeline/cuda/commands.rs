//! Commands with their kernels loaded and their addresses filled in.

use std::ffi::c_void;

use super::arena::GpuArena;
use super::host::HostCall;
use crate::device::cuda::{Context, FftPlan, FftShape, Function, Image, LoadedModule, Stream};
use crate::device::kernel::Specialisation;
use crate::error::Result;
use crate::pipeline::command::{ARGUMENTS_MAX, Argument, Role};
use crate::pipeline::{Command, Launch};

pub(super) enum Step {
    Launch {
        entry: &'static str,
        function: Function,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        values: Vec<Vec<u64>>,
        role: Role,
    },
    Fft {
        plan: usize,
        data: u64,
        work: u64,
        inverse: bool,
    },
    Upload {
        host: u64,
        device: u64,
        bytes: usize,
    },
    Download {
        device: u64,
        host: u64,
        bytes: usize,
    },
    Copy {
        from: u64,
        to: u64,
        bytes: usize,
    },
    Fill {
        device: u64,
        value: u8,
        bytes: usize,
    },
    /// Boxed, because a graph keeps its address.
    Host(Box<HostCall>),
}

impl Step {
    /// Takes the addresses that `command`, which it was prepared from, has now. Does not allocate.
    pub(super) fn relocate(&mut self, command: &Command, arena: &GpuArena, lane: usize) {
        let at = |span| arena.address(lane, span);
        match (&mut *self, command) {
            (Self::Launch { values, .. }, Command::Launch(launch)) => {
                for (value, argument) in values.iter_mut().zip(&launch.arguments) {
                    if let Argument::Pointer(claim, _) = argument {
                        value[0] = at(claim.span);
                    }
                }
            }
            (Self::Fft { data, .. }, Command::Fft { data: span, .. }) => *data = at(*span),
            (Self::Fill { device, .. }, Command::Fill { span, .. }) => *device = at(*span),
            (_, &Command::Copy { from, to }) => {
                *self = Self::copy(at(from), at(to), from.bytes, arena)
            }
            _ => {}
        }
    }

    fn copy(from: u64, to: u64, bytes: usize, arena: &GpuArena) -> Self {
        match (arena.host_address(from), arena.host_address(to)) {
            (Some(host), None) => Self::Upload { host, device: to, bytes },
            (None, Some(host)) => Self::Download { device: from, host, bytes },
            _ => Self::Copy { from, to, bytes },
        }
    }
}

/// The modules and FFT plans that steps use, each made once for all lanes and both directions.
pub(super) struct Commands {
    modules: Vec<(Specialisation, LoadedModule)>,
    ffts: Vec<((FftShape, usize), FftPlan)>,
    context: Context,
}

impl Commands {
    pub(super) fn new(context: &Context, images: Vec<Image>) -> Result<Self> {
        let load = |image: Image| {
            LoadedModule::load(context, &image).map(|it| (image.module.specialisation, it))
        };
        let modules = images.into_iter().map(load).collect::<Result<_>>()?;
        Ok(Self { modules, ffts: Vec::new(), context: context.clone() })
    }

    pub(super) fn prepare(
        &mut self,
        command: &Command,
        arena: &GpuArena,
        lane: usize,
    ) -> Result<Step> {
        let at = |span| arena.address(lane, span);
        Ok(match *command {
            Command::Launch(ref launch) => {
                assert!(launch.arguments.len() <= ARGUMENTS_MAX);
                let values = launch.arguments.iter().map(|argument| match argument {
                    Argument::Pointer(claim, _) => vec![at(claim.span)],
                    Argument::Value(words, _) => words.clone(),
                });
                let Launch { entry, grid, block, shared_bytes, .. } = *launch;
                let function = self.function(launch)?;
                function.allow_shared_bytes(shared_bytes)?;
                let role = match launch.role {
                    Role::Overlapping if !function.can_overlap() => Role::Plain,
                    role => role,
                };
                let values = values.collect();
                Step::Launch { entry, function, grid, block, shared_bytes, values, role }
            }
            Command::Fft { rows, columns, data, work, inverse } => {
                let shape = FftShape { rows, columns, batch: data.bytes / (rows * columns * 8) };
                let plan = find_or_make(&mut self.ffts, &(shape, work.bytes), || {
                    FftPlan::new(&self.context, shape, work.bytes)
                })?;
                Step::Fft { plan, data: at(data), work: at(work), inverse }
            }
            Command::Copy { from, to } => Step::copy(at(from), at(to), from.bytes, arena),
            Command::Fill { span, value } => {
                Step::Fill { device: at(span), value, bytes: span.bytes }
            }
            Command::Host => unreachable!("the executor prepares a stage on the host"),
        })
    }

    fn function(&self, launch: &Launch) -> Result<Function> {
        let found = self.modules.iter().find(|(known, _)| *known == launch.specialisation);
        found.expect("every module of the plan is loaded").1.function(launch.entry)
    }

    /// # Safety
    /// The arena must outlive the work, and the host must leave alone what the steps use of it.
    pub(super) unsafe fn enqueue(&self, steps: &mut [Step], stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_after(&mut false, steps, stream) }
    }

    /// `follows_kernel` says whether the stream's latest work is a kernel that another may overlap.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    pub(super) unsafe fn enqueue_after(
        &self,
        follows_kernel: &mut bool,
        steps: &mut [Step],
        stream: &Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise; `prepare` checked every range against its buffer, NVRTC
        // checked each kernel's parameters, and its operator answers for its bounds.
        steps.iter_mut().try_for_each(|step| unsafe {
            let may_overlap = std::mem::take(follows_kernel);
            match *step {
                Step::Launch { ref grid, .. } if grid.contains(&0) => Ok(()),
                Step::Launch {
                    function, grid, block, shared_bytes, ref mut values, role, ..
                } => {
                    *follows_kernel = role != Role::Transfer;
                    let mut pointers: heapless::Vec<*mut c_void, ARGUMENTS_MAX> =
                        values.iter_mut().map(|words| words.as_mut_ptr().cast()).collect();
                    function.launch(
                        stream,
                        (grid, block, shared_bytes),
                        &mut pointers,
                        may_overlap && role == Role::Overlapping,
                    )
                }
                Step::Host(ref call) => call.enqueue(stream),
                Step::Fft { plan, data, work, inverse } => {
                    self.ffts[plan].1.run(stream, data, work, inverse)
                }
                Step::Upload { bytes: 0, .. }
                | Step::Download { bytes: 0, .. }
                | Step::Copy { bytes: 0, .. }
                | Step::Fill { bytes: 0, .. } => Ok(()),
                Step::Upload { host, device, bytes } => stream.upload(host, device, bytes),
                Step::Download { device, host, bytes } => stream.download(device, host, bytes),
                Step::Copy { from, to, bytes } => stream.copy(from, to, bytes),
                Step::Fill { device, value, bytes } => stream.fill(device, value, bytes),
            }
        })
    }
}

fn find_or_make<K: Clone + PartialEq, V>(
    made: &mut Vec<(K, V)>,
    key: &K,
    make: impl FnOnce() -> Result<V>,
) -> Result<usize> {
    if let Some(index) = made.iter().position(|(known, _)| known == key) {
        return Ok(index);
    }
    made.push((key.clone(), make()?));
    Ok(made.len() - 1)
}
