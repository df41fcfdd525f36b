//! The stage that copies one view to another.

use bytemuck::Pod;

use super::{AddedCopy, AnyTensor, Buf, Command, Launch, Scope, Stage, kernel_source};
use crate::device::cpu::DisjointSlice;

/// The sides of the pieces in which a CPU copies the two fastest axes, so that both stay in cache.
const TILE_ROWS: usize = 32;
const TILE_COLUMNS: usize = 64;
/// This many bytes of a plain copy go to a thread at a time.
const TASK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from_stride: usize,
    to_stride: usize,
}

/// `from` and `to` have one shape and type, and are different buffers.
pub(super) fn stage(from: AnyTensor, to: AnyTensor, reason: String) -> Stage {
    let copy = Some(AddedCopy { tensor: from.name(), bytes: to.bytes() as u64, reason });
    let (source, destination) = (Buf::<u8>::new(from.span()), Buf::<u8>::new(to.span()));
    let stage = Stage { copy, ..Stage::new("copy").cost(0, 2 * to.bytes()) };
    let stage = stage.reads(source).writes(destination);
    if from.is_contiguous() && to.is_contiguous() {
        let stage = stage.may_overwrite(source, destination);
        return stage.cuda(Command::copy(source, destination)).cpu(move |scope| {
            let pieces = scope.write(destination).chunks_mut(TASK_BYTES);
            let tasks = pieces.zip(scope.read(source).chunks(TASK_BYTES));
            scope.for_each(tasks, |(to, from)| to.copy_from_slice(from));
        });
    }
    let (axes, size) = (axes(&from, &to), from.dtype().bytes());
    let list = |field: fn(&Axis) -> usize| {
        Vec::from_iter(axes.iter().map(|axis| format!("AXIS({})", field(axis)))).concat()
    };
    let launch = Launch::new(kernel_source!("common/copy.cu"), "copy")
        .define("VALUE_BYTES", size)
        .define("RANK", axes.len())
        .define("LENS", list(|axis| axis.len))
        .define("FROM_STRIDES", list(|axis| axis.from_stride))
        .define("TO_STRIDES", list(|axis| axis.to_stride))
        .threads(to.values())
        .reads(source)
        .writes(destination)
        .value(to.values() as u32);
    stage.cuda(launch).cpu(move |scope| match size {
        1 => gather::<[u8; 1]>(scope, &axes, source, destination),
        2 => gather::<[u8; 2]>(scope, &axes, source, destination),
        4 => gather::<[u8; 4]>(scope, &axes, source, destination),
        _ => gather::<[u8; 8]>(scope, &axes, source, destination),
    })
}

/// The fewest axes that do the copy, and at least two. The last is the destination's fastest, and
/// the one before it the source's fastest among the rest.
fn axes(from: &AnyTensor, to: &AnyTensor) -> Vec<Axis> {
    let strides = from.strides().iter().zip(to.strides());
    let mut given = Vec::from_iter(
        to.shape().iter().zip(strides).map(|(&len, (&from_stride, &to_stride))| Axis {
            len,
            from_stride,
            to_stride,
        }),
    );
    given.sort_by_key(|axis| std::cmp::Reverse(axis.to_stride));
    let mut axes = vec![Axis { len: 1, from_stride: usize::MAX, to_stride: 0 }];
    for axis in given.into_iter().filter(|axis| axis.len > 1) {
        let outer = axes.last_mut().expect("there is one from the start");
        let spans = (axis.len * axis.from_stride, axis.len * axis.to_stride);
        if (outer.from_stride, outer.to_stride) == spans {
            *outer = Axis { len: outer.len * axis.len, ..axis };
        } else {
            axes.push(axis);
        }
    }
    let last = axes.len() - 1;
    axes[..last].sort_by_key(|axis| std::cmp::Reverse(axis.from_stride));
    axes[0].from_stride = 0;
    axes
}

fn gather<T: Pod + Send + Sync>(scope: &Scope<'_>, axes: &[Axis], from: Buf<u8>, to: Buf<u8>) {
    let (from, to) =
        (scope.read(from.cast::<T>()), DisjointSlice::new(scope.write(to.cast::<T>())));
    let [outer @ .., rows, columns] = axes else { unreachable!("there are two axes or more") };
    let bands = rows.len.div_ceil(TILE_ROWS);
    let tasks = outer.iter().map(|axis| axis.len).product::<usize>() * bands;
    scope.for_each(0..tasks, |task| {
        let (mut rest, mut from_start, mut to_start) = (task / bands, 0, 0);
        for axis in outer.iter().rev() {
            from_start += rest % axis.len * axis.from_stride;
            to_start += rest % axis.len * axis.to_stride;
            rest /= axis.len;
        }
        let first_row = task % bands * TILE_ROWS;
        let is_plain = (columns.from_stride, columns.to_stride) == (1, 1);
        let tile_columns = if is_plain { columns.len } else { TILE_COLUMNS };
        for first in (0..columns.len).step_by(tile_columns) {
            let len = tile_columns.min(columns.len - first);
            for row in first_row..rows.len.min(first_row + TILE_ROWS) {
                let from =
                    &from[from_start + row * rows.from_stride + first * columns.from_stride..];
                let start = to_start + row * rows.to_stride + first * columns.to_stride;
                // SAFETY: the destination repeats no value and this is its fastest axis, so no other
                // row has a value from this piece's first to its last.
                let to = unsafe { to.part(start, (len - 1) * columns.to_stride + 1) };
                if is_plain {
                    to.copy_from_slice(&from[..len]);
                    continue;
                }
                for at in 0..len {
                    to[at * columns.to_stride] = from[at * columns.from_stride];
                }
            }
        }
    });
}
