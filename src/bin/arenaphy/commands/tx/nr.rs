//! Slots with random payloads.

use arenaphy::nr::{self, Domain, Grant, Transmitter};

use super::{Recorder, Signal, Transmission, Written};
use crate::commands::grants::GrantFile;
use crate::commands::output::note;
use crate::error::{Result, ensure};

pub(super) fn send(waveform: &nr::Config, job: &Transmission<'_>) -> Result<Written> {
    let Transmission { config, arguments, .. } = *job;
    let mut file = arguments.grants.as_deref().map(GrantFile::open).transpose()?;
    ensure!(
        file.is_some() || !waveform.pusch.is_empty(),
        "there is nothing to send: add an [[nr.pusch]] grant, or give --grants"
    );
    let mut transmitter = Transmitter::new(waveform, config.input.sample_rate, config.antennas())?;
    // With 60 kHz and more, the first slot of each half millisecond is the longest.
    let slot_samples = transmitter.slot_samples(0);
    let signal = Signal {
        transmitters: transmitter.antennas(),
        sample_rate: transmitter.sample_rate(Domain::Time),
        occupancy: transmitter.occupancy(),
        samples_at_once: slot_samples,
        // The slot's grid, and one user's coded bits, symbols and layers.
        working_values: 5 * slot_samples,
    };
    let mut recorder = Recorder::create_at(job, &signal, transmitter.sample_rate(waveform.domain))?;
    let mut rng = fastrand::Rng::with_seed(arguments.seed);
    for slot in 0..arguments.units as u64 {
        let grants = file
            .as_mut()
            .map_or_else(|| Ok(waveform.pusch.clone()), |file| grants_of(file, slot))?;
        let sent = transmitter.send(slot, &grants, &mut rng)?;
        for (grant, payload) in grants.iter().zip(&sent.payloads) {
            match payload {
                Ok(payload) => recorder.note_payload(payload)?,
                Err(error) => {
                    note(format_args!("slot {slot}, RNTI {}: not sent: {error}", grant.rnti))
                }
            }
        }
        let samples = transmitter.modulate(slot, &sent.grid);
        recorder.send_through(&samples, |received| match waveform.domain {
            Domain::Frequency => transmitter.demodulate(slot, &received),
            _ => received,
        })?;
    }
    recorder.finish()
}

fn grants_of(file: &mut GrantFile, slot: u64) -> Result<Vec<Grant>> {
    let mut grants = Vec::new();
    while let Some(next) = file.next_until(slot)? {
        ensure!(
            next.slot == slot,
            "a grant for slot {} comes after slot {slot}'s: sort the grants by slot",
            next.slot
        );
        grants.push(next.grant);
    }
    Ok(grants)
}
