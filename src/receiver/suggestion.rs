//! Finding a setting under which a refused receiver would fit, by planning it again.

use super::engine::PlannedEngine;
use crate::{Config, Target};

/// Turns one setting down a notch and names its new value, unless it is at its end.
type Knob = fn(&mut Config, &mut Target) -> Option<String>;

/// What costs the user least comes first.
const KNOBS: &[Knob] = &[
    |config, target| {
        let in_flight = target.is_cuda().then(|| halve(&mut config.runtime.in_flight, 1))??;
        Some(format!("runtime.in_flight = {in_flight}"))
    },
    |_, target| Some(format!("--threads {}", halve(&mut target.threads, 1)?)),
    |config, _| {
        let processes = halve(config.nr.as_mut()?.limits.harq_processes.as_mut()?, 1)?;
        Some(format!("nr.limits.harq_processes = {processes}"))
    },
    |_, target| {
        target.gpu.take()?;
        Some("--device cpu".into())
    },
    |config, _| {
        let mut antennas = config.antennas();
        config.input.antennas = Some(halve(&mut antennas, 1)?);
        Some(format!("input.antennas = {antennas}"))
    },
    |config, _| {
        let frames = halve(&mut config.wifi.as_mut()?.frames_in_flight, 1)?;
        Some(format!("wifi.frames_in_flight = {frames}"))
    },
    #[cfg(feature = "nn")]
    |config, _| {
        let batch = halve(config.classifier.as_mut()?.batch.as_mut()?, 1)?;
        Some(format!("classifier.batch = {batch}"))
    },
    |config, _| {
        let bytes = halve(&mut config.wifi.as_mut()?.max_frame_bytes, 256)?;
        Some(format!("wifi.max_frame_bytes = {bytes}"))
    },
    |config, _| Some(format!("ofdm.symbols = {}", halve(&mut config.ofdm.as_mut()?.symbols, 1)?)),
    |config, _| {
        Some(format!("nr.limits.users = {}", halve(config.nr.as_mut()?.limits.users.as_mut()?, 1)?))
    },
    |config, _| {
        Some(format!(
            "nr.limits.layers = {}",
            halve(config.nr.as_mut()?.limits.layers.as_mut()?, 1)?
        ))
    },
    |config, _| {
        Some(format!("nr.limits.prbs = {}", halve(config.nr.as_mut()?.limits.prbs.as_mut()?, 1)?))
    },
];

fn halve(value: &mut usize, least: usize) -> Option<usize> {
    (*value > least).then(|| {
        *value = (*value / 2).max(least);
        *value
    })
}

/// One setting if one is enough; otherwise several together.
pub(super) fn find(config: &Config, target: &Target) -> Option<String> {
    let alone = KNOBS.iter().find_map(|knob| turn(&[*knob], config.clone(), target.clone()));
    alone.or_else(|| turn(KNOBS, config.clone(), target.clone()))
}

/// Turns each knob as far as it goes before the next, until the plan fits.
fn turn(knobs: &[Knob], mut config: Config, mut target: Target) -> Option<String> {
    let mut settings = Vec::new();
    for knob in knobs {
        let earlier = settings.len();
        loop {
            let (mut next_config, mut next_target) = (config.clone(), target.clone());
            let Some(setting) = knob(&mut next_config, &mut next_target) else { break };
            let Ok((plan, _)) = PlannedEngine::plan(&next_config, &next_target) else { break };
            (config, target) = (next_config, next_target);
            settings.truncate(earlier);
            settings.push(setting);
            if plan.fits() {
                return Some(settings.join(" and "));
            }
        }
    }
    None
}
