//! Streaming operands that are larger than the budget through a tile.
//!
//! A tile has one item along the first item axes, some along the next, and all along the rest. So
//! its share of every operand is one block of memory, and a short last tile is the start of a
//! whole one.

use std::ops::Range;

use super::operator::{Bound, Element, Operand, Operator, Value, find};
use crate::error::{Result, ensure};
use crate::memory::Ledger;
use crate::{Device, Target};

/// A mean over several tiles is summed on the host, this many values at a time.
const PARTIALS_LEN: usize = 4096;

/// One of the caller's arrays, for [`Tiled::run`] to read.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    name: &'a str,
    element: Element,
    bytes: &'a [u8],
}

impl<'a> Input<'a> {
    /// The whole of the operand `name`.
    pub fn new<T: Value>(name: &'a str, values: &'a [T]) -> Self {
        Self { name, element: T::ELEMENT, bytes: bytemuck::cast_slice(values) }
    }
}

/// One of the caller's arrays, for [`Tiled::run`] to fill.
pub struct Output<'a> {
    name: &'a str,
    element: Element,
    bytes: &'a mut [u8],
}

impl<'a> Output<'a> {
    /// Room for the whole of the operand `name`.
    pub fn new<T: Value>(name: &'a str, values: &'a mut [T]) -> Self {
        Self { name, element: T::ELEMENT, bytes: bytemuck::cast_slice_mut(values) }
    }
}

/// The number of items along each item axis.
fn items(operands: &[Operand]) -> Vec<usize> {
    let along = |axis: usize| {
        operands.iter().filter(|it| axis < it.item_axes).map(|it| it.shape[axis]).max()
    };
    (0..).map_while(along).collect()
}

/// The largest tile that fits the target's budget, or else a single item.
pub(super) fn largest_tile(job: &impl Operator, target: &Target) -> Result<Vec<usize>> {
    let mut tile = items(&job.describe()?);
    let fits = |tile: &[usize]| Ok::<_, crate::Error>(job.tile(tile)?.plan(target)?.fits());
    for axis in 0..tile.len() {
        let all = tile[axis];
        let (mut fitting, mut too_many) = (0, all + 1);
        while too_many - fitting > 1 {
            tile[axis] = fitting.midpoint(too_many);
            *if fits(&tile)? { &mut fitting } else { &mut too_many } = tile[axis];
        }
        tile[axis] = fitting.max(1);
        if fitting > 0 {
            break;
        }
    }
    Ok(tile)
}

/// An [`Operator`] with the memory of one tile. Its operands stay in the caller's arrays.
pub struct Tiled {
    bound: Bound,
    /// Of the whole job.
    operands: Vec<Operand>,
    items: Vec<usize>,
    tile: Vec<usize>,
    /// The first item of the tile at hand.
    corner: Vec<usize>,
    /// For each operand, the bytes of it that the arena holds.
    held: Vec<Range<usize>>,
    partials: Vec<f32>,
}

impl Tiled {
    pub(super) fn new(job: &impl Operator, target: &Target, device: &Device) -> Result<Self> {
        let operands = job.describe()?;
        let tile = largest_tile(job, target)?;
        Ok(Self {
            bound: Bound::new(&job.tile(&tile)?, target, device)?,
            items: items(&operands),
            corner: vec![0; tile.len()],
            held: vec![0..0; operands.len()],
            partials: vec![0.0; PARTIALS_LEN],
            operands,
            tile,
        })
    }

    /// How many tiles a run takes.
    pub fn tiles(&self) -> usize {
        self.items.iter().zip(&self.tile).map(|(all, &some)| all.div_ceil(some)).product()
    }

    /// The arena's books.
    pub fn ledger(&self) -> &Ledger {
        self.bound.ledger()
    }

    /// Computes the outputs that are asked for, from all the inputs. Allocates nothing.
    pub fn run(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        self.check(inputs, outputs)?;
        self.corner.fill(0);
        self.held.fill(0..0);
        loop {
            inputs.iter().try_for_each(|input| self.upload(input))?;
            self.bound.run()?;
            outputs.iter_mut().try_for_each(|output| self.download(output))?;
            if !self.advance() {
                return self.bound.wait();
            }
        }
    }

    fn check(&self, inputs: &[Input<'_>], outputs: &[Output<'_>]) -> Result<()> {
        let given = inputs.iter().map(|it| (it.name, it.element, it.bytes.len(), false));
        let wanted = outputs.iter().map(|it| (it.name, it.element, it.bytes.len(), true));
        for (name, element, bytes, is_output) in given.chain(wanted) {
            let operand = &self.operands[find(&self.operands, name)?];
            let role = if operand.is_output { "output" } else { "input" };
            ensure!(operand.is_output == is_output, "`{name}` belongs among the {role}s");
            operand.check(element, bytes)?;
        }
        for Operand { name, .. } in self.operands.iter().filter(|operand| !operand.is_output) {
            let times = inputs.iter().filter(|input| input.name == *name).count();
            ensure!(times == 1, "the input `{name}` is given {times} times, not once");
        }
        Ok(())
    }

    /// The bytes of an operand that belong to the tile at hand.
    fn share(&self, operand: &Operand) -> Range<usize> {
        let (mut start, mut len) = (0, 1);
        for (axis, &size) in operand.shape[..operand.item_axes].iter().enumerate() {
            let first = if size > 1 { self.corner[axis] } else { 0 };
            start = start * size + first;
            len *= self.tile[axis].min(size - first);
        }
        let item = operand.shape[operand.item_axes..].iter().product::<usize>();
        let item_bytes = item * operand.element.bytes();
        start * item_bytes..(start + len) * item_bytes
    }

    fn upload(&mut self, input: &Input<'_>) -> Result<()> {
        let at = find(&self.operands, input.name)?;
        let (share, buffer) = (self.share(&self.operands[at]), self.bound.buffers[at]);
        if self.held[at] == share {
            return Ok(());
        }
        self.held[at] = share.clone();
        // What a short tile lacks must add nothing to a mean.
        if share.len() < buffer.len() {
            self.bound.pipeline.zero(0, buffer.slice(share.len()..buffer.len()))?;
        }
        self.bound.pipeline.upload(0, buffer, &input.bytes[share])
    }

    fn download(&mut self, output: &mut Output<'_>) -> Result<()> {
        let at = find(&self.operands, output.name)?;
        let (operand, buffer) = (&self.operands[at], self.bound.buffers[at]);
        let room = &mut output.bytes[self.share(operand)];
        let averaged = || (0..operand.item_axes).filter(|&axis| operand.shape[axis] == 1);
        let weight: f64 =
            averaged().map(|axis| self.tile[axis] as f64 / self.items[axis] as f64).product();
        if weight == 1.0 {
            return self.bound.pipeline.download(0, buffer, room);
        }
        let sums: &mut [f32] = bytemuck::cast_slice_mut(room);
        if averaged().all(|axis| self.corner[axis] == 0) {
            sums.fill(0.0);
        }
        for (first, sums) in (0..).step_by(PARTIALS_LEN).zip(sums.chunks_mut(PARTIALS_LEN)) {
            let partials = &mut self.partials[..sums.len()];
            let part = buffer.cast::<f32>().slice(first..first + sums.len());
            self.bound.pipeline.download(0, part, partials)?;
            for (sum, partial) in sums.iter_mut().zip(partials) {
                *sum += *partial * weight as f32;
            }
        }
        Ok(())
    }

    /// Moves to the next tile, if there is one.
    fn advance(&mut self) -> bool {
        for axis in (0..self.items.len()).rev() {
            self.corner[axis] += self.tile[axis];
            if self.corner[axis] < self.items[axis] {
                return true;
            }
            self.corner[axis] = 0;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Budget, ByteSize};
    use crate::ops::demap::{Demap, Modulation};
    use crate::ops::equalize::{Equalize, Noise};
    use crate::ops::matmul::Matmul;
    use crate::ops::ofdm::Ofdm;
    use crate::testing::assert_tiles_agree;
    use crate::{Complex32, Error};

    #[test]
    fn tiles_give_the_same_result() {
        assert_tiles_agree(&Equalize::new(3001, 8, 2));
        assert_tiles_agree(&Equalize::new(4001, 4, 3).with_noise(Noise::PerItem).sinr());
        assert_tiles_agree(&Demap::new(Modulation::Qam64, 5003));
        assert_tiles_agree(&Ofdm::demodulator(64, &[16, 8]).with_batch(301));
        assert_tiles_agree(&Matmul::new(&[5, 1, 31, 9, 4], &[7, 31, 4, 3]).unwrap());
        assert_tiles_agree(&Matmul::new(&[1003, 8], &[8, 5]).unwrap());
    }

    #[test]
    fn a_budget_below_one_item_is_refused() {
        let budget = Budget::new(ByteSize(1 << 20), "test");
        let refusal = Equalize::new(1 << 20, 4, 4).bind_tiled(&Device::cpu(), budget);
        assert!(matches!(refusal, Err(Error::DoesNotFit(_))));
    }

    #[test]
    fn wrong_arrays_are_named() {
        let (job, budget) =
            (Demap::new(Modulation::Qpsk, 1), Budget::new(ByteSize(1 << 30), "test"));
        let mut tiled = job.bind_tiled(&Device::cpu().isolated(), budget).unwrap();
        let symbols = Input::new("symbols", &[Complex32::ONE]);
        for (other, message) in [
            (symbols, "`symbols` is given 2 times"),
            (
                Input::new("noise", &[1.0]),
                "no operand `noise`; there are: symbols, variances, llrs",
            ),
            (Input::new("llrs", &[1.0, 1.0]), "`llrs` belongs among the outputs"),
            (Input::new("variances", &[Complex32::ONE]), "`variances` holds f32, not Complex32"),
            (Input::new("variances", &[1.0, 1.0]), "has the shape [1], but got 2 values"),
        ] {
            let error = tiled.run(&[symbols, other], &mut []).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        let mut bound = job.bind(&Device::cpu()).unwrap();
        assert!(
            bound.write("llrs", &[0.0; 2]).is_err() && bound.read("llrs", &mut [0.0; 3]).is_err()
        );
    }
}
