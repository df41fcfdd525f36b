//! One step of a program.

use super::command::Use;
use super::{Buf, Command, Scope};
use crate::error::Result;

pub(super) type Routine = Box<dyn Fn(&Scope<'_>) + Send>;
type Preparation = Box<dyn FnOnce() -> Result<Routine> + Send>;

/// The work in one stage, for a roofline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageCost {
    /// What the stage does.
    pub name: &'static str,
    /// Arithmetic operations.
    pub flops: u64,
    /// The fewest bytes that it must read and write.
    pub bytes: u64,
    /// For a model's stage, its place in the planner's `nodes`.
    pub(crate) node: Option<usize>,
}

impl StageCost {
    pub(crate) fn named(name: &'static str) -> Self {
        Self { name, flops: 0, bytes: 0, node: None }
    }
}

/// A stage may give both its forms: the planner takes the one for its target.
pub(crate) struct Stage {
    pub(super) cost: StageCost,
    pub(super) uses: Vec<Use>,
    pub(super) cpu: Option<Preparation>,
    pub(super) cuda: Vec<Command>,
}

impl Stage {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { cost: StageCost::named(name), uses: Vec::new(), cpu: None, cuda: Vec::new() }
    }

    /// Lets the CPU form read `buf`. CUDA commands declare their own buffers.
    pub(crate) fn reads<T>(mut self, buf: Buf<T>) -> Self {
        self.uses.push(Use::read(buf.span()));
        self
    }

    /// Lets the CPU form read and write `buf`.
    pub(crate) fn writes<T>(mut self, buf: Buf<T>) -> Self {
        self.uses.push(Use::write(buf.span()));
        self
    }

    pub(crate) fn cost(mut self, flops: usize, bytes: usize) -> Self {
        self.cost = StageCost { flops: flops as u64, bytes: bytes as u64, ..self.cost };
        self
    }

    /// The CPU form. It must not allocate, and must accept zeroed input: bind warms up on that.
    pub(crate) fn cpu(self, routine: impl Fn(&Scope<'_>) + Send + 'static) -> Self {
        self.cpu_with(|| Ok(()), move |(), scope| routine(scope))
    }

    /// A CPU form that needs something made at bind, such as an FFT's tables.
    pub(crate) fn cpu_with<State: Send + 'static>(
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

    /// Adds a command to the CUDA form.
    pub(crate) fn cuda(mut self, command: impl Into<Command>) -> Self {
        self.cuda.push(command.into());
        self
    }
}
