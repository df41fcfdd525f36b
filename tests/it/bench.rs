use crate::support::{arenaphy, command, devices, outcome};

#[test]
fn each_job_keeps_the_memory_promise() {
    let jobs = [
        "fft --shape 64x32",
        "fft --shape 30 --batch 3",
        "mmse --shape 100x16x4",
        "zf --shape 10x8x6",
        "mf --shape 1x1x1",
        "demap --shape 1000 --modulation 16qam --exact",
        "matmul --shape 20x4x8 --by 8x2",
        "ldpc --graph 2 --lifting 15 --rate 0.2 --batch 3",
        "response --shape 2x2x2x2x5x3x20 --normalize",
        "rays --shape 2x2x2x3x2",
        "precode --shape 20x2x4",
        "covariance --shape 20x4x2",
        "power --shape 3x4x5 --axes 0,2",
        "ofdm --shape 2x3x128",
        "ofdm --shape 1x1x100 --modulate",
    ];
    for device in devices() {
        for job in jobs {
            let flags = ["--repeat", "3", "--json", "--device", device];
            let summary =
                outcome(command().arg("bench").args(job.split(' ')).args(flags)).summary();
            assert_eq!(
                (&summary["units"], &summary["device"]),
                (&3.into(), &device.into()),
                "{job}"
            );
            assert!(summary["latency_us"]["p50"].as_f64().unwrap() > 0.0, "{job}");
        }
    }
}

#[test]
fn impossible_shapes_are_named() {
    for (job, shape, message) in [
        ("mmse", "16x4", "batch x antennas x streams"),
        ("mmse", "1x65x4", "at most 2^30 × 64 × 16"),
        ("mmse", "ax4", "as in 1000x16x4"),
        ("zf", "1x2x4", "use mmse"),
        ("fft", "0", "cannot transform"),
        ("fft", "2x2x2", "--batch"),
        ("matmul", "7", "2 to 10 dimensions"),
        ("ofdm", "1x1x18446744073709551615", "1 to 65536 points"),
    ] {
        arenaphy!("bench", job, "--shape", shape, "--device", "cpu").assert_fails(2, message);
    }
}

#[test]
fn ldpc_counts_block_errors_on_both_sides_of_its_waterfall() {
    let job = "ldpc --lifting 64 --rate 0.5 --batch 10 --iterations 20 --repeat 1 --json --snr";
    for (snr, errors) in [("-1", 10), ("3", 0)] {
        let summary = outcome(command().arg("bench").args(job.split(' ')).arg(snr)).summary();
        assert_eq!(summary["block_errors"], errors);
    }
    arenaphy!("bench", "ldpc", "--rate", "0.2").assert_fails(2, "from 0.33");
}

#[test]
fn a_job_over_the_budget_is_refused() {
    arenaphy!("bench", "mmse", "--shape", "1048576x16x4", "--budget", "64MiB", "--device", "cpu")
        .assert_fails(3, "arena: host");
}
