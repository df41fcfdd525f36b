//! The ray sum on a CPU. A path's factors are made with one ray in each lane, and then contracted
//! with one time in each lane.

use std::f32::consts::{FRAC_PI_2, LN_10, TAU};

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::paths::{Path, paths};
use super::{Buffers, Element, Link, Pattern, RAYS, Ray, RaySum};
use crate::device::cpu::math::{angle_between, exp};
use crate::device::cpu::transpose::{Columns, columns_len, load_some};
use crate::device::cpu::{Cx, Isa, lanes, phasors, with_simd};
use crate::pipeline::{Planner, Stage};

/// The rays and the line of sight, padded to whole vectors.
const SLOTS: usize = (RAYS + 1).next_multiple_of(Isa::LANES_MAX);
/// A ray's fields, and then its amplitude.
const FIELDS: usize = size_of::<Ray>() / 4 + 1;
/// Where the slots of each antenna's two polarisations go: real parts, then imaginary parts.
type Factors = [[[f32; SLOTS]; 2]; 2];

/// One path's rays, field by field.
struct Bundle {
    fields: [[f32; SLOTS]; FIELDS],
    count: usize,
}

struct Scene<'a> {
    job: &'a RaySum,
    link: &'a Link,
    receive: &'a [Element],
    transmit: &'a [Element],
    times: &'a [f32],
}

pub(super) fn add(job: RaySum, buffers: Buffers, planner: &mut Planner, stage: Stage) -> Stage {
    let Buffers { rays, powers, delays, links, receive, transmit, times, gains, path_delays } =
        buffers;
    let share = receive.len() + transmit.len();
    let scratch = planner.scratch_buf::<Factors>("antenna factors", share * planner.threads());
    let stage = stage.reads(rays).reads(powers).reads(delays).reads(links).reads(receive);
    let stage = stage.reads(transmit).reads(times).writes(gains).writes(path_delays);
    stage.writes(scratch).cpu(move |scope| {
        let (isa, rays, links) = (scope.isa(), scope.read(rays), scope.read(links));
        let (powers, delays) = (scope.read(powers), scope.read(delays));
        let (receive, transmit, times) =
            (scope.read(receive), scope.read(transmit), scope.read(times));
        let gains = scope.write(gains).chunks_exact_mut(gains.len() / job.links);
        let tasks = gains.zip(scope.write(path_delays).chunks_exact_mut(job.paths())).enumerate();
        let states = scope.write(scratch).chunks_exact_mut(share);
        scope.for_each_with(states, tasks, |factors, (index, (gains, path_delays))| {
            let (link, own) = (&links[index], index * job.clusters..(index + 1) * job.clusters);
            let (rays, powers) = (&rays[own.start * RAYS..], &powers[own.clone()]);
            let scene = Scene { job: &job, link, receive, transmit, times };
            let sorted = paths(powers, &delays[own], link.cluster_delay_spread, job.split());
            for (place, path) in sorted.enumerate() {
                path_delays[place] = path.delay;
                let bundle = Bundle::new(&path, rays, powers[path.cluster], link, place == 0);
                let gains = &mut gains[place * job.times..];
                with_simd!(isa, simd => {
                    let dopplers = make_factors(simd, &scene, &bundle, factors);
                    contract(simd, &scene, &dopplers[..bundle.count], factors, gains);
                });
            }
        });
    })
}

impl Bundle {
    fn new(path: &Path, rays: &[Ray], power: f32, link: &Link, is_first: bool) -> Self {
        let Link { arrival, departure, phase, .. } = *link;
        let k_factor = link.k_factor.max(0.0);
        let chosen = (0..RAYS).filter(|ray| path.rays >> ray & 1 == 1);
        let scattered = chosen.map(|ray| (rays[path.cluster * RAYS + ray], power / RAYS as f32));
        let phases = [phase, 0.0, 0.0, phase + TAU / 2.0];
        let direct = (Ray { arrival, departure, phases, xpr: f32::INFINITY }, k_factor);
        let mut bundle = Self { fields: Zeroable::zeroed(), count: 0 };
        for (ray, power) in scattered.chain((is_first && k_factor > 0.0).then_some(direct)) {
            let values = bytemuck::cast::<_, [f32; FIELDS - 1]>(ray).into_iter();
            let amplitude = (power / (k_factor + 1.0)).sqrt();
            for (field, value) in bundle.fields.iter_mut().zip(values.chain([amplitude])) {
                field[bundle.count] = value;
            }
            bundle.count += 1;
        }
        bundle
    }

    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, field: usize, first: usize) -> S::f32s {
        load_some(simd, &self.fields[field][first..])
    }

    /// `exp(j · angle)` of a field.
    #[inline(always)]
    fn unit<S: Simd>(&self, simd: S, field: usize, first: usize) -> Cx<S> {
        phasors::<S>(self.get(simd, field, first) * TAU.recip())
    }
}

/// How one end sees the rays.
struct View<S: Simd> {
    global: [S::f32s; 3],
    /// In the array's own coordinates.
    local: [S::f32s; 3],
    /// The field (θ, φ), in global coordinates, of an element without slant.
    field: Cx<S>,
}

impl<S: Simd> View<S> {
    #[inline(always)]
    fn new(
        simd: S,
        azimuth: Cx<S>,
        zenith: Cx<S>,
        orientation: [f32; 3],
        pattern: Pattern,
    ) -> Self {
        let turns = orientation.map(Complex32::cis);
        let global = [zenith.im * azimuth.re, zenith.im * azimuth.im, zenith.re];
        let local = to_local(simd, global, turns);
        // The array's own θ is the shadow of its downward axis on the wave front.
        let theta = [zenith.re * azimuth.re, zenith.re * azimuth.im, -zenith.im];
        let phi = [-azimuth.im, azimuth.re, S::f32s::splat(simd, 0.0)];
        let shadow = -Cx::<S>::new(to_local(simd, theta, turns)[2], to_local(simd, phi, turns)[2]);
        let length = shadow.norm_sqr().sqrt();
        let mut field = shadow.scale(length.recip()).masked(length.simd_gt(1e-6));
        field.re = length.simd_gt(1e-6).select(field.re, S::f32s::splat(simd, 1.0));
        if pattern == Pattern::Sector {
            let vertical = -angle_between::<S>(length, local[2]) + FRAC_PI_2;
            let off_axis = Cx::<S>::new(vertical, angle_between::<S>(local[1].abs(), local[0]));
            let loss_db = (off_axis.norm_sqr() * (12.0 / 65_f32.to_radians().powi(2))).min(30.0);
            field = field.scale(exp::<S>(loss_db * (-LN_10 / 20.0)) * 10_f32.powf(8.0 / 20.0));
        }
        Self { global, local, field }
    }

    /// An element's field (θ, φ), and the phase that its position adds.
    #[inline(always)]
    fn element(&self, simd: S, element: &Element) -> (Cx<S>, Cx<S>) {
        let slant = Cx::splat(simd, Complex32::cis(element.slant));
        (self.field * slant, phasors::<S>(dot::<S>(self.local, element.position)))
    }
}

/// Undoes the bearing, the downtilt and the slant of an array.
#[inline(always)]
fn to_local<S: Simd>(simd: S, [x, y, z]: [S::f32s; 3], turns: [Complex32; 3]) -> [S::f32s; 3] {
    let a = Cx::new(x, y).mul_conj(Cx::splat(simd, turns[0]));
    let b = Cx::new(z, a.re).mul_conj(Cx::splat(simd, turns[1]));
    let c = Cx::new(a.im, b.re).mul_conj(Cx::splat(simd, turns[2]));
    [b.im, c.re, c.im]
}

#[inline(always)]
fn dot<S: Simd>([x, y, z]: [S::f32s; 3], other: [f32; 3]) -> S::f32s {
    x.mul_add(other[0], y.mul_add(other[1], z * other[2]))
}

/// Fills in the factors of the receive and then the transmit antennas, and returns the rays' Doppler
/// shifts.
#[inline(always)]
fn make_factors<S: Simd>(
    simd: S,
    scene: &Scene,
    bundle: &Bundle,
    factors: &mut [Factors],
) -> [f32; SLOTS] {
    let (Scene { job, link, .. }, mut dopplers) = (scene, [0.0; SLOTS]);
    let (received, sent) = factors.split_at_mut(scene.receive.len());
    for first in (0..bundle.count).step_by(lanes::<S>()) {
        let mut units = [Cx::zero(simd); 8];
        for (field, unit) in units.iter_mut().enumerate() {
            *unit = bundle.unit(simd, field, first);
        }
        let arrival = View::new(simd, units[0], units[1], link.receiver, job.receive.1);
        let departure = View::new(simd, units[2], units[3], link.transmitter, job.transmit.1);
        dot::<S>(arrival.global, link.velocity).store_slice(&mut dopplers[first..][..lanes::<S>()]);
        let (xpr, amplitude) = (bundle.get(simd, 8, first), bundle.get(simd, 9, first));
        let crossed = amplitude / xpr.sqrt();
        let from_theta = [units[4].scale(amplitude), units[5].scale(crossed)];
        let from_phi = [units[6].scale(crossed), units[7].scale(amplitude)];
        for (element, factors) in scene.receive.iter().zip(received.iter_mut()) {
            let (field, shift) = arrival.element(simd, element);
            for (side, [re, im]) in factors.iter_mut().enumerate() {
                let coupled = from_theta[side].scale(field.re) + from_phi[side].scale(field.im);
                (coupled * shift).store_planar(&mut re[first..], &mut im[first..]);
            }
        }
        for (element, factors) in scene.transmit.iter().zip(sent.iter_mut()) {
            let (field, shift) = departure.element(simd, element);
            for (part, [re, im]) in [field.re, field.im].into_iter().zip(factors) {
                shift.scale(part).store_planar(&mut re[first..], &mut im[first..]);
            }
        }
    }
    dopplers
}

/// `gains` starts at the path's first time for the first pair of antennas.
#[inline(always)]
fn contract<S: Simd>(
    simd: S,
    scene: &Scene,
    dopplers: &[f32],
    factors: &[Factors],
    gains: &mut [Complex32],
) {
    let (received, sent) = factors.split_at(scene.receive.len());
    let (times, mut room) = (scene.times.len(), [0.0; columns_len(2 * (RAYS + 1))]);
    let (mut over_time, [mut terms_re, mut terms_im]) = (Columns(&mut room), [[0.0; SLOTS]; 2]);
    for first_time in (0..times).step_by(lanes::<S>()) {
        let time = load_some(simd, &scene.times[first_time..]);
        for (slot, &doppler) in dopplers.iter().enumerate() {
            over_time.set(slot, phasors::<S>(time * doppler));
        }
        let pairs =
            received.iter().flat_map(|received| sent.iter().map(move |sent| (received, sent)));
        for ((received, sent), row) in pairs.zip(gains.chunks_mut(scene.job.paths() * times)) {
            for first in (0..dopplers.len()).step_by(lanes::<S>()) {
                let mut term = Cx::zero(simd);
                for ([a_re, a_im], [b_re, b_im]) in received.iter().zip(sent) {
                    let sent = Cx::load_planar(simd, &b_re[first..], &b_im[first..]);
                    term =
                        Cx::load_planar(simd, &a_re[first..], &a_im[first..]).mul_add(sent, term);
                }
                term.store_planar(&mut terms_re[first..], &mut terms_im[first..]);
            }
            let mut sum = Cx::zero(simd);
            for (slot, (&re, &im)) in
                terms_re.iter().zip(&terms_im).take(dopplers.len()).enumerate()
            {
                sum = sum + Cx::splat(simd, Complex32::new(re, im)) * over_time.get(simd, slot);
            }
            sum.store_partial(&mut row[first_time..times]);
        }
    }
}
