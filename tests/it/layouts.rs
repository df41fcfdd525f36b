//! `plan --buffers`.

use crate::support::{arenaphy, corpus};

#[test]
fn the_hard_layouts_fit_with_no_overlap() {
    for name in 'A'..='K' {
        let Some(path) = corpus(&format!("layouts/{name}.1048576.csv")) else { return };
        let layout =
            &arenaphy!("plan", "--buffers", path, "--budget", "1MiB", "--json").lines("layout")[0];
        let place = |line: &str| {
            let (id, rest) = line.split_once(',').unwrap();
            let numbers: Vec<u64> = rest.split(',').map(|cell| cell.parse().unwrap()).collect();
            let offset = layout["offsets"][id].as_u64().unwrap();
            [numbers[0], numbers[1], offset, offset + numbers[2]]
        };
        let text = std::fs::read_to_string(&path).unwrap();
        let boxes: Vec<_> = text.lines().skip(1).map(place).collect();
        for (index, a) in boxes.iter().enumerate() {
            assert!(a[3] <= 1 << 20, "{name}");
            let apart = |b: &[u64; 4]| a[1] <= b[0] || b[1] <= a[0] || a[3] <= b[2] || b[3] <= a[2];
            assert!(boxes[..index].iter().all(apart), "{name}");
        }
    }
}

#[test]
fn a_layout_over_its_budget_is_printed_and_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "id,lower,upper,size\na,0,2,100\nb,1,3,50\nc,2,4,100\n").unwrap();
    let free = &arenaphy!("plan", "--buffers", file.path(), "--json").lines("layout")[0];
    assert_eq!((&free["fits"], &free["arena_bytes"]), (&true.into(), &150.into()));
    let tight = arenaphy!("plan", "--buffers", file.path(), "--budget", "149", "--json");
    tight.assert_fails(3, "short by 1 B");
    assert!(tight.stdout.contains(r#""fits":false"#));
}
