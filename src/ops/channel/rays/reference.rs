//! The standard's own equations, in f64, one ray at a time.

use std::f64::consts::TAU;

use num_complex::Complex64;

use super::{Element, Link, Pattern, RAYS, Ray, RaySum};

fn wide<const N: usize>(values: [f32; N]) -> [f64; N] {
    values.map(f64::from)
}

/// 7.5-23, dotted with a vector.
fn along([azimuth, zenith]: [f64; 2], [x, y, z]: [f64; 3]) -> f64 {
    zenith.sin() * (azimuth.cos() * x + azimuth.sin() * y) + zenith.cos() * z
}

/// An element's field (θ, φ) towards a direction, with the phase of its position.
fn response(
    element: &Element,
    pattern: Pattern,
    orientation: [f32; 3],
    direction: [f32; 2],
) -> [Complex64; 2] {
    let ([alpha, beta, gamma], [phi, theta]) = (wide(orientation), wide(direction));
    let ((sb, cb), (sg, cg)) = (beta.sin_cos(), gamma.sin_cos());
    let ((st, ct), (sp, cp)) = (theta.sin_cos(), (phi - alpha).sin_cos());
    // 7.1-7, 7.1-8 and 7.1-15.
    let zenith = (cb * cg * ct + (sb * cg * cp - sg * sp) * st).acos();
    let azimuth = (cb * sg * ct + (sb * sg * cp + cg * sp) * st).atan2(cb * st * cp - sb * ct);
    let psi = (sg * cp + sb * cg * sp).atan2(sg * ct * sp + cg * (cb * st - sb * ct * cp));
    let cut = |degrees: f64| (12.0 * (degrees / 65.0).powi(2)).min(30.0);
    let gain_db = match pattern {
        Pattern::Isotropic => 0.0,
        Pattern::Sector => {
            8.0 - (cut(zenith.to_degrees() - 90.0) + cut(azimuth.to_degrees())).min(30.0)
        }
    };
    let turns = along([azimuth, zenith], wide(element.position));
    let shifted = Complex64::from_polar(10_f64.powf(gain_db / 20.0), TAU * turns);
    let (sine, cosine) = (psi + f64::from(element.slant)).sin_cos();
    [shifted * cosine, shifted * sine]
}

/// One link's clusters, with the rays of each in turn.
pub(super) struct Clusters<'a> {
    pub rays: &'a [Ray],
    pub powers: &'a [f32],
    pub delays: &'a [f32],
}

/// One link's gains `[receive][transmit][paths][times]` and delays.
pub(super) fn ray_sum(
    job: &RaySum,
    clusters: Clusters<'_>,
    link: &Link,
    receive: &[Element],
    transmit: &[Element],
    times: &[f32],
) -> (Vec<Complex64>, Vec<f64>) {
    let Clusters { rays, powers, delays } = clusters;
    let mut paths: Vec<(f64, usize, Vec<usize>)> = Vec::new();
    for (cluster, &delay) in delays.iter().enumerate() {
        let at = |spreads: f64| f64::from(delay) + spreads * f64::from(link.cluster_delay_spread);
        if job.subclusters && powers.iter().filter(|&&power| power > powers[cluster]).count() < 2 {
            paths.push((at(0.0), cluster, vec![1, 2, 3, 4, 5, 6, 7, 8, 19, 20]));
            paths.push((at(1.28), cluster, vec![9, 10, 11, 12, 17, 18]));
            paths.push((at(2.56), cluster, vec![13, 14, 15, 16]));
        } else {
            paths.push((at(0.0), cluster, (1..=RAYS).collect()));
        }
    }
    paths.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (k_factor, mut gains) = (f64::from(link.k_factor), Vec::new());
    for (u, s) in receive.iter().flat_map(|u| transmit.iter().map(move |s| (u, s))) {
        // 7.5-28 and 7.5-29 at time 0, and the Doppler shift.
        let term = |arrival, departure, [a, b, c, d]: [Complex64; 4], power: f64| {
            let rx = response(u, job.receive.1, link.receiver, arrival);
            let tx = response(s, job.transmit.1, link.transmitter, departure);
            let gain = rx[0] * (a * tx[0] + b * tx[1]) + rx[1] * (c * tx[0] + d * tx[1]);
            (gain * (power / (k_factor + 1.0)).sqrt(), along(wide(arrival), wide(link.velocity)))
        };
        for (place, (_, cluster, numbers)) in paths.iter().enumerate() {
            let mut terms = Vec::new();
            for ray in numbers.iter().map(|number| &rays[cluster * RAYS + number - 1]) {
                let ([a, b, c, d], leak) =
                    (wide(ray.phases).map(Complex64::cis), f64::from(ray.xpr).sqrt());
                let power = f64::from(powers[*cluster]) / RAYS as f64;
                terms.push(term(ray.arrival, ray.departure, [a, b / leak, c / leak, d], power));
            }
            if place == 0 {
                let coupling =
                    [1.0, 0.0, 0.0, -1.0].map(|sign| sign * Complex64::cis(link.phase.into()));
                terms.push(term(link.arrival, link.departure, coupling, k_factor));
            }
            gains.extend(times.iter().map(|&time| -> Complex64 {
                terms
                    .iter()
                    .map(|(gain, shift)| gain * Complex64::cis(TAU * shift * f64::from(time)))
                    .sum()
            }));
        }
    }
    (gains, paths.iter().map(|path| path.0).collect())
}
