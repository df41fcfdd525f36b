use core::ops::Range;

use super::*;

fn request(live: Range<u64>, bytes: u64) -> Request {
    Request { live, bytes, align: 1 }
}

#[test]
fn a_buffer_reuses_the_bytes_of_one_that_ends_as_it_starts() {
    let layout = plan(&[request(0..2, 8), request(2..4, 8)], None).unwrap();
    assert_eq!(layout, Layout { offsets: vec![0, 0], bytes: 8 });
}

#[test]
fn the_checker_names_each_kind_of_fault() {
    let requests = [request(0..2, 8), Request { align: 4, ..request(1..3, 8) }];
    let judge =
        |offsets: &[u64], bytes| check(&requests, &Layout { offsets: offsets.to_vec(), bytes });
    assert_eq!(judge(&[0, 8], 16), Ok(()));
    assert_eq!(judge(&[0], 16), Err(LayoutError::WrongCount));
    assert_eq!(judge(&[0, 9], 17), Err(LayoutError::Misaligned(1)));
    assert_eq!(judge(&[0, 8], 15), Err(LayoutError::Outside(1)));
    assert_eq!(judge(&[u64::MAX, 8], 16), Err(LayoutError::Outside(0)));
    assert_eq!(judge(&[1, 8], 16), Err(LayoutError::Overlap(0, 1)));
}

#[test]
fn impossible_requests_are_errors() {
    let backwards = request(Range { start: 3, end: 1 }, 8);
    assert_eq!(plan(&[backwards], None), Err(LayoutError::Backwards(0)));
    let unaligned = Request { align: 0, ..request(0..1, 8) };
    assert_eq!(plan(&[unaligned], None), Err(LayoutError::ZeroAlignment(0)));
    assert_eq!(
        plan(&[request(0..1, u64::MAX), request(0..1, 1)], None),
        Err(LayoutError::TooLarge)
    );
    let crowd = vec![request(0..1, 1); BUFFERS_MAX + 1];
    assert_eq!(plan(&crowd, None), Err(LayoutError::TooMany(BUFFERS_MAX + 1)));
}

fn corpus_problem(name: char) -> Option<Vec<Request>> {
    let path = crate::testing::corpus(&format!("layouts/{name}.1048576.csv"))?;
    let row = |line: &str| {
        let fields: Vec<u64> = line.split(',').map(|field| field.parse().unwrap()).collect();
        request(fields[1]..fields[2], fields[3])
    };
    Some(std::fs::read_to_string(path).unwrap().lines().skip(1).map(row).collect())
}

#[test]
fn the_hard_problems_fit_where_first_fit_does_not() {
    const CAPACITY: u64 = 1 << 20;
    let mut rng = fastrand::Rng::with_seed(1);
    for name in 'A'..='K' {
        let Some(mut requests) = corpus_problem(name) else { return };
        assert!(plan(&requests, None).unwrap().bytes > CAPACITY, "{name}");
        assert!(plan(&requests, Some(CAPACITY)).unwrap().bytes <= CAPACITY, "{name}");
        rng.shuffle(&mut requests);
        for Request { live, .. } in &mut requests {
            *live = u64::MAX - live.end..u64::MAX - live.start;
        }
        assert!(plan(&requests, Some(CAPACITY)).unwrap().bytes <= CAPACITY, "{name}, mirrored");
    }
}

/// Cuts a full rectangle of time and bytes at random, so a layout with no waste exists.
fn perfect_problem(rng: &mut fastrand::Rng, pieces: usize, bytes: u64) -> Vec<Request> {
    let mut requests = vec![request(0..1000, bytes)];
    while requests.len() < pieces {
        let index = rng.usize(..requests.len());
        let Request { live, bytes, .. } = requests[index].clone();
        if rng.bool() && live.end - live.start > 1 {
            let cut = rng.u64(live.start + 1..live.end);
            requests[index].live.end = cut;
            requests.push(request(cut..live.end, bytes));
        } else if bytes > 1 {
            let cut = rng.u64(1..bytes);
            requests[index].bytes = cut;
            requests.push(request(live, bytes - cut));
        }
    }
    rng.shuffle(&mut requests);
    requests
}

#[test]
fn a_rectangle_cut_to_pieces_is_put_together_again() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut searched = 0;
    for _ in 0..30 {
        let requests = perfect_problem(&mut rng, 60, 100_000);
        searched += usize::from(plan(&requests, None).unwrap().bytes > 100_000);
        let layout = plan(&requests, Some(100_000)).unwrap();
        assert_eq!(layout.bytes, 100_000);
        assert_eq!(plan(&requests, Some(100_000)).unwrap(), layout);
    }
    assert!(searched >= 10, "first fit solved all but {searched}");
}

/// The best height over every order of stacking, which includes an optimal layout.
fn optimum(waiting: &mut Vec<Request>, floors: [u64; 8]) -> u64 {
    let count = waiting.len();
    let stack_next = |index| {
        let next = waiting.remove(index);
        let mut floors = floors;
        let under = &mut floors[next.live.start as usize..next.live.end as usize];
        under.fill(under.iter().max().unwrap().next_multiple_of(next.align) + next.bytes);
        let best = optimum(waiting, floors);
        waiting.insert(index, next);
        best
    };
    (0..count).map(stack_next).min().unwrap_or_else(|| floors.into_iter().max().unwrap())
}

#[test]
fn small_aligned_problems_reach_the_optimum_of_brute_force() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let draw = |_| {
            let start = rng.u64(0..7);
            Request {
                live: start..rng.u64(start + 1..=8),
                bytes: rng.u64(1..20),
                align: 1 << rng.u32(0..4),
            }
        };
        let mut requests: Vec<Request> = (0..6).map(draw).collect();
        let best = optimum(&mut requests, [0; 8]);
        assert_eq!(plan(&requests, Some(best)).unwrap().bytes, best, "{requests:?}");
    }
}

#[test]
fn a_capacity_out_of_reach_still_gives_the_best_layout_found() {
    let mut requests = perfect_problem(&mut fastrand::Rng::with_seed(4), 120, 100_000);
    requests.extend([request(5..5, 9), request(0..9, 0)]);
    assert!(plan(&requests, None).unwrap().bytes > 100_000);
    assert_eq!(plan(&requests, Some(0)).unwrap().bytes, 100_000);
}
