//! What a stage does on CUDA, as plain data.
#![cfg_attr(not(feature = "cuda"), allow(dead_code))]

use std::fmt::Display;

use bytemuck::Pod;

use super::{AnyTensor, Buf, Handle};
use crate::device::kernel::{Module, Source};
use crate::memory::arena::Span;

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Launch(Launch),
    /// In place and unscaled.
    Fft {
        rows: usize,
        columns: usize,
        data: Span,
        work: Span,
        inverse: bool,
    },
    Copy {
        from: Span,
        to: Span,
    },
    Fill {
        span: Span,
        value: u8,
    },
    /// Calls the stage's CPU form, in the stream's order.
    Host,
}

impl Command {
    pub(crate) fn copy<T>(from: Buf<T>, to: Buf<T>) -> Self {
        assert_eq!(from.len(), to.len());
        Self::Copy { from: from.span(), to: to.span() }
    }

    pub(crate) fn zero<T>(buf: Buf<T>) -> Self {
        Self::Fill { span: buf.span(), value: 0 }
    }

    pub(super) fn launch(&self) -> Option<&Launch> {
        if let Self::Launch(launch) = self { Some(launch) } else { None }
    }

    pub(super) fn spans_mut(&mut self) -> Vec<&mut Span> {
        match self {
            Self::Launch(launch) => {
                let pointers = launch.arguments.iter_mut().filter_map(|argument| match argument {
                    Argument::Pointer(claim) => Some(&mut claim.span),
                    Argument::Value(_) => None,
                });
                pointers.collect()
            }
            Self::Fft { data, work, .. } => vec![data, work],
            Self::Copy { from, to } => vec![from, to],
            Self::Fill { span, .. } => vec![span],
            Self::Host => Vec::new(),
        }
    }

    pub(super) fn uses(&self) -> Vec<Use> {
        match self {
            Self::Launch(launch) => launch.arguments.iter().filter_map(Argument::buffer).collect(),
            Self::Fft { data, work, .. } => vec![Use::write(*data), Use::write(*work)],
            Self::Copy { from, to } => vec![Use::read(*from), Use::write(*to)],
            Self::Fill { span, .. } => vec![Use::write(*span)],
            Self::Host => Vec::new(),
        }
    }
}

impl From<Launch> for Command {
    fn from(launch: Launch) -> Self {
        Self::Launch(launch)
    }
}

/// A stage's claim on some bytes. Writing includes reading.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub span: Span,
    pub writes: bool,
    /// The buffer that the stage's handle names, of which `span`'s may be a copy.
    pub named: usize,
    /// Where in the named buffer that copy starts.
    pub skipped_bytes: usize,
}

impl Use {
    pub(super) fn read(span: Span) -> Self {
        Self { span, writes: false, named: span.buffer, skipped_bytes: 0 }
    }

    pub(super) fn write(span: Span) -> Self {
        Self { span, writes: true, named: span.buffer, skipped_bytes: 0 }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Argument {
    Pointer(Use),
    /// In whole words, so that it is aligned for any type.
    Value(Vec<u64>),
}

impl Argument {
    fn buffer(&self) -> Option<Use> {
        match self {
            Self::Pointer(claim) => Some(*claim),
            Self::Value(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// May start before the kernel in front of it ends.
    Overlapping,
    /// An upload or a download. Nothing overlaps it: it brings what kernels read early.
    Transfer,
}

/// The most parameters of a kernel.
pub(super) const ARGUMENTS_MAX: usize = 48;

/// One launch of a kernel, as data. [`reads`](Self::reads), [`writes`](Self::writes) and
/// [`value`](Self::value) each add the kernel's next parameter.
///
/// ```
/// use arenaphy::Target;
/// use arenaphy::pipeline::{Launch, Planner, Source, Stage};
///
/// const SCALE: Source = Source::new(
///     "scale.cu",
///     r#"extern "C" __global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }"#,
/// );
/// let mut planner = Planner::new(&Target::cpu(1));
/// let x = planner.persistent::<f32>("x", &[256])?;
/// let launch = Launch::new(SCALE, "scale").block([256]).writes(x).value(0.5_f32);
/// let stage = Stage::new("scale").writes(x).cpu(move |scope| {
///     scope.write(x).iter_mut().for_each(|x| *x *= 0.5);
/// });
/// // SAFETY: the parameters match, and there is a thread for each value.
/// planner.add_stage(unsafe { stage.kernel(launch) })?;
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pub(super) module: Module,
    pub(super) entry: &'static str,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) arguments: Vec<Argument>,
    pub(super) role: Role,
    /// A tensor that was passed as a plain pointer, although it has strides.
    pub(super) strided: Option<Box<AnyTensor>>,
}

impl Launch {
    /// The kernel called `entry`, with one block of one thread.
    pub fn new(source: Source, entry: &'static str) -> Self {
        let module = Module { source, defines: Vec::new() };
        Self {
            module,
            entry,
            grid: [1; 3],
            block: [1; 3],
            arguments: Vec::new(),
            role: Role::Plain,
            strided: None,
        }
    }

    /// Defines a macro. Launches of one source with the same macros, in the same order, share a
    /// compilation.
    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        self.module.defines.push(format!("-D{name}={value}"));
        self
    }

    /// Blocks along up to three axes. The second and third may not pass 65,535.
    pub fn grid<const AXES: usize>(mut self, blocks: [usize; AXES]) -> Self {
        self.grid = extents(&blocks);
        self
    }

    /// A thread for each of `count` values along the first axis, and some idle ones after them.
    pub fn threads(self, count: usize) -> Self {
        const BLOCK_THREADS: usize = 256;
        self.grid([count.div_ceil(BLOCK_THREADS)]).block([BLOCK_THREADS])
    }

    /// The threads of a block, along up to three axes.
    pub fn block<const AXES: usize>(mut self, threads: [usize; AXES]) -> Self {
        self.block = extents(&threads);
        self
    }

    /// Lets it start while the kernel before it runs, on a GPU that can, so that its launch and its
    /// first loads are hidden. The kernel must keep the rules in `kernels/overlap.cuh`.
    pub(crate) fn overlapping(self, overlaps: bool) -> Self {
        Self { role: if overlaps { Role::Overlapping } else { Role::Plain }, ..self }
    }

    /// A pointer to a tensor that the kernel only reads.
    pub fn reads(self, tensor: impl Handle) -> Self {
        self.pointer(tensor, Use::read)
    }

    /// A pointer to a tensor that the kernel writes, and may read.
    pub fn writes(self, tensor: impl Handle) -> Self {
        self.pointer(tensor, Use::write)
    }

    fn pointer(mut self, tensor: impl Handle, claim: fn(Span) -> Use) -> Self {
        let location = tensor.locate();
        self.strided = self.strided.or(location.strided.map(Box::new));
        self.arguments.push(Argument::Pointer(claim(location.span)));
        self
    }

    /// A scalar, or a `#[repr(C)]` struct, of exactly the parameter's type.
    pub fn value<T: Pod>(mut self, value: T) -> Self {
        let mut words = vec![0u64; size_of::<T>().div_ceil(8)];
        bytemuck::cast_slice_mut::<u64, u8>(&mut words)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        self.arguments.push(Argument::Value(words));
        self
    }
}

/// A count that is too large stays too large, for the driver to refuse.
fn extents(given: &[usize]) -> [u32; 3] {
    std::array::from_fn(|axis| given.get(axis).map_or(1, |&n| n.try_into().unwrap_or(u32::MAX)))
}
