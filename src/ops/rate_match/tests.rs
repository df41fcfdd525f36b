use super::*;
use crate::device::cpu::Isa;
use crate::ops::Operator;
use crate::ops::ldpc::Encoder;
use crate::ops::scramble::Gold;
use crate::pipeline::compile_checks::{compile_for_jetsons, compile_variant};
use crate::testing::{OperatorCase, devices};

#[test]
fn encoding_and_every_redundancy_version_match_the_corpus() {
    for case in OperatorCase::all("ldpc_") {
        let number = |name: &str| case.description["parameters"][name].as_u64().unwrap() as usize;
        let graph = if number("base_graph") == 1 { BaseGraph::One } else { BaseGraph::Two };
        let (code, k) = (Code::new(graph, number("z")).unwrap(), number("k"));
        let (mut messages, mut matched) = (Vec::new(), Vec::new());
        for bits in case.array::<u8>("bits").1.chunks(k) {
            messages.extend(bits);
            messages.resize(messages.len() + code.message_bits() - k, 0);
        }
        let codewords = case.array::<u8>("expected_codeword").1;
        for device in devices() {
            let encoder = Encoder::new(code).with_batch(messages.len() / code.message_bits());
            assert!(
                encoder.bind(&device).unwrap().run(&messages).unwrap() == codewords,
                "{code:?}"
            );
        }
        for codeword in codewords.chunks(code.codeword_bits()) {
            for rv in 0..4 {
                let (sendable, mut sent) = (&codeword[2 * code.lifting()..], vec![9; number("e")]);
                Ring::new(code, k, None, rv).select(sendable, number("bits_per_symbol"), &mut sent);
                matched.extend(sent);
            }
        }
        for (device, rv) in
            devices().into_iter().flat_map(|it| [0, 1, 2, 3].map(|rv| (it.clone(), rv)))
        {
            let job =
                RateMatch::new(code, number("e")).with_message_bits(k).with_redundancy_version(rv);
            let job = job.with_interleaving(number("bits_per_symbol"));
            let bound =
                job.with_batch(codewords.len() / code.codeword_bits()).bind(&device).unwrap();
            let want = matched.chunks(number("e")).skip(rv.into()).step_by(4).flatten().copied();
            assert!(want.eq(bound.with("codewords", &codewords).ran().get::<u8>("sent")));
        }
        assert!(matched == case.array::<u8>("expected_rate_matched").1, "{code:?}");
    }
}

#[test]
fn recovery_adds_each_llr_where_selection_took_its_bit_from() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut planes: Box<Planes> = Box::new(bytemuck::Zeroable::zeroed());
    for code in [BaseGraph::One, BaseGraph::Two].into_iter().flat_map(Code::all) {
        let (z, sendable) = (code.lifting(), code.sendable_bits());
        let message_bits = code.message_bits() - rng.usize(..4 * z);
        let limit = rng.bool().then(|| rng.usize(message_bits..sendable));
        let ring = Ring::new(code, message_bits, limit, rng.u8(..4));
        let bits_per_symbol = [1, 2, 4, 6, 8][rng.usize(..5)];
        let count = rng.usize(1..3 * sendable).next_multiple_of(bits_per_symbol);
        let received: Vec<i8> = (0..count).map(|_| rng.i8(-5..=5)).collect();
        let gold = Gold::at(rng.u32(..1 << 31), rng.usize(..100_000));

        let (mut sources, mut flips) = (vec![0; count], vec![0; count]);
        ring.select(&Vec::from_iter(0..sendable), bits_per_symbol, &mut sources);
        gold.clone().scramble(&mut flips);
        let mut want = vec![1; sendable];
        for ((source, flip), llr) in sources.into_iter().zip(flips).zip(&received) {
            want[source] += if flip == 1 { -llr } else { *llr };
        }
        for isa in Isa::available() {
            let mut got = vec![1; sendable];
            recover(isa, ring, bits_per_symbol, gold.clone(), &received, &mut planes, &mut got);
            assert!(got == want, "{code:?} {ring:?} {isa:?}");
        }
    }
}

#[test]
fn the_recovery_operator_undoes_repeats_filler_and_interleaving() {
    let (code, mut rng) = (Code::new(BaseGraph::Two, 20).unwrap(), fastrand::Rng::with_seed(6));
    for (sent, width, rv, limit) in [(240, 1, 0, 1000), (2400, 6, 2, 1000), (800, 4, 3, 500)] {
        let job = RateMatch::new(code, sent).with_message_bits(170).with_interleaving(width);
        let job = job.with_redundancy_version(rv).with_buffer_bits(limit).with_batch(2);
        let (positions, mut sources) = (Vec::from_iter(0..code.sendable_bits()), vec![0; sent]);
        Ring::new(code, 170, Some(limit), rv).select(&positions, width, &mut sources);
        let received = Vec::from_iter((0..2 * sent).map(|_| rng.i8(-30..30)));
        let len = sources.iter().max().unwrap() + 1;
        let mut want = vec![0; 2 * len];
        for (want, received) in want.chunks_mut(len).zip(received.chunks(sent)) {
            want[130..160].fill(127);
            sources.iter().zip(received).for_each(|(&position, llr)| want[position] += llr);
        }
        for device in devices() {
            let bound = job.recovery().bind(&device).unwrap().with("received", &received);
            assert_eq!(bound.ran().get::<i8>("llrs"), want, "{job:?} on {device:?}");
        }
    }
}

#[test]
fn kernels_compile() {
    let code = Code::new(BaseGraph::Two, 64).unwrap();
    let matcher = RateMatch::new(code, 1200);
    compile_for_jetsons(|target| matcher.plan(target));
    compile_variant(|target| matcher.recovery().plan(target));
}
