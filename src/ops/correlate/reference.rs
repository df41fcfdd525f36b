use num_complex::Complex64;

/// The matched energy and the power at `position` of interleaved samples.
pub(super) fn at(
    samples: &[Complex64],
    antennas: usize,
    template: &[Complex64],
    position: usize,
) -> [f64; 2] {
    let rest = &samples[position * antennas..];
    let energy: f64 = template.iter().map(Complex64::norm_sqr).sum();
    let matched = (0..antennas).map(|antenna| {
        let own = rest[antenna..].iter().step_by(antennas);
        own.zip(template).map(|(sample, tap)| sample * tap.conj()).sum::<Complex64>().norm_sqr()
    });
    [matched.sum::<f64>() / energy, rest[..antennas].iter().map(Complex64::norm_sqr).sum()]
}
