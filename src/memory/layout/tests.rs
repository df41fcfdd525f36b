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
    let crowd = vec![request(0..1, 1); MAX_BUFFERS + 1];
    assert_eq!(plan(&crowd, None), Err(LayoutError::TooMany(MAX_BUFFERS + 1)));
}
