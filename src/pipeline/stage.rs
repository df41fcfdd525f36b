//! One step of a program.

use super::branches::Branch;
use super::command::Use;
use super::fuse::Fusion;
use super::{AnyTensor, Command, Handle, Launch, Scope};
use crate::error::Result;
use crate::memory::arena::Span;
use crate::target::StageCost;

pub(super) type Routine = Box<dyn Fn(&Scope<'_>) + Send>;
type Preparation = Box<dyn FnOnce() -> Result<Routine> + Send>;

/// A copy that the planner could not avoid.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddedCopy {
    /// The name of the tensor that is copied.
    pub tensor: &'static str,
    /// How much is moved in each run.
    pub bytes: u64,
    /// What needs it, such as ``to the host for `my filter` ``.
    pub reason: String,
}

/// One step of a pipeline: the tensors that it uses, a closure for the CPU, and optionally kernels.
///
/// A GPU runs the kernels. Without any, it runs the closure on the host, between copies that the
/// plan shows. [`Launch`] has an example with a kernel.
///
/// ```
/// use arenaphy::Device;
/// use arenaphy::pipeline::{Planner, Stage};
///
/// // A running sum, which a persistent tensor carries from run to run.
/// let device = Device::cpu();
/// let mut planner = Planner::new(&device.target());
/// let values = planner.input::<f32>("values", &[2])?;
/// let sum = planner.persistent::<f32>("sum", &[1])?;
/// planner.add_stage(Stage::new("accumulate").reads(values).writes(sum).cpu(move |scope| {
///     scope.write(sum)[0] += scope.read(values).iter().sum::<f32>();
/// }))?;
///
/// let (mut pipeline, mut total) = (planner.finish()?.bind(&device)?, [0.0]);
/// for unit in [[1.0, 2.0], [3.0, 4.0]] {
///     pipeline.input(values)?.copy_from_slice(&unit);
///     pipeline.run()?;
/// }
/// pipeline.read(sum, &mut total)?;
/// assert_eq!(total, [10.0]);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[must_use]
pub struct Stage {
    pub(super) cost: StageCost,
    pub(super) uses: Vec<Use>,
    pub(super) cpu: Option<Preparation>,
    pub(super) cuda: Vec<Command>,
    /// A tensor that was declared as one slice, although it has strides.
    pub(super) strided: Option<Box<AnyTensor>>,
    /// Pairs of an input and an output that may be the same bytes.
    pub(super) overwrites: Vec<(Span, Span)>,
    /// Set if the planner added it only to move values.
    pub(super) copy: Option<AddedCopy>,
    /// Set if it may become one stage with a neighbour.
    pub(super) fusion: Option<Fusion>,
    /// Set if it may run beside its neighbours.
    pub(super) branch: Option<Branch>,
}

impl Stage {
    /// A stage that does nothing yet. Plans and profiles call it `name`.
    pub fn new(name: &'static str) -> Self {
        Self {
            cost: StageCost::named(name),
            uses: Vec::new(),
            cpu: None,
            cuda: Vec::new(),
            strided: None,
            overwrites: Vec::new(),
            copy: None,
            fusion: None,
            branch: None,
        }
    }

    /// Lets the CPU form read a contiguous tensor. A [`Launch`] declares its own.
    pub fn reads(self, tensor: impl Handle) -> Self {
        self.declare(tensor, Use::read)
    }

    /// Lets the CPU form read and write a contiguous tensor.
    pub fn writes(self, tensor: impl Handle) -> Self {
        self.declare(tensor, Use::write)
    }

    fn declare(mut self, tensor: impl Handle, claim: fn(Span) -> Use) -> Self {
        let location = tensor.locate();
        self.strided = self.strided.or(location.strided.map(Box::new));
        self.uses.push(claim(location.span));
        self
    }

    /// Lets the planner put `output` in the bytes of `input`, if nothing needs those afterwards.
    ///
    /// The stage must write all of `output` without reading it, and read each part of `input` only
    /// before it writes there. The CPU form asks [`Scope::is_in_place`].
    pub fn may_overwrite(mut self, input: impl Handle, output: impl Handle) -> Self {
        self.overwrites.push((input.locate().span, output.locate().span));
        self
    }

    /// States its arithmetic operations and the fewest bytes that it moves, for the profile.
    pub fn cost(mut self, flops: usize, bytes: usize) -> Self {
        self.cost = StageCost { flops: flops as u64, bytes: bytes as u64, ..self.cost };
        self
    }

    /// States how many instructions its warps execute on a GPU, for a typical input and for the
    /// worst, as Nsight Compute's `smsp__inst_executed.sum` counts them. `plan` estimates time by it.
    pub fn instructions(mut self, typical: usize, worst: usize) -> Self {
        self.cost.instructions = Some([typical as u64, worst as u64]);
        self
    }

    /// The CPU form. It should not allocate, and must accept zeros: binding runs it on those.
    ///
    /// What it has to remember from run to run belongs in a
    /// [`persistent`](super::Planner::persistent) tensor, where the plan counts it.
    pub fn cpu(self, routine: impl Fn(&Scope<'_>) + Send + 'static) -> Self {
        self.cpu_with(|| Ok(()), move |(), scope| routine(scope))
    }

    /// A CPU form that needs something made at bind, such as an FFT's tables.
    pub fn cpu_with<State: Send + 'static>(
        mut self,
        prepare: impl FnOnce() -> Result<State> + Send + 'static,
        routine: impl Fn(&State, &Scope<'_>) + Send + 'static,
    ) -> Self {
        self.cpu = Some(Box::new(move || {
            let state = prepare()?;
            Ok(Box::new(move |scope: &Scope<'_>| routine(&state, scope)) as Routine)
        }));
        self
    }

    /// Adds a launch to the CUDA form.
    ///
    /// # Safety
    /// Whatever values its tensors hold, the kernel must stay inside them, and write only those
    /// that were given with [`Launch::writes`]. The compiler checks only its parameters' types.
    pub unsafe fn kernel(self, launch: Launch) -> Self {
        self.cuda(launch)
    }

    /// Points every use of a buffer at the one that `rename` gives for it.
    pub(super) fn rename(&mut self, mut rename: impl FnMut(usize) -> usize) {
        let claims = self.uses.iter_mut().map(|claim| &mut claim.span);
        let pairs = self.overwrites.iter_mut().flat_map(|(input, output)| [input, output]);
        for span in claims.chain(pairs).chain(self.cuda.iter_mut().flat_map(Command::spans_mut)) {
            span.buffer = rename(span.buffer);
        }
    }

    /// Adds a command to the CUDA form.
    pub(crate) fn cuda(mut self, command: impl Into<Command>) -> Self {
        self.cuda.push(command.into());
        self
    }
}
