use std::array::from_fn;
use std::f32::consts::{FRAC_PI_2, PI};

use bytemuck::{Zeroable, cast_slice};

use super::*;
use crate::pipeline::compile_checks::compile_for_jetsons;
use crate::testing::{assert_tiles_agree, devices, relative_error};
use crate::{Device, Target};

struct Scene {
    job: RaySum,
    rays: Vec<Ray>,
    powers: Vec<f32>,
    delays: Vec<f32>,
    links: Vec<Link>,
    receive: Vec<Element>,
    transmit: Vec<Element>,
    times: Vec<f32>,
}

impl Scene {
    fn random(job: RaySum) -> Self {
        let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(14));
        let unit = || rng.borrow_mut().f32();
        let angle = |_| PI * (2.0 * unit() - 1.0);
        let direction = || [angle(0), PI * unit()];
        let element = |_| Element { position: from_fn(|_| 2.0 * unit()), slant: angle(0) };
        let ray = |_| Ray {
            arrival: direction(),
            departure: direction(),
            phases: from_fn(angle),
            xpr: 0.5 + 10.0 * unit(),
        };
        let link = |index: usize| Link {
            receiver: from_fn(angle),
            transmitter: from_fn(angle),
            velocity: from_fn(|_| 600.0 * (unit() - 0.5)),
            cluster_delay_spread: 1e-7 * unit(),
            k_factor: if index.is_multiple_of(2) { 5.0 * unit() } else { 0.0 },
            arrival: direction(),
            departure: direction(),
            phase: angle(0),
        };
        let clusters = job.links * job.clusters;
        Self {
            job,
            rays: (0..clusters * RAYS).map(ray).collect(),
            powers: (0..clusters).map(|_| unit()).collect(),
            delays: (0..clusters).map(|_| 1e-6 * unit()).collect(),
            links: (0..job.links).map(link).collect(),
            receive: (0..job.receive.0).map(element).collect(),
            transmit: (0..job.transmit.0).map(element).collect(),
            times: (0..job.times).map(|time| 2e-4 * time as f32).collect(),
        }
    }

    fn sum(&self, device: &Device) -> (Vec<Complex32>, Vec<f32>) {
        let mut bound = self.job.bind(device).unwrap();
        for (name, values) in [
            ("rays", cast_slice(&self.rays)),
            ("powers", &self.powers[..]),
            ("delays", &self.delays),
            ("links", cast_slice(&self.links)),
            ("receive_array", cast_slice(&self.receive)),
            ("transmit_array", cast_slice(&self.transmit)),
            ("times", &self.times),
        ] {
            bound.write(name, values).unwrap();
        }
        bound.run().unwrap();
        (bound.get("gains"), bound.get("path_delays"))
    }
}

#[test]
fn random_scenes_match_the_standards_equations() {
    let (sector, isotropic) = (Pattern::Sector, Pattern::Isotropic);
    for job in [
        RaySum::new(2, 1, 1),
        RaySum::new(3, 20, 14).with_receive_array(2, isotropic).with_transmit_array(4, sector),
        RaySum::new(1, 3, 35).with_receive_array(18, sector).with_transmit_array(17, isotropic),
        RaySum::new(2, 64, 2).without_subclusters(),
    ] {
        let (scene, mut want_gains, mut want_delays) = (Scene::random(job), Vec::new(), Vec::new());
        for (index, link) in scene.links.iter().enumerate() {
            let own = index * job.clusters..(index + 1) * job.clusters;
            let clusters = reference::Clusters {
                rays: &scene.rays[own.start * RAYS..],
                powers: &scene.powers[own.clone()],
                delays: &scene.delays[own],
            };
            let (gains, delays) = reference::ray_sum(
                &job,
                clusters,
                link,
                &scene.receive,
                &scene.transmit,
                &scene.times,
            );
            want_gains.extend(gains);
            want_delays.extend(delays);
        }
        for device in devices() {
            let (gains, delays) = scene.sum(&device);
            let error = relative_error(&gains, &want_gains);
            assert!(error < 5e-5, "{job:?} on {}: {error}", device.kind());
            assert!(
                delays
                    .iter()
                    .zip(&want_delays)
                    .all(|(&got, want)| (f64::from(got) - want).abs() < 1e-12)
            );
        }
    }
}

#[test]
fn a_sector_has_8_dbi_on_boresight_and_is_3_db_down_at_its_edge() {
    let mut scene = Scene::random(RaySum::new(3, 1, 1).with_transmit_array(1, Pattern::Sector));
    scene.powers.fill(0.0);
    (scene.receive[0], scene.transmit[0]) = Zeroable::zeroed();
    for (link, degrees) in scene.links.iter_mut().zip([40_f32, 72.5, -140.0]) {
        let (arrival, departure) = ([0.0, FRAC_PI_2], [degrees.to_radians(), FRAC_PI_2]);
        let transmitter = [40_f32.to_radians(), 0.0, 0.0];
        *link = Link { k_factor: 1e6, arrival, departure, transmitter, ..Zeroable::zeroed() };
    }
    for device in devices() {
        let gains = scene.sum(&device).0;
        for (paths, want_db) in gains.chunks(3).zip([8.0, 5.0, -22.0]) {
            assert!((10.0 * paths[0].norm_sqr().log10() - want_db).abs() < 0.01, "{paths:?}");
            assert_eq!(paths[1..], [Complex32::ZERO; 2]);
        }
    }
}

#[test]
fn tiles_agree_and_sizes_are_checked() {
    assert_tiles_agree(&RaySum::new(103, 3, 2));
    let crowded = RaySum::new(1, 1, 1).with_receive_array(2000, Pattern::Sector);
    for job in [RaySum::new(1, 0, 1), RaySum::new(1, 65, 1), RaySum::new(usize::MAX, 2, 1), crowded]
    {
        assert!(job.plan(&Target::cpu(1)).is_err(), "{job:?}");
    }
}

#[test]
fn kernels_compile() {
    compile_for_jetsons(|target| RaySum::new(4, 20, 14).plan(target));
}
