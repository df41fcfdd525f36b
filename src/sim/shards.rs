//! Adding up the reports of a simulation's shards, each of them once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Counts, Point, Report, Shard};
use crate::error::{Result, ensure, invalid};

const VERSION: u64 = 1;

/// What a report is made of.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Origin {
    version: u64,
    /// The digest of the simulation's settings.
    settings: String,
    /// How many shards the whole has.
    count: usize,
    /// Whether it stands for the whole simulation, and not for one shard's share.
    is_sum: bool,
    snr_db: Vec<f32>,
    /// For each shard that is there, by its index, the counts and the progress of each point.
    shards: BTreeMap<usize, Vec<(Counts, f64)>>,
}

impl Origin {
    pub fn new(settings: &str, shard: Shard, points: &[Point]) -> Self {
        let counts = points.iter().map(|point| (point.counts, point.progress)).collect();
        Self {
            version: VERSION,
            settings: settings.into(),
            count: shard.count,
            is_sum: false,
            snr_db: points.iter().map(|point| point.snr_db).collect(),
            shards: [(shard.index, counts)].into(),
        }
    }

    fn add(&mut self, other: &Self) -> Result<()> {
        ensure!(
            (&self.settings, &self.snr_db) == (&other.settings, &other.snr_db),
            "the reports are of different simulations: give every shard the same link, channel, \
             SNR points, seed, errors and units"
        );
        let (count, theirs) = (self.count, other.count);
        ensure!(
            count == theirs,
            "shards out of {count} and out of {theirs} may overlap: cut the simulation in one way"
        );
        for (&index, points) in &other.shards {
            ensure!(
                self.shards.insert(index, points.clone()).is_none(),
                "shard {} is there twice: add each one once",
                Shard { index, count }
            );
        }
        Ok(())
    }

    fn into_report(self) -> Report {
        let expected = if self.is_sum { self.count } else { 1 };
        let point = |(at, &snr_db): (usize, &f32)| {
            let (mut counts, mut done, mut complete) = (Counts::default(), 0.0, 0);
            for &(theirs, progress) in self.shards.values().filter_map(|points| points.get(at)) {
                counts += theirs;
                done += progress;
                complete += usize::from(progress == 1.0);
            }
            let share = (done / expected as f64).min(1_f64.next_down());
            Point { snr_db, counts, progress: if complete == expected { 1.0 } else { share } }
        };
        Report { points: self.snr_db.iter().enumerate().map(point).collect(), origin: Some(self) }
    }
}

impl Report {
    /// Adds up the reports of shards, or sums of them. A point is complete only when it is in every
    /// shard of the simulation. A shard that comes twice, or from other settings, is an error.
    ///
    /// ```
    /// use arenaphy::Device;
    /// use arenaphy::ops::demap::Modulation;
    /// use arenaphy::sim::{Link, Report, Shard, Simulation, Uncoded};
    ///
    /// let link = Link::Uncoded(Uncoded::new(Modulation::Qpsk, 1, 1));
    /// let (mut simulation, mut pieces) = (Simulation::new(link, vec![0.0]), Vec::new());
    /// for k in 1..=2 {
    ///     simulation.shard = Shard::new(k, 2)?;
    ///     pieces.push(simulation.bind(&[Device::cpu()])?.run(|_| true)?);
    /// }
    /// assert!(Report::sum(&pieces)?.is_complete());
    /// assert!(!Report::sum(&pieces[..1])?.is_complete());
    /// # Ok::<(), arenaphy::Error>(())
    /// ```
    pub fn sum<'a>(reports: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let mut origins = reports.into_iter().map(Self::origin);
        let first = origins.next().ok_or_else(|| invalid!("there is no report to add up"))??;
        let mut sum = Origin { is_sum: true, ..first.clone() };
        origins.try_for_each(|origin| sum.add(origin?))?;
        Ok(sum.into_report())
    }

    /// Text that [`from_json`](Self::from_json) reads, to carry a shard's report to another machine.
    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self.origin()?).expect("counts are plain numbers"))
    }

    /// The report that [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let origin: Origin =
            serde_json::from_str(text).map_err(|error| invalid!("this is no report: {error}"))?;
        let version = origin.version;
        ensure!(
            version == VERSION,
            "the report has version {version}: upgrade arenaphy to read it"
        );
        let is_sound = |(&index, points): (&usize, &Vec<_>)| {
            index < origin.count && points.len() == origin.snr_db.len()
        };
        ensure!(origin.count > 0 && origin.shards.iter().all(is_sound), "the report is damaged");
        Ok(origin.into_report())
    }

    fn origin(&self) -> Result<&Origin> {
        let unknown =
            || invalid!("the report was made from bare points, so its shards are unknown");
        self.origin.as_ref().ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use crate::ops::demap::Modulation;
    use crate::sim::{Link, Simulation, Uncoded};

    fn shard(k: usize, n: usize, seed: u64) -> Report {
        let link = Link::Uncoded(Uncoded::new(Modulation::Qpsk, 1, 1));
        let (shard, snr_db) = (Shard::new(k, n).unwrap(), vec![0.0, 4.1]);
        let simulation = Simulation { shard, seed, errors: 6, ..Simulation::new(link, snr_db) };
        let report = simulation.bind(&[Device::cpu()]).unwrap().run(|_| true).unwrap();
        assert!(report.is_complete());
        Report::from_json(&report.to_json().unwrap()).unwrap()
    }

    #[test]
    fn a_sum_is_complete_only_with_every_shard() {
        let [a, b, c] = [1, 2, 3].map(|k| shard(k, 3, 0));
        let part = Report::sum([&c, &a]).unwrap();
        assert!(a.is_complete() && !Report::sum([&a]).unwrap().is_complete());
        assert!(part.points.iter().all(|point| !point.is_complete()));
        assert_eq!(Report::sum([&b, &part]).unwrap(), shard(1, 1, 0));
    }

    #[test]
    fn nothing_is_counted_twice() {
        let part = Report::sum(&[shard(1, 3, 0), shard(2, 3, 0)]).unwrap();
        for (other, cause) in [
            (shard(2, 3, 0), "shard 2/3 is there twice"),
            (shard(3, 3, 1), "different simulations"),
            (shard(3, 4, 0), "may overlap"),
            (part.points.clone().into(), "bare points"),
        ] {
            assert!(Report::sum([&part, &other]).unwrap_err().to_string().contains(cause));
        }
    }
}
