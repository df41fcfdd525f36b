//! Formulas on a CPU: each operation runs over a block of positions that stays in the nearest cache.

mod apply;
mod block;
mod convert;
mod reduce;

use std::ops::Range;

use num_complex::Complex32;

pub(crate) use self::block::{BLOCK, Register};
use self::block::{Planes, Source, blocks};
use self::convert::{PartStrides, narrow, widen};
pub(super) use self::reduce::with_reduction;
use super::TENSORS_MAX;
use super::formula::{Formula, Op, Term};
use super::traffic::Traffic;
use crate::device::cpu::{DisjointSlice, Isa};
use crate::pipeline::{AnyTensor, DType, Scope};

/// The tensors of a pass, on loan.
pub(crate) struct Memory<'a> {
    /// `None` for one whose bytes are the output's.
    inputs: heapless::Vec<Option<&'a [u8]>, { 2 * TENSORS_MAX }>,
    output: DisjointSlice<'a, u8>,
    dtype: DType,
    pub isa: Isa,
}

impl<'a> Memory<'a> {
    pub(crate) fn new(scope: &Scope<'a>, traffic: &Traffic) -> Self {
        let lend = |&input: &AnyTensor| {
            (!scope.is_in_place(input, traffic.output)).then(|| scope.read(input))
        };
        Self {
            inputs: traffic.inputs.iter().map(lend).collect(),
            output: DisjointSlice::new(scope.write(traffic.output)),
            dtype: traffic.output.dtype(),
            isa: scope.isa(),
        }
    }

    /// The bytes of the output at these positions.
    ///
    /// # Safety
    /// Nothing else may use them while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn output(&self, positions: Range<usize>) -> &mut [u8] {
        let size = self.dtype.bytes();
        // SAFETY: the caller's promise.
        unsafe { self.output.part(positions.start * size, positions.len() * size) }
    }
}

enum Step {
    Fill { value: f32, len: usize },
    Load { input: usize, layout: PartStrides },
    Previous { part: usize },
    Apply(Op, [Source; 4]),
}

/// A formula with registers for its terms.
pub(crate) struct Routine {
    /// Each with the register that it sets.
    steps: Vec<(Step, usize)>,
    result: (usize, Option<usize>),
    /// The input of contiguous complex floats that it only passes on.
    plain_source: Option<usize>,
    /// How many a thread needs.
    pub registers: usize,
}

impl Routine {
    pub(crate) fn new(formula: &Formula, traffic: &Traffic) -> Self {
        let last_uses = last_uses(formula);
        // For each register, the last term that needs what it holds.
        let (mut taken_until, mut steps) = (Vec::<usize>::new(), Vec::new());
        let mut sources = vec![Source::default(); formula.terms.len()];
        for (at, &term) in formula.terms.iter().enumerate() {
            let Some(last_use) = last_uses[at] else { continue };
            let step = match term {
                Term::Literal(bits) => Step::Fill {
                    value: f32::from_bits(bits),
                    len: if last_use == usize::MAX { BLOCK } else { Isa::LANES_MAX },
                },
                Term::Load { load, part } => {
                    let view = &formula.loads[load];
                    Step::Load {
                        input: traffic.place_of(view),
                        layout: PartStrides::new(view, part),
                    }
                }
                Term::Previous { part } => Step::Previous { part },
                Term::Apply(op, operands) => Step::Apply(op, operands.map(|term| sources[term])),
            };
            let free = taken_until.iter().position(|&until| until < at);
            let register = free.unwrap_or(taken_until.len());
            taken_until.resize(taken_until.len().max(register + 1), 0);
            taken_until[register] = last_use;
            sources[at] = Source { register, is_literal: matches!(term, Term::Literal(_)) };
            steps.push((step, register));
        }
        let register = |term: usize| sources[term].register;
        Self {
            steps,
            result: (register(formula.result.re), formula.result.im.map(register)),
            plain_source: formula.plain_source().map(|source| traffic.place_of(&source)),
            registers: taken_until.len(),
        }
    }

    /// Computes the output at `positions`. `previous` has a value for each, if the formula needs it.
    ///
    /// # Safety
    /// Nothing else may use the output at these positions.
    pub(crate) unsafe fn write(
        &self,
        memory: &Memory<'_>,
        positions: Range<usize>,
        previous: &[Complex32],
        registers: &mut [Register],
    ) {
        if let Some(source) = self.plain_source.filter(|_| memory.dtype == DType::Cf32) {
            if let Some(source) = memory.inputs[source] {
                let values: &[Complex32] = bytemuck::cast_slice(source);
                // SAFETY: the caller's promise.
                let output = unsafe { memory.output(positions.clone()) };
                output.copy_from_slice(bytemuck::cast_slice(&values[positions]));
            }
            return;
        }
        for block in blocks(positions.clone()) {
            let previous = previous.get(block.start - positions.start..).unwrap_or_default();
            // SAFETY: the caller's promise, and the reading is over before the writing starts.
            unsafe {
                let planes = self.run(memory, block.clone(), previous, registers);
                narrow(memory.isa, memory.dtype, planes, memory.output(block));
            }
        }
    }

    /// Replaces `values`, which are those of the positions from `first` on, by its results.
    ///
    /// # Safety
    /// If an input of the formula is the output, nothing else may use that at these positions.
    pub(crate) unsafe fn update(
        &self,
        memory: &Memory<'_>,
        first: usize,
        values: &mut [Complex32],
        registers: &mut [Register],
    ) {
        for (start, values) in (first..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
            // SAFETY: the caller's promise.
            let planes =
                unsafe { self.run(memory, start..start + values.len(), values, registers) };
            narrow(memory.isa, DType::Cf32, planes, bytemuck::cast_slice_mut(values));
        }
    }

    /// The results for at most a block of positions.
    ///
    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn run<'a>(
        &self,
        memory: &Memory<'_>,
        block: Range<usize>,
        previous: &[Complex32],
        registers: &'a mut [Register],
    ) -> Planes<'a> {
        let (isa, len) = (memory.isa, block.len());
        for (step, register) in &self.steps {
            let to = &mut registers[*register][..];
            match step {
                Step::Fill { value, len } => to[..*len].fill(*value),
                Step::Load { input, layout } => {
                    let (bytes, first) = match memory.inputs[*input] {
                        Some(bytes) => (bytes, block.start),
                        // SAFETY: the caller's promise. Such an input lines up with the output.
                        None => (&*unsafe { memory.output(block.clone()) }, 0),
                    };
                    layout.gather(isa, bytes, first, &mut to[..len]);
                }
                Step::Previous { part } => {
                    let parts: &[f32] = bytemuck::cast_slice(previous);
                    widen(isa, &parts[*part..], 2, &mut to[..len]);
                }
                Step::Apply(op, sources) => {
                    apply::apply(isa, *op, sources, registers, *register, len)
                }
            }
        }
        let registers = &*registers;
        (&registers[self.result.0][..len], self.result.1.map(|im| &registers[im][..len]))
    }
}

/// For each term, the last that needs it: `usize::MAX` for a result, and `None` if nothing does.
fn last_uses(formula: &Formula) -> Vec<Option<usize>> {
    let mut last_uses = vec![None; formula.terms.len()];
    for result in formula.result.im.into_iter().chain([formula.result.re]) {
        last_uses[result] = Some(usize::MAX);
    }
    for (at, term) in formula.terms.iter().enumerate().rev() {
        if let (Term::Apply(_, operands), Some(_)) = (term, last_uses[at]) {
            for &operand in operands {
                last_uses[operand].get_or_insert(at);
            }
        }
    }
    last_uses
}
