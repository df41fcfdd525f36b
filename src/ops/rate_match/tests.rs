use super::*;
use crate::ops::ldpc::encode_in_place;
use crate::testing::{corpus, read_npy};

#[test]
fn encoding_and_every_redundancy_version_match_the_corpus() {
    let Some(root) = corpus("ops") else { return };
    let mut cases = 0;
    for folder in std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()) {
        if !folder.file_name().unwrap().to_string_lossy().starts_with("ldpc_") {
            continue;
        }
        let case: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.join("case.json")).unwrap()).unwrap();
        let number = |name: &str| case["parameters"][name].as_u64().unwrap() as usize;
        let graph = if number("base_graph") == 1 { BaseGraph::One } else { BaseGraph::Two };
        let (code, k, e) = (Code::new(graph, number("z")).unwrap(), number("k"), number("e"));
        let read = |name: &str| read_npy::<u8>(&folder.join(name)).1;
        let (codewords, matched) =
            (read("expected_codeword.npy"), read("expected_rate_matched.npy"));
        for (index, message) in read("bits.npy").chunks(k).enumerate() {
            let mut codeword = message.to_vec();
            codeword.resize(code.codeword_bits(), 0);
            encode_in_place(code, &mut codeword);
            assert!(
                codeword == codewords[index * codeword.len()..][..codeword.len()],
                "{folder:?}"
            );
            for rv in 0..4 {
                let mut sent = vec![9; e];
                let sendable = &codeword[2 * code.lifting()..];
                Ring::new(code, k, None, rv).select(sendable, number("bits_per_symbol"), &mut sent);
                assert!(
                    sent == matched[(index * 4 + rv as usize) * e..][..e],
                    "{folder:?} rv {rv}"
                );
            }
        }
        cases += 1;
    }
    assert!(cases >= 8);
}
