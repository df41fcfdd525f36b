use fastrand::Rng;

use super::*;
use crate::Device;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{devices, gaussians};

const GRAPHS: [BaseGraph; 2] = [BaseGraph::One, BaseGraph::Two];

fn codeword(rng: &mut Rng, code: Code) -> Vec<u8> {
    let mut codeword: Vec<u8> = (0..code.codeword_bits()).map(|_| rng.u8(..2)).collect();
    encode_in_place(code, &mut codeword);
    codeword
}

fn packed(bits: &[u8]) -> Vec<u8> {
    let byte = |bits: &[u8]| bits.iter().enumerate().map(|(n, bit)| bit << (7 - n)).sum();
    bits.chunks(8).map(byte).collect()
}

/// The LLRs, in nats, of `bits` sent as ±1 at `snr_db`.
fn awgn(rng: &mut Rng, bits: &[u8], snr_db: f64) -> Vec<f64> {
    let snr = 10f64.powf(snr_db / 10.0);
    let noise = gaussians(rng, bits.len()).into_iter().map(|noise| f64::from(noise.re));
    let llr = |(&bit, noise): (&u8, f64)| {
        2.0 * snr * (1.0 - 2.0 * f64::from(bit)) + (8.0 * snr).sqrt() * noise
    };
    bits.iter().zip(noise).map(llr).collect()
}

fn quantised(llrs: &[f64]) -> impl Iterator<Item = i8> {
    llrs.iter().map(|llr| (llr * f64::from(LLR_SCALE)).round() as i8)
}

fn run(decoder: Decoder, device: &Device, llrs: &[i8], batch: usize) -> (Vec<u8>, Vec<Outcome>) {
    let mut bound = decoder.with_batch(batch).bind(device).unwrap();
    let mut results = (vec![0; batch * decoder.message_bytes()], vec![Outcome::default(); batch]);
    bound.write(llrs).unwrap();
    bound.run().unwrap();
    bound.read(&mut results.0, &mut results.1).unwrap();
    results
}

#[test]
fn every_code_encodes_to_a_word_that_satisfies_its_checks() {
    let (mut rng, devices) = (Rng::with_seed(1), devices());
    for graph in GRAPHS {
        assert_eq!(Code::all(graph).count(), 51);
        for code in Code::all(graph) {
            let words = [codeword(&mut rng, code), codeword(&mut rng, code)];
            for bits in reference::checks(code) {
                assert_eq!(bits.iter().fold(0, |sum, &bit| sum ^ words[0][bit]), 0, "{code:?}");
            }
            let messages = words.each_ref().map(|word| &word[..code.message_bits()]).concat();
            for device in [&devices[0], &devices[devices.len() - 1]] {
                let mut encoder = Encoder::new(code).with_batch(2).bind(device).unwrap();
                assert!(encoder.run(&messages).unwrap() == words.concat(), "{code:?} {device:?}");
            }
        }
    }
}

#[test]
fn every_code_corrects_errors_and_the_instruction_sets_agree() {
    let (mut rng, devices) = (Rng::with_seed(2), devices());
    for code in GRAPHS.into_iter().flat_map(Code::all) {
        let (z, word) = (code.lifting(), codeword(&mut rng, code));
        let sent = rng.usize(code.message_bits() * 3 / 2..=code.sendable_bits());
        let snr_db = if z < 16 { 7.0 } else { 5.0 };
        let llrs: Vec<i8> = quantised(&awgn(&mut rng, &word[2 * z..][..sent], snr_db)).collect();
        let noise: Vec<i8> = (0..sent).map(|_| rng.i8(..)).collect();
        let both = [llrs, noise].concat();
        let decoder = Decoder::new(code, sent).with_iterations(8);
        let mut first = None;
        for device in &devices {
            let (messages, outcomes) = run(decoder, device, &both, 2);
            let message = &messages[..decoder.message_bytes()];
            assert!(message == packed(&word[..code.message_bits()]), "{code:?} {device:?}");
            assert!(outcomes[0].converged() && outcomes[0].iterations() < 8, "{code:?} {device:?}");
            assert!(z < 8 || !outcomes[1].converged(), "{code:?} {device:?}");
            if device.gpu.is_none() {
                let results = (messages, outcomes);
                assert!(*first.get_or_insert_with(|| results.clone()) == results, "{code:?}");
            }
        }
    }
}

/// At these SNRs the reference loses about half of its blocks.
#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "the reference takes minutes under emulation")]
fn it_decodes_at_least_as_many_blocks_as_flooding_belief_propagation() {
    const BLOCKS: usize = 40;
    let (mut rng, devices) = (Rng::with_seed(3), devices());
    for (graph, z, columns, snr_db) in [
        (BaseGraph::One, 52, 44, 0.8),
        (BaseGraph::One, 48, 26, 5.4),
        (BaseGraph::Two, 72, 30, -1.6),
    ] {
        let code = Code::new(graph, z).unwrap();
        let (mut llrs, mut sent, mut by_reference) = (Vec::new(), Vec::new(), 0);
        for _ in 0..BLOCKS {
            let word = codeword(&mut rng, code);
            let received = awgn(&mut rng, &word[2 * z..][..columns * z], snr_db);
            let message = &word[..code.message_bits()];
            by_reference += usize::from(reference::decode(code, &received, 20) == message);
            llrs.extend(quantised(&received));
            sent.push(packed(message));
        }
        assert!((4..BLOCKS - 4).contains(&by_reference), "{code:?}: {by_reference}");
        for device in &devices {
            let (messages, _) = run(Decoder::new(code, columns * z), device, &llrs, BLOCKS);
            let got = messages.chunks(sent[0].len());
            let right = got.zip(&sent).filter(|(got, sent)| got == sent).count();
            assert!(right >= by_reference, "{code:?} {device:?}: {right} < {by_reference}");
        }
    }
}

/// The SNRs run evenly through each waterfall, so a lost block is one step of SNR lost.
#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "it takes minutes under emulation")]
fn giving_up_is_quick_and_costs_under_a_twentieth_of_a_decibel() {
    const BLOCKS: usize = 150;
    const STEP_DB: f64 = 0.02;
    let (mut rng, devices) = (Rng::with_seed(5), devices());
    for (graph, z, columns, middle_db) in [
        (BaseGraph::One, 384, 24, 6.6),
        (BaseGraph::One, 288, 66, -1.5),
        (BaseGraph::One, 15, 33, 3.0),
        (BaseGraph::Two, 256, 12, 5.4),
        (BaseGraph::Two, 208, 50, -4.2),
        (BaseGraph::Two, 64, 20, 1.0),
    ] {
        let code = Code::new(graph, z).unwrap();
        let word = codeword(&mut rng, code);
        let waterfall = (0..BLOCKS).map(|at| middle_db + STEP_DB * (at as f64 - 75.0));
        let mut llrs = Vec::new();
        for snr_db in waterfall.chain([middle_db - 15.0]) {
            llrs.extend(quantised(&awgn(&mut rng, &word[2 * z..][..columns * z], snr_db)));
        }
        for device in [&devices[0], &devices[devices.len() - 1]] {
            let decoder = Decoder::new(code, columns * z);
            let [quick, patient] = [true, false]
                .map(|stops| run(decoder.with_early_stop(stops), device, &llrs, BLOCKS + 1).1);
            let [passed, could] =
                [&quick, &patient].map(|all| all.iter().filter(|it| it.converged()).count());
            assert!((30..BLOCKS - 30).contains(&could), "{code:?}: {could}");
            let loss_db = could.saturating_sub(passed) as f64 * STEP_DB;
            assert!(loss_db < 0.05, "{code:?} {device:?}: {passed} of {could}");
            assert!(quick[BLOCKS].iterations() <= 5, "{code:?} {device:?}: {:?}", quick[BLOCKS]);
        }
    }
}

#[test]
fn silence_does_not_converge_but_a_zero_message_does() {
    let code = Code::new(BaseGraph::One, 36).unwrap();
    let llrs = [[0; 1000], [40; 1000]].concat();
    for device in devices() {
        let decoder = Decoder::new(code, 1000).with_iterations(5);
        let (_, outcomes) = run(decoder, &device, &llrs, 2);
        assert_eq!(outcomes, [Outcome::new(false, 3), Outcome::new(true, 1)], "{device:?}");
        let (_, outcomes) = run(decoder.with_early_stop(false), &device, &llrs, 2);
        assert_eq!(outcomes, [Outcome::new(false, 5), Outcome::new(true, 5)], "{device:?}");
    }
}

/// Posteriors sit at their limit for most of this run.
#[test]
fn saturated_llrs_with_confident_errors_stay_decoded() {
    let mut rng = Rng::with_seed(4);
    let code = Code::new(BaseGraph::One, 64).unwrap();
    let word = codeword(&mut rng, code);
    let llr = |&bit: &u8| if (bit == 1) != (rng.usize(..40) == 0) { -128 } else { 127 };
    let llrs: Vec<i8> = word[128..].iter().map(llr).collect();
    let decoder = Decoder::new(code, llrs.len()).with_iterations(60).with_early_stop(false);
    for device in devices() {
        let (message, outcomes) = run(decoder, &device, &llrs, 1);
        assert!(outcomes[0].converged() && message == packed(&word[..22 * 64]), "{device:?}");
    }
}

#[test]
fn impossible_requests_are_errors() {
    assert!(Code::new(BaseGraph::One, 17).unwrap_err().to_string().contains("try 18"));
    assert!([0, 1, 385, usize::MAX].iter().all(|&z| Code::new(BaseGraph::Two, z).is_err()));
    let (code, device) = (Code::new(BaseGraph::Two, 2).unwrap(), Device::cpu());
    let good = Decoder::new(code, 100);
    for decoder in [
        Decoder::new(code, 0),
        Decoder::new(code, 101),
        good.with_batch(0),
        good.with_batch(usize::MAX),
        good.with_iterations(0),
        good.with_iterations(256),
    ] {
        assert!(decoder.bind(&device).is_err(), "{decoder:?}");
    }
    assert!(good.bind(&device).unwrap().write(&[0; 99]).is_err());
    assert!(Encoder::new(code).bind(&device).unwrap().run(&[0; 21]).is_err());
}

#[test]
fn kernels_compile() {
    let code = Code::new(BaseGraph::One, 384).unwrap();
    compile_for_jetsons(|target| Decoder::new(code, 12_672).plan(target));
    compile_variant(|target| Encoder::new(code).plan(target));
}
