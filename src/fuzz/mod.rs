//! Seeded mutation tests of everything that parses outside bytes: none may panic, whatever it is
//! given.

mod mutation;

pub(crate) use self::mutation::{for_each_case, mutate, mutate_text};
use crate::board::Board;
use crate::nr::ScheduledGrant;
use crate::{Config, Device, Receiver, Target};

const CELL: &str = include_str!("../../tests/clients/cell.toml");

#[test]
fn configs() {
    let shared = "[input]\nantennas = 2\nsample_rate = 25000000\noffset_hz = 1000\n[runtime]\nin_flight = 2\n\
        [detector]\nkind = \"kbest\"\nk = 8\n[memory]\nbudget = 90000000\n";
    let serve = "[serve]\nbuffer = 4000000\nmetrics = 1\n[[serve.sink]]\nbuffer = 2000000\n[serve.source.udp]\n\
        payload_bytes = 1000\nreorder = 4\nsocket_buffer = 100000\n";
    let limits = "[nr.limits]\nprbs = 6\nusers = 2\nlayers = 2\nmcs = 20\nharq_processes = 2\n";
    let originals = [
        CELL.into(),
        format!("{CELL}{limits}{serve}")
            .replace("[nr]\n", "[nr]\nfirst_slot = 1\nfirst_crb = 2\ncarrier_hz = 3\n"),
        include_str!("../../examples/ofdm.toml").into(),
        format!("{shared}[wifi]\nmax_frame_bytes = 2000\n{serve}"),
    ];
    let mut bound = 0;
    for_each_case(200, |rng| {
        let original: &String = rng.choice(&originals).unwrap();
        let text = mutate_text(rng, original.as_bytes());
        let Ok(config) = String::from_utf8_lossy(&text).parse::<Config>() else { return };
        let Ok(plan) = Receiver::plan(&config, &Target::cpu(1)) else { return };
        if plan.planned_bytes() < 40 << 20
            && let Ok(mut receiver) = plan.bind(&Device::cpu())
        {
            let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(40_000).collect();
            receiver.feed(&noise, |_| Ok(())).unwrap();
            bound += 1;
        }
    });
    assert!(bound > 0);
}

#[test]
fn boards() {
    let folder = tempfile::tempdir().unwrap();
    let (path, config) = (folder.path().join("board.toml"), CELL.parse().unwrap());
    let mut loaded = 0;
    for_each_case(50, |rng| {
        std::fs::write(&path, mutate_text(rng, include_bytes!("../../boards/orin-nano-4gb.toml")))
            .unwrap();
        if let Ok(target) = Board::load(&path).and_then(|board| board.target(Default::default())) {
            let _ = Receiver::plan(&config, &target).map(|plan| plan.to_string());
            loaded += 1;
        }
    });
    assert!(loaded > 0);
}

#[test]
fn grants() {
    let mut config: Config = CELL.parse().unwrap();
    let nr = config.nr.as_mut().unwrap();
    let mut line = serde_json::to_value(nr.pusch.remove(0)).unwrap();
    (line["slot"], line["harq_process"], nr.limits.harq_processes) = (0.into(), 1.into(), Some(2));
    let mut receiver = Receiver::new(&config, &Device::cpu()).unwrap();
    let mut blocks = 0;
    for_each_case(500, |rng| {
        let Ok(line) = ScheduledGrant::from_json(&mutate_text(rng, line.to_string().as_bytes()))
        else {
            return;
        };
        if receiver.schedule(line.slot, &line.grant).is_ok() {
            let noise: Vec<i16> = std::iter::repeat_with(|| rng.i16(..)).take(4 * 1920).collect();
            receiver.push(&noise).unwrap();
            receiver.finish().unwrap();
            while receiver.wait().unwrap().is_some() {
                blocks += 1;
            }
        }
    });
    assert!(blocks > 0);
}

#[cfg(feature = "nn")]
#[test]
fn models() {
    use crate::nn::{Model, Options};

    let Some(folder) = crate::testing::corpus("models") else { return };
    let names = ["aerial_llrnet", "sionna_rk_demapper", "aerial_mcs_selector", "attention_1024"];
    let originals = names.map(|name| std::fs::read(folder.join(name).join("model.onnx")).unwrap());
    let mut bound = 0;
    for_each_case(300, |rng| {
        // The nodes come first in a file and the shapes last, with the weights between them.
        let original = rng.choice(&originals).unwrap();
        let bytes = match original.split_at(if rng.bool() {
            original.len().min(3000)
        } else {
            original.len() - 200
        }) {
            (nodes, rest) if nodes.len() <= 3000 => [&mutate(rng, nodes), rest].concat(),
            (rest, shapes) => [rest, &mutate(rng, shapes)].concat(),
        };
        let plan = Model::from_bytes(bytes)
            .and_then(|model| model.plan(&Options::new().with_batch(1), &Target::cpu(1)));
        if let Some(plan) = plan.ok().filter(|plan| plan.arena_bytes() < 1 << 20) {
            bound += usize::from(plan.bind(&Device::cpu()).is_ok());
        }
    });
    assert!(bound > 0);
}
