use super::writer::Sketch;
use crate::nn::{Options, Precision};
use crate::target::Gpu;
use crate::testing::devices;
use crate::{Device, Target};

/// Every device. A GPU also runs the products of each older generation that has its own.
pub(super) fn targets(precision: Precision) -> Vec<(Device, Target)> {
    let older: &[u32] = match precision {
        Precision::F32 => &[],
        Precision::F16 => &[75, 72, 53],
        Precision::Bf16 => &[53],
    };
    let mut all = Vec::new();
    for device in devices() {
        let own = device.target();
        for (&architecture, gpu) in older.iter().filter_map(|older| Some(older).zip(own.gpu)) {
            let mut target = own.clone();
            target.gpu = Some(Gpu { architecture: architecture.min(gpu.architecture), ..gpu });
            all.push((device.clone(), target));
        }
        all.push((device, own));
    }
    all
}

#[track_caller]
fn assert_gives(sketch: &Sketch, want: &[f64], precision: Precision) {
    assert_gives_on(&targets(precision), sketch, want, precision);
}

#[track_caller]
pub(super) fn assert_gives_on(
    targets: &[(Device, Target)],
    sketch: &Sketch,
    want: &[f64],
    precision: Precision,
) {
    let largest = want.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    let tolerance = largest * [1e-5, 4e-3, 3e-2][precision as usize];
    for (device, target) in targets {
        let got =
            sketch.run_for(&Options::new().with_precision(precision), target, device).unwrap();
        assert_eq!(got.len(), want.len());
        for (index, (&got, want)) in got.iter().zip(want).enumerate() {
            let kind = (device.simd(), target.gpu, precision);
            assert!(
                (f64::from(got) - want).abs() <= tolerance,
                "{kind:?}, {index}: {got}, not {want}"
            );
        }
    }
}

fn precision_for(seed: u64) -> Precision {
    [Precision::F32, Precision::F16, Precision::F32, Precision::Bf16][seed as usize % 4]
}

pub(super) struct Image {
    pub shape: [usize; 4],
    pub values: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub outputs: usize,
    pub groups: usize,
    pub kernel: [usize; 2],
    pub stride: usize,
    pub dilation: usize,
    pub pad: usize,
}

impl Convolution {
    pub(super) const POINTWISE: Self =
        Self { outputs: 0, groups: 1, kernel: [1; 2], stride: 1, dilation: 1, pad: 0 };

    /// Adds it from `from` to `to`, with a bias, and computes what it gives.
    pub(super) fn apply(
        self,
        sketch: &mut Sketch,
        [from, to]: [&str; 2],
        x: &Image,
        is_constant: bool,
    ) -> Image {
        let shape = [self.outputs, x.shape[1] / self.groups, self.kernel[0], self.kernel[1]];
        let weights = sketch.operand(&format!("{to}w"), &shape, is_constant);
        let bias = sketch.operand(&format!("{to}b"), &[self.outputs], true);
        self.apply_with(sketch, [from, to], x, [weights, bias])
    }

    /// The same, where the graph has its weights and its bias already: `to` with a `w` and a `b`.
    pub(super) fn apply_with(
        self,
        sketch: &mut Sketch,
        [from, to]: [&str; 2],
        x: &Image,
        [weights, bias]: [Vec<f64>; 2],
    ) -> Image {
        let Self { outputs, groups, kernel: [down, across], stride, dilation, pad } = self;
        let ([images, channels, height, width], taps) = (x.shape, down * across);
        let own = channels / groups;
        let attributes: [(&str, &[usize]); 4] = [
            ("group", &[groups]),
            ("strides", &[stride; 2]),
            ("dilations", &[dilation; 2]),
            ("pads", &[pad; 4]),
        ];
        sketch.node(&format!("{to} Conv {from} {to}w {to}b"), &attributes);
        let size =
            |input: usize, taps: usize| (input + 2 * pad - (taps - 1) * dilation - 1) / stride + 1;
        let (rows, columns) = (size(height, down), size(width, across));
        let value = |at: usize| {
            let (image, output) =
                (at / (rows * columns) / outputs, at / (rows * columns) % outputs);
            let term = |index: usize| {
                let channel = output / (outputs / groups) * own + index / taps;
                let row = (at / columns % rows * stride + index % taps / across * dilation)
                    .checked_sub(pad)?;
                let column =
                    (at % columns * stride + index % across * dilation).checked_sub(pad)?;
                let place = ((image * channels + channel) * height + row) * width + column;
                (row < height && column < width)
                    .then(|| x.values[place] * weights[output * own * taps + index])
            };
            bias[output] + (0..own * taps).filter_map(term).sum::<f64>()
        };
        let shape = [images, outputs, rows, columns];
        Image { shape, values: (0..shape.iter().product()).map(value).collect() }
    }
}

#[test]
fn random_convolutions_match_plain_loops() {
    for seed in 0..12 {
        let mut sketch = Sketch::new(seed);
        let rng = &mut sketch.rng;
        let (groups, own, outputs) = match seed % 3 {
            0 => (1, rng.usize(1..20), rng.usize(1..80)),
            1 => (rng.usize(2..4), rng.usize(1..9), rng.usize(1..9)),
            _ => (rng.usize(2..30), 1, rng.usize(1..4)),
        };
        let shape = [rng.usize(1..3), groups * own, rng.usize(5..10), rng.usize(5..9)];
        let (kernel, stride) = ([rng.usize(1..4), rng.usize(1..4)], rng.usize(1..3));
        let (dilation, pad) = (rng.usize(1..3), rng.usize(0..3));
        let convolution =
            Convolution { outputs: groups * outputs, groups, kernel, stride, dilation, pad };
        let x = Image { shape, values: sketch.operand("x", &shape, false) };
        let y = convolution.apply(&mut sketch, ["x", "y"], &x, seed % 5 != 4);
        assert_gives(&sketch, &y.values, precision_for(seed));
    }
}

/// Sizes at which a CPU takes Winograd's method: with ragged tiles, several images, more than one
/// panel of columns and step of channels, and in bands behind one another.
#[test]
fn wide_3_by_3_convolutions_match_plain_loops() {
    let cases: [([usize; 4], &[usize], usize); 5] = [
        ([1, 70, 7, 7], &[80], 1),
        ([3, 24, 9, 14], &[37], 0),
        ([2, 16, 5, 250], &[16], 2),
        ([1, 33, 130, 10], &[20, 32], 1),
        ([1, 72, 14, 13], &[64], 1),
    ];
    for (seed, (shape, widths, pad)) in (0..).zip(cases) {
        let mut sketch = Sketch::new(seed);
        let mut image = Image { shape, values: sketch.operand("x", &shape, false) };
        let names: &[&str] = if widths.len() == 1 { &["x", "c"] } else { &["x", "b", "c"] };
        for (&outputs, names) in widths.iter().zip(names.windows(2)) {
            let convolution =
                Convolution { outputs, kernel: [3; 2], pad, ..Convolution::POINTWISE };
            image = convolution.apply(&mut sketch, [names[0], names[1]], &image, true);
        }
        sketch.node("y Relu c", &[]);
        let want: Vec<f64> = image.values.iter().map(|value| value.max(0.0)).collect();
        assert_gives(&sketch, &want, if seed == 4 { Precision::F16 } else { Precision::F32 });
    }
}

#[test]
fn a_residual_block_of_separable_convolutions_is_one_stage_in_bands() {
    let mut sketch = Sketch::new(1);
    let shape = [1, 8, 260, 5];
    let (x, extra) =
        (sketch.operand("x", &shape, false), sketch.operand("e", &[1, 3, 260, 5], false));
    sketch.node("j Concat x e", &[("axis", &[1])]);
    let mut image = Image { shape: [1, 11, 260, 5], values: [x.clone(), extra].concat() };
    for (names, outputs) in [(["j", "a", "b", "c"], 104), (["c", "d", "f", "g"], 8)] {
        let groups = image.shape[1];
        let depthwise = Convolution {
            outputs: groups,
            groups,
            kernel: [3; 2],
            pad: 1,
            ..Convolution::POINTWISE
        };
        image = depthwise.apply(&mut sketch, [names[0], names[1]], &image, true);
        image = Convolution { outputs, ..Convolution::POINTWISE }.apply(
            &mut sketch,
            [names[1], names[2]],
            &image,
            true,
        );
        sketch.node(&format!("{} Relu {}", names[3], names[2]), &[]);
        image.values.iter_mut().for_each(|value| *value = value.max(0.0));
    }
    sketch.node("y Add g x", &[]);
    let want: Vec<f64> = image.values.iter().zip(x).map(|(a, b)| a + b).collect();
    assert_gives(&sketch, &want, Precision::F32);
    assert_gives(&sketch, &want, Precision::F16);
    let plan = sketch.model().plan(&Options::new(), &Target::cpu(1)).unwrap();
    assert_eq!(plan.stages().filter(|stage| stage.name == "layers").count(), 1);
}

/// `[groups][rows][depth]` by `[groups][depth][columns]`.
pub(super) fn product(a: &[f64], b: &[f64], [rows, depth, columns]: [usize; 3]) -> Vec<f64> {
    let value = |at: usize| {
        let (row, group) = (at / columns, at / columns / rows);
        (0..depth)
            .map(|k| a[row * depth + k] * b[(group * depth + k) * columns + at % columns])
            .sum()
    };
    (0..a.len() / depth * columns).map(value).collect()
}

#[test]
fn products_of_every_tail_match_plain_loops() {
    for (seed, [groups, rows, depth, columns]) in (0..).zip([
        [1, 1, 1, 1],
        [1, 13, 300, 32],
        [3, 7, 5, 70],
        [2, 20, 33, 10],
        [1, 100, 2, 17],
        [1, 37, 20, 3],
        [2, 41, 32, 7],
        [1, 19, 36, 2],
        [1, 16, 16, 1],
        [1, 21, 64, 68],
    ]) {
        let mut sketch = Sketch::new(seed);
        let a = sketch.operand("a", &[groups, rows, depth], false);
        let b = sketch.operand("b", &[groups, depth, columns], seed != 2);
        sketch.node("p MatMul a b", &[]);
        sketch.node("y Tanh p", &[]);
        let want: Vec<f64> =
            product(&a, &b, [rows, depth, columns]).into_iter().map(f64::tanh).collect();
        assert_gives(&sketch, &want, if depth < 9 { precision_for(seed) } else { Precision::F32 });
    }
}

fn attention(sketch: &mut Sketch, [heads, queries, keys, depth]: [usize; 4]) -> [Vec<f64>; 4] {
    let shapes =
        [[heads, queries, depth], [heads, depth, keys], [heads, keys, depth + 1], [heads, 1, keys]];
    for line in ["s MatMul q k", "t Mul s half", "u Add t m", "p Softmax u", "y MatMul p v"] {
        sketch.node(line, &[]);
    }
    sketch.weights_of("half", &[], &[0.5]);
    std::array::from_fn(|at| sketch.operand(["q", "k", "v", "m"][at], &shapes[at], false))
}

#[test]
fn attention_matches_the_whole_softmax() {
    let (mut sketch, [heads, queries, keys, depth]) = (Sketch::new(3), [2, 70, 83, 6]);
    let [q, k, v, mask] = attention(&mut sketch, [heads, queries, keys, depth]);
    let mut shares = product(&q, &k, [queries, depth, keys]);
    for (index, row) in shares.chunks_mut(keys).enumerate() {
        row.iter_mut()
            .zip(&mask[index / queries * keys..])
            .for_each(|(s, m)| *s = (0.5 * *s + m).exp());
        let total: f64 = row.iter().sum();
        row.iter_mut().for_each(|share| *share /= total);
    }
    assert_gives(&sketch, &product(&shares, &v, [queries, keys, depth + 1]), Precision::F32);
}

#[test]
fn attention_takes_memory_in_proportion_to_the_sequence() {
    let arena = |len: usize| {
        let mut sketch = Sketch::new(0);
        attention(&mut sketch, [1, len, len, 4]);
        sketch.model().plan(&Options::new(), &Target::cpu(1)).unwrap().arena_bytes()
    };
    assert!(arena(8192) < 4 * arena(2048) && arena(8192) < 2 << 20);
}

#[test]
fn reductions_match_along_any_axes() {
    let shape = [3, 1100, 9];
    for axes in [&[0, 1, 2][..], &[0, 1], &[1], &[0, 2], &[2]] {
        let mut sketch = Sketch::new(5);
        let x = sketch.operand("x", &shape, false);
        sketch.node("y ReduceSumSquare x", &[("axes", axes)]);
        let kept = [0, 1, 2].map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] });
        let mut want = vec![0.0; kept.iter().product()];
        for (at, value) in x.iter().enumerate() {
            want[(at / 9900 % kept[0] * kept[1] + at / 9 % kept[1]) * kept[2] + at % kept[2]] +=
                value * value;
        }
        assert_gives(&sketch, &want, Precision::F32);
    }
}

#[test]
fn wide_transpositions_and_the_extremes_of_many_rows_match_plain_loops() {
    // Of these widths, the first is cut into strips, and the second is a prime.
    for columns in [390, 389] {
        let mut sketch = Sketch::new(1);
        let (x, rows) = (sketch.operand("x", &[2, columns, 19], false), 19);
        sketch.node("t Transpose x", &[("perm", &[0, 2, 1])]);
        sketch.node("y Neg t", &[]);
        let source =
            |at: usize| (at / columns / rows * columns + at % columns) * rows + at / columns % rows;
        let want = Vec::from_iter((0..x.len()).map(|at| -x[source(at)]));
        assert_gives(&sketch, &want, Precision::F32);
    }
    for len in [16, 21, 83, 700] {
        let mut sketch = Sketch::new(2);
        let x = sketch.operand("x", &[1, 37, len], false);
        sketch.node("y GlobalMaxPool x", &[]);
        let largest = |row: &[f64]| row.iter().copied().fold(f64::MIN, f64::max);
        assert_gives(&sketch, &Vec::from_iter(x.chunks(len).map(largest)), Precision::F32);
    }
}
