//! Trials name the mistake that keeps a recording from decoding, and blame no sound one.

use std::f64::consts::TAU;
use std::path::Path;

use arenaphy::inspect::trials::{self, Excerpt};
use arenaphy::io::Recording;
use arenaphy::memory::{Budget, ByteSize};
use arenaphy::nr::ScheduledGrant;
use arenaphy::{Complex32, Config, SampleFormat, Target};

use crate::support::{arenaphy, corpus, in_own_process};

const CELL: &str = "[nr]\nsubcarrier_spacing_khz = 15\nprbs = 12\nfft_size = 256\n";
const GRANT: &str = "[[nr.pusch]]\nrnti = 7\nscrambling_id = 1\nprbs = 12\nmcs = 20\n";

/// Interleaved samples, and a config that says what they are.
#[derive(Clone)]
struct Case {
    config: Config,
    samples: Vec<Complex32>,
    frequency_hz: Option<f64>,
    grants: Vec<ScheduledGrant>,
    store: fn(f32) -> Vec<u8>,
}

impl Case {
    fn read(mut config: Config, path: &Path) -> Self {
        let recording = Recording::open_for(path, &mut config).unwrap();
        let bytes = std::fs::read(path.with_extension("sigmf-data")).unwrap();
        let parts: Vec<f32> = match config.input.format.replace(SampleFormat::Cf32).unwrap() {
            SampleFormat::Cf32 => {
                bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect()
            }
            SampleFormat::Ci16 => bytes
                .as_chunks()
                .0
                .iter()
                .map(|it| f32::from(i16::from_le_bytes(*it)) / 32768.0)
                .collect(),
            _ => bytes.iter().map(|&it| f32::from(it as i8) / 128.0).collect(),
        };
        let (samples, frequency_hz) =
            (bytemuck::cast_slice(&parts).to_vec(), recording.frequency_hz());
        Self { config, samples, frequency_hz, grants: vec![], store: |it| it.to_le_bytes().into() }
    }

    /// What `tx` sends for this config.
    fn sent(text: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [config, out] = ["sent.toml", "sent.sigmf-meta"].map(|name| folder.path().join(name));
        std::fs::write(&config, text).unwrap();
        let mut command = crate::support::command();
        command.arg("tx").arg(&config).arg("--out").arg(&out).args(flags.split_whitespace());
        let run = crate::support::outcome(&mut command);
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        Self { frequency_hz: None, ..Self::read(text.parse().unwrap(), &out) }
    }

    fn of_corpus(folder: &Path) -> Self {
        let config = Config::load(folder.join("receiver.toml")).unwrap();
        let lines = std::fs::read_to_string(folder.join("grants.jsonl")).unwrap_or_default();
        let grants = lines.lines().map(|line| ScheduledGrant::from_json(line.as_bytes()).unwrap());
        Self { grants: grants.collect(), ..Self::read(config, &folder.join("rx.sigmf-meta")) }
    }

    fn with(&self, change: impl FnOnce(&mut Config)) -> Self {
        let mut case = self.clone();
        change(&mut case.config);
        case
    }

    fn with_nr(&self, change: impl FnOnce(&mut arenaphy::nr::Config)) -> Self {
        self.with(|config| change(config.nr.as_mut().unwrap()))
    }

    fn antennas(&self, count: usize) -> Self {
        self.with(|config| config.input.antennas = Some(count))
    }

    fn map(&self, mut change: impl FnMut(usize, Complex32) -> Complex32) -> Self {
        let (antennas, samples) = (self.config.antennas(), self.samples.iter().enumerate());
        Self {
            samples: samples.map(|(at, &it)| change(at / antennas, it)).collect(),
            ..self.clone()
        }
    }

    fn swapped(&self) -> Self {
        self.map(|_, sample| Complex32::new(sample.im, sample.re))
    }

    fn shifted(&self, hz: f64) -> Self {
        let turns = hz / self.config.input.sample_rate.unwrap();
        self.map(|at, sample| sample * Complex32::cis((TAU * (turns * at as f64).fract()) as f32))
    }

    fn without_first(&self, samples: usize) -> Self {
        Self { samples: self.samples[samples * self.config.antennas()..].to_vec(), ..self.clone() }
    }

    fn stored(&self, stated: SampleFormat, store: fn(f32) -> Vec<u8>) -> Self {
        let peak = self.samples.iter().map(|it| it.norm()).fold(0.0, f32::max);
        Self {
            store,
            ..self.map(|_, it| 0.9 * it / peak).with(|it| it.input.format = Some(stated))
        }
    }

    fn bytes(&self) -> Vec<u8> {
        self.samples.iter().flat_map(|it| [it.re, it.im]).flat_map(self.store).collect()
    }

    fn verdict(&self, target: &Target) -> trials::Verdict {
        let excerpt = Excerpt::held(self.bytes(), self.frequency_hz);
        trials::run(&self.config, excerpt, &self.grants, target).unwrap()
    }

    /// Each finding that it must have and no other, with a part of its message.
    #[track_caller]
    fn finds(&self, expected: &[(&str, &str)]) {
        let findings = self.verdict(&Target::cpu(1)).findings;
        let are_alike = findings.len() == expected.len()
            && findings
                .iter()
                .zip(expected)
                .all(|(it, (id, part))| it.id == *id && it.message.contains(part));
        assert!(are_alike, "expected {expected:?}, and found {findings:#?}");
    }
}

fn wifi() -> Case {
    Case::sent("[wifi]", "--frames 4 --rate 36 --bytes 200 --channel multipath")
}

fn cell(more: &str, flags: &str) -> Case {
    Case::sent(
        &[CELL, more, GRANT].concat(),
        &format!("--slots 3 --antennas 2 --channel multipath {flags}"),
    )
}

#[test]
fn each_datatype_is_named() {
    use SampleFormat::{Cf32, Ci8, Ci16, Cu8};
    let good = wifi();
    good.finds(&[]);
    type Encode = fn(f32) -> Vec<u8>;
    let cases: [(_, Encode, _); 9] = [
        (Ci16, |it| ((it * 2048.0).round() / 2048.0).to_le_bytes().into(), "= \"cf32\""),
        (Cf32, |it| f64::from((it * 2048.0).round()).to_le_bytes().into(), "\"cf64_le\""),
        (Cf32, |it| f64::from(it).to_le_bytes().into(), "\"cf64_le\""),
        (Cf32, |it| it.to_be_bytes().into(), "\"cf32_be\""),
        (Ci16, |it| it.to_le_bytes().into(), "input.format = \"cf32\""),
        (Ci8, |it| ((it * 32767.0) as i16).to_le_bytes().into(), "input.format = \"ci16\""),
        (Ci16, |it| ((it * 32767.0) as i16).to_be_bytes().into(), "\"ci16_be\""),
        (Cu8, |it| vec![(it * 127.0).round() as i8 as u8], "input.format = \"ci8\""),
        (Ci8, |it| vec![(it * 127.0 + 128.0) as u8], "input.format = \"cu8\""),
    ];
    for (stated, store, fix) in cases {
        good.stored(stated, store).finds(&[("format", fix)]);
    }
}

#[test]
fn wifi_mistakes_are_named_alone_and_together() {
    let good = wifi();
    good.swapped().finds(&[("swapped-iq", "negate Q")]);
    good.antennas(2).finds(&[("antennas", "input.antennas = 1")]);
    let mislabelled = good.with(|it| it.input.sample_rate = Some(25e6));
    mislabelled.finds(&[("sample-rate", "input.sample_rate = 20e6")]);
    let both = good.shifted(-1.5e6).swapped();
    both.finds(&[("swapped-iq", "negate Q"), ("offset", "input.offset_hz = -1.5e6")]);
}

#[test]
fn bursts_are_judged_without_a_checksum() {
    let text = include_str!("../../examples/ofdm.toml");
    let good = Case::sent(text, "--bursts 2 --antennas 4 --channel multipath --snr 25");
    good.finds(&[]);
    good.swapped().antennas(2).finds(&[("antennas", "= 4"), ("swapped-iq", "")]);
    let subcarrier_hz = good.config.input.sample_rate.unwrap() / 64.0;
    good.shifted(3.2 * subcarrier_hz).finds(&[("offset", "input.offset_hz")]);
}

#[test]
fn uplink_mistakes_are_named_alone_and_together() {
    let good = cell("first_slot = 4\n", "");
    good.finds(&[]);
    let misnumbered = good.with_nr(|nr| nr.first_slot = 0);
    misnumbered.finds(&[("first-slot", "nr.first_slot = 4")]);
    good.without_first(960).finds(&[("start", "into slot 4")]);
    good.shifted(100e3).finds(&[("offset", "input.offset_hz = 100e3")]);
    let resized = good.with_nr(|nr| nr.fft_size = Some(512)).with(|it| it.input.sample_rate = None);
    resized.finds(&[("sample-rate", "input.sample_rate = 3.84e6, and nr.fft_size = 256")]);
    let three = misnumbered.swapped().antennas(1);
    three.finds(&[("antennas", "= 2"), ("swapped-iq", ""), ("first-slot", "= 4")]);

    let layered = [CELL, GRANT, "dmrs = { ports = [0, 1, 2, 3] }\n"].concat();
    let layered = Case::sent(&layered, "--slots 2 --antennas 4 --channel multipath --snr 35");
    for (hz, fix) in [(100e3, "= 100e3"), (-70e3, "= -70e3")] {
        layered.shifted(hz).finds(&[("offset", fix)]);
    }

    let grant = good.config.nr.as_ref().unwrap().pusch[0];
    let scheduled = Case { grants: vec![ScheduledGrant::new(1, grant)], ..misnumbered };
    scheduled.finds(&[("first-slot", "nr.first_slot = 4")]);
}

#[test]
fn control_channels_alone_show_the_start_and_the_offset() {
    let users = (0..3).map(|user| {
        format!(
            "[[nr.pucch]]\nrnti = {}\nformat = 3\nfirst_prb = {}\nfirst_symbol = {user}\nsymbols = 9\n\
             hopping_id = 5\nscrambling_id = 5\nuci = {{ harq_ack_bits = 16 }}\n",
            user + 1,
            user * user + 1
        )
    });
    let text = format!("{CELL}first_slot = 4\n{}", String::from_iter(users));
    let good = Case::sent(&text, "--slots 8 --antennas 2 --channel multipath --snr 15");
    good.finds(&[]);
    good.without_first(960).finds(&[("start", "into slot 4")]);
    good.shifted(100e3).finds(&[("offset", "input.offset_hz = 100e3")]);
    let all = good.shifted(-307e3).without_first(3840 + 2000).swapped();
    all.finds(&[("swapped-iq", ""), ("offset", "= -307e3"), ("start", ""), ("first-slot", "= 5")]);
}

#[test]
fn a_stated_start_is_kept_while_the_slot_numbers_are_tried() {
    let user = "[[nr.pucch]]\nrnti = 1\nformat = 1\nfirst_prb = 0\nfirst_symbol = 0\nsymbols = 14\n\
                hopping_id = 5\nuci = { harq_ack_bits = 2 }\n";
    // It is too weak for its start to be found.
    let weak = Case::sent(&[CELL, "first_slot = 4\n", user].concat(), "--slots 12 --snr -3");
    let stated =
        weak.without_first(960).with_nr(|nr| (nr.first_slot, nr.first_offset_us) = (0, 250.0));
    stated.finds(&[("first-slot", "nr.first_slot = 4")]);
}

#[test]
fn a_chance_detection_in_noise_is_no_result() {
    let user = "[[nr.pucch]]\nrnti = 1\nformat = 0\nfirst_prb = 0\nfirst_symbol = 13\nsymbols = 1\n\
                hopping_id = 5\nuci = { harq_ack_bits = 2 }\n";
    let (good, mut passed) = (Case::sent(&[CELL, user].concat(), "--slots 120"), 0);
    for mut rng in (0..3).map(fastrand::Rng::with_seed) {
        let mut gaussian = || (0..12).map(|_| rng.f32() - 0.5).sum::<f32>() / 20.0;
        let noise = good.map(|_, _| Complex32::new(gaussian(), gaussian()));
        let verdict = noise.verdict(&Target::cpu(1));
        assert!(verdict.findings.iter().map(|it| it.id).eq(["no-signal"]), "{verdict:?}");
        passed += verdict.passed;
    }
    assert!(passed > 0, "no seed gave a chance detection");
}

#[test]
fn a_mistake_is_named_though_one_user_of_several_decodes_through_it() {
    // Only the last user's pilots are the same in every slot.
    let user = |rnti: u16| {
        format!(
            "[[nr.pusch]]\nrnti = {rnti}\nscrambling_id = 1\nfirst_prb = {}\nprbs = 3\nmcs = 9\n\
             transform_precoding = {}\n",
            3 * rnti - 3,
            rnti == 4
        )
    };
    let text = format!("{CELL}first_slot = 4\n{}", String::from_iter((1..=4).map(user)));
    let misnumbered = Case::sent(&text, "--slots 12").with_nr(|nr| nr.first_slot = 0);
    assert_eq!(misnumbered.verdict(&Target::cpu(1)).passed, 12);
    misnumbered.finds(&[("first-slot", "nr.first_slot = 4")]);
}

#[test]
fn other_software_s_control_channels_are_found_and_chance_names_nothing() {
    let Some(root) = corpus("nr-uplink") else { return };
    for name in ["pucch0", "pucch1", "pucch2", "pucch4", "srs_comb4"] {
        let good = Case::of_corpus(&root.join(name));
        good.without_first(700).finds(&[("start", "first_offset_us = 6")]);
        good.shifted(-1e6).finds(&[("offset", "offset_hz = -")]);
        let mut early = good.clone();
        early.samples.splice(..0, vec![Complex32::ZERO; 950 * good.config.antennas()]);
        early.finds(&[("start", "begins at sample 9")]);
    }
    let preambles = Case::of_corpus(&root.join("prach_0")).shifted(-1.234e6);
    let findings = preambles.verdict(&Target::cpu(1)).findings;
    assert!(findings.iter().all(|it| ["no-signal", "undecoded"].contains(&it.id)), "{findings:?}");
}

#[test]
fn the_carrier_is_taken_from_the_recording_or_from_the_symbols_phases() {
    let good = cell("carrier_hz = 1747.53e6\n", "");
    let missing = good.with_nr(|nr| nr.carrier_hz = None);
    let tuned = Case { frequency_hz: Some(1747.53e6), ..missing.clone() };
    tuned.finds(&[("carrier-hz", "nr.carrier_hz = 1.74753e9")]);

    let findings = missing.verdict(&Target::cpu(1)).findings;
    assert!(findings.len() == 1 && findings[0].id == "carrier-hz", "{findings:?}");
    let named = findings[0].message.split("nr.carrier_hz = ").nth(1).unwrap().split(',').next();
    missing.with_nr(|nr| nr.carrier_hz = Some(named.unwrap().parse().unwrap())).finds(&[]);

    let needless = cell("", "").with_nr(|nr| nr.carrier_hz = Some(1747.53e6));
    needless.finds(&[("carrier-hz", "remove")]);
}

#[test]
fn noise_a_weak_signal_clipping_and_wrong_grants_are_told_apart() {
    let (good, mut rng) = (cell("", ""), fastrand::Rng::with_seed(1));
    let mut gaussian = || (0..12).map(|_| rng.f32() - 0.5).sum::<f32>() / 20.0;
    good.map(|_, _| Complex32::new(gaussian(), gaussian())).finds(&[("no-signal", "only noise")]);
    let weak = cell("", "--snr 3");
    weak.finds(&[("low-snr", "too low for this MCS")]);
    weak.swapped().finds(&[("swapped-iq", ""), ("low-snr", "")]);
    let clipped = good.stored(SampleFormat::Ci16, |it| ((it * 1e6) as i16).to_le_bytes().into());
    clipped.finds(&[("clipping", "gain")]);
    good.with_nr(|nr| nr.pusch[0].rnti = 8).finds(&[("grants", "RNTI 8")]);
    good.with_nr(|nr| nr.pusch[0].dmrs.scrambling_id = Some(2))
        .finds(&[("grants", "pilots are not")]);
}

#[test]
fn a_cell_that_is_not_read_is_found_by_its_pss() {
    let whole = Case::read("[nr_downlink]".parse().unwrap(), "examples/gnb.sigmf-meta".as_ref());
    let good = Case { samples: whole.samples[..whole.samples.len() / 4].to_vec(), ..whole };
    good.finds(&[]);
    good.swapped().finds(&[("swapped-iq", "")]);
    let with_cells = |change: fn(&mut arenaphy::nr::downlink::Config)| {
        good.with(|it| change(it.nr_downlink.as_mut().unwrap()))
    };
    with_cells(|it| it.pci = vec![1]).finds(&[("search", "PCI 500")]);
    with_cells(|it| it.centre_hz = it.centre_hz.map(|hz| hz + 400e3))
        .finds(&[("offset", "centre_hz")]);
}

#[test]
fn a_trial_that_does_not_fit_is_left_out_and_the_pilots_still_speak() {
    in_own_process(|| {
        let text = [CELL, GRANT].concat().replace("256", "1024").replace("= 12", "= 52");
        let sent = Case::sent(&text, "--slots 2 --antennas 16 --channel multipath");
        let wrong = sent.antennas(1);
        let own = arenaphy::Receiver::plan(&wrong.config, &Target::cpu(1)).unwrap().planned_bytes();
        let budget = Budget::new(ByteSize(own + (2 << 20)), "the test");
        let verdict = wrong.verdict(&Target::cpu(1).with_budget(budget));
        assert!(verdict.lacked_memory && verdict.findings[0].id == "antennas", "{verdict:?}");
    });
}

#[test]
fn rx_runs_the_trials_on_a_file_and_points_to_them_on_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let [config, input] = ["cell.toml", "air.cf32"].map(|name| folder.path().join(name));
    std::fs::write(&config, [CELL, GRANT].concat()).unwrap();
    std::fs::write(&input, cell("first_slot = 6\n", "").bytes()).unwrap();
    let run = arenaphy!("rx", config, input, "--antennas", "2", "--json");
    run.summary();
    assert!(
        run.stderr.contains("nr.first_slot = 6") && !run.stderr.contains("inspect"),
        "{}",
        run.stderr
    );

    let mut command = crate::support::command();
    command.arg("rx").arg(&config).args(["-", "--format", "cf32", "--antennas", "2"]);
    let run = crate::support::outcome(command.stdin(std::fs::File::open(&input).unwrap()));
    assert!(run.stderr.contains("arenaphy inspect"), "{}", run.stderr);
}

#[test]
fn inspect_puts_the_trials_findings_in_place_of_what_they_explain() {
    let folder = tempfile::tempdir().unwrap();
    let [config, grants, input] =
        ["cell.toml", "grants.jsonl", "air.raw"].map(|name| folder.path().join(name));
    std::fs::write(&config, CELL).unwrap();
    std::fs::write(&grants, r#"{"slot":1,"rnti":7,"scrambling_id":1,"prbs":12,"mcs":20}"#).unwrap();
    std::fs::write(&input, cell("first_slot = 6\n", "").bytes()).unwrap();
    for is_piped in [false, true] {
        let mut command = crate::support::command();
        command.arg("inspect").arg(if is_piped { Path::new("-") } else { &input });
        command.arg("--config").arg(&config).arg("--grants").arg(&grants);
        command.args(["--format", "ci16", "--antennas", "2", "--json"]);
        let run = crate::support::outcome(command.stdin(std::fs::File::open(&input).unwrap()));
        let ids = Vec::from_iter(run.lines("finding").into_iter().map(|it| it["id"].clone()));
        assert_eq!(ids, ["format", "first-slot"], "{}", run.stdout);
        assert_eq!(run.summary()["with_config"]["passed"], 0);
    }
}

#[test]
fn other_software_s_recordings_are_blamed_only_once_spoiled() {
    let Some(root) = corpus("") else { return };
    for sound in
        ["pusch/waterfall_simo", "nr-uplink/pucch0", "nr-uplink/uci_csi", "nr-uplink/prach_0"]
    {
        Case::of_corpus(&root.join(sound)).finds(&[]);
    }
    let sionna = Case::of_corpus(&root.join("pusch/mu_2users"));
    let spoiled = sionna.shifted(-250e3).without_first(700).swapped().antennas(2);
    spoiled.finds(&[("antennas", "= 4"), ("swapped-iq", ""), ("offset", "-250e3"), ("start", "")]);
    let on_air =
        Case { frequency_hz: None, ..Case::of_corpus(&root.join("nr-uplink/air_n78_64qam")) };
    let unset = on_air.with_nr(|nr| (nr.first_slot, nr.carrier_hz) = (0, None));
    unset.finds(&[("first-slot", "= 7"), ("carrier-hz", "")]);
    let bursts = Case::of_corpus(&root.join("mimo-ofdm/renew_8x2_qpsk"));
    bursts.antennas(4).finds(&[("antennas", "= 8")]);
}
