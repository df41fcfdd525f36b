//! Finding a setting under which a refused receiver would fit, by planning it again.

use super::engine::Engine;
use crate::waveform::Setting;
use crate::{Config, Target};

#[derive(Clone, Copy)]
enum Knob {
    InFlight,
    Threads,
    Gpu,
    Antennas,
    /// One of the waveform's own settings, by its place among them.
    Own(usize),
}

impl Knob {
    /// What costs the user least comes first.
    fn all(mut config: Config) -> Vec<Self> {
        let settings = config.waveform_mut().map(|it| it.settings()).unwrap_or_default();
        let own = |is_cheap| {
            let settings = settings.iter().enumerate();
            settings.filter(move |(_, it)| it.is_cheap == is_cheap).map(|(at, _)| Self::Own(at))
        };
        let cheap = [Self::InFlight, Self::Threads].into_iter().chain(own(true));
        cheap.chain([Self::Gpu, Self::Antennas]).chain(own(false)).collect()
    }

    /// Turns it down a notch and names its new value, unless it is at its end.
    fn lower(self, config: &mut Config, target: &mut Target) -> Option<String> {
        match self {
            Self::InFlight if !target.is_cuda() => None,
            Self::InFlight => {
                halve(Setting::new("runtime.in_flight", &mut config.runtime.in_flight))
            }
            Self::Threads => (target.threads > 1).then(|| {
                target.threads /= 2;
                format!("--threads {}", target.threads)
            }),
            Self::Gpu => target.gpu.take().map(|_| "--device cpu".into()),
            Self::Antennas => {
                let antennas = config.antennas();
                halve(Setting::new("input.antennas", config.input.antennas.insert(antennas)))
            }
            Self::Own(at) => halve(config.waveform_mut().ok()?.settings().into_iter().nth(at)?),
        }
    }
}

fn halve(Setting { key, value, least, .. }: Setting<'_>) -> Option<String> {
    (*value > least).then(|| {
        *value = (*value / 2).max(least);
        format!("{key} = {value}")
    })
}

/// One setting if one is enough; otherwise several together.
pub(super) fn find(config: &Config, target: &Target) -> Option<String> {
    let knobs = Knob::all(config.clone());
    let alone = knobs.iter().find_map(|knob| turn(&[*knob], config.clone(), target.clone()));
    alone.or_else(|| turn(&knobs, config.clone(), target.clone()))
}

/// Turns each knob as far as it goes before the next, until the plan fits.
fn turn(knobs: &[Knob], mut config: Config, mut target: Target) -> Option<String> {
    let mut settings = Vec::new();
    for knob in knobs {
        let earlier = settings.len();
        loop {
            let (mut next_config, mut next_target) = (config.clone(), target.clone());
            let Some(setting) = knob.lower(&mut next_config, &mut next_target) else { break };
            let Ok((plan, _)) = Engine::plan(&next_config, &next_target) else { break };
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
