// The data symbols of Wi-Fi frames to soft bits. src/wifi/demodulate.rs is the CPU form.
//
// A block takes a frame, TILE symbols at a time with one in each warp: FFT, detection, pilot
// tracking, demapping and deinterleaving, with nothing between them leaving the block.
#include "ops/demap.cuh"
#include "records.cuh"

#if SEARCH
#define SEARCH_MIXED 0
#include "ops/search.cuh"
#endif

#define BINS 64
#define PLANES_PER_STREAM 6
#define PUNCTURED (2 * PLANES_PER_STREAM * BINS)

// The Kalman filter of src/wifi/track.rs.
INLINE void predict(Drift& drift) {
    drift.value += drift.rate;
    drift.value_variance += 2.0f * drift.covariance + drift.rate_variance + drift.value_wander;
    drift.covariance += drift.rate_variance;
    drift.rate_variance += drift.rate_wander;
}

INLINE void correct(Drift& drift, float error) {
    const float share = __fdividef(1.0f, drift.value_variance + drift.noise);
    const float rate_gain = drift.covariance * share;
    drift.value += drift.value_variance * share * error;
    drift.rate += rate_gain * error;
    drift.rate_variance -= rate_gain * drift.covariance;
    drift.value_variance *= drift.noise * share;
    drift.covariance *= drift.noise * share;
}

struct Correction {
    float phase, slope, scale;
};

// Takes samples `lane` and `lane + 32`, and leaves bins `2 reverse(lane)` and the next.
INLINE void fft64(float2 (&x)[2], float2 first_twiddle, const float2 (&twiddles)[5], int lane) {
    const float2 difference = (x[0] - x[1]) * first_twiddle;
    x[0] += x[1];
    x[1] = difference;
    EACH(stage, 5) EACH(half, 2) {
        const int reach = 16 >> stage;
        const float2 other = make_float2(__shfl_xor_sync(~0u, x[half].x, reach),
                                         __shfl_xor_sync(~0u, x[half].y, reach));
        x[half] = lane & reach ? (other - x[half]) * twiddles[stage] : other + x[half];
    }
}

// Each group of four threads follows the same symbol, with a pilot in each.
INLINE Correction track(Tracker& tracker, const FrameJob& job, float2 pilot, int offset, int slip) {
    const float subcarrier = 14.0f * (threadIdx.x % 4) - 21.0f, arm = subcarrier - tracker.centre;
    const float turns = job.cfo * offset, carrier = job.carrier + (turns - truncf(turns));
    const float slipped = slip * (1.0f / BINS);
    predict(tracker.phase);
    predict(tracker.slope);
    const float known = subcarrier * slipped + carrier;
    pilot = mul_conj(pilot, phasor(arm * tracker.slope.value + known + tracker.phase.value));
    const float error = __fdividef(pilot.y, 6.2831853f * tracker.gain);
    correct(tracker.phase, warp_sum<4>(error));
    correct(tracker.slope, warp_sum<4>(error * arm) * tracker.leverage);
    const float gain = fminf(fmaxf(warp_sum<4>(pilot.x), 0.25f), 4.0f);
    tracker.gain += (float)GAIN_STEP * (gain - tracker.gain);
    return Correction{tracker.centre * tracker.slope.value - tracker.phase.value - carrier,
                      -tracker.slope.value - slipped, __fdividef(1.0f, tracker.gain)};
}

INLINE signed char to_soft(float value) { return __float2int_rn(fmaxf(fminf(value, 127.0f), -127.0f)); }

// Where a symbol's points wait for a search, or are kept.
INLINE unsigned points_place(const FrameJob& job, int symbol) { return (job.first_symbol + symbol) * 2 * BINS; }

template <int BITS>
INLINE void demap(float2 point, float gain, signed char* planes) {
    EACH(axis, 2) {
        float llrs[BITS];
        axis_llrs<BITS>(axis == 0 ? point.x : point.y, gain, llrs);
        EACH(bit, BITS) planes[(axis * BITS + bit) * BINS] = to_soft(llrs[bit]);
    }
}

extern "C" __global__ void __launch_bounds__(32 * TILE)
wifi_demodulate(const FrameJob* jobs, const Shape* shapes, const unsigned short* places, float2* to_search,
                signed char* soft, const float2* samples, unsigned plane_len, const unsigned char* signs
#if KEEPS_POINTS
                , float2* kept
#endif
                ) {
    __shared__ FrameJob job;
    __shared__ float2 points[TILE][2][BINS];
    __shared__ signed char planes[TILE][PUNCTURED + 4];
    __shared__ Correction corrections[TILE];
    __shared__ int next_slip;

    if (jobs[blockIdx.x].symbols == 0) return;
    for (unsigned word = threadIdx.x; word < sizeof(FrameJob) / 4; word += blockDim.x) {
        reinterpret_cast<unsigned*>(&job)[word] = reinterpret_cast<const unsigned*>(jobs + blockIdx.x)[word];
    }
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first_bin = __brev(lane) >> 26;
    if (lane == 0) planes[warp][PUNCTURED] = 0;
    __syncthreads();

    const Shape shape = shapes[job.mode];
    const int symbols = job.symbols;
    const float2 turns[2] = {phasor(-job.cfo * lane), phasor(-job.cfo * (lane + 32))};
    const float2 first_twiddle = phasor(lane * (-1.0f / BINS));
    float2 twiddles[5];
    EACH(stage, 5) twiddles[stage] = phasor((lane & ((16 >> stage) - 1)) * (-1.0f / (32 >> stage)));
#if SEARCH
    const bool searches = shape.streams == 2;
#else
    const bool searches = false;
#endif
    Tracker tracker = job.tracker;
    int slip = 0;

    for (int first = 0; first < symbols; first += TILE) {
        const int symbol = first + warp;
        float2 sums[2][2] = {};
        if (symbol < symbols) {
            const float2* window = samples + (job.first_sample + symbol * job.symbol_samples + slip);
            float2 x[ANTENNAS][2];
            EACH(antenna, ANTENNAS) EACH(half, 2) x[antenna][half] = window[antenna * plane_len + lane + 32 * half];
            EACH(antenna, ANTENNAS) {
                const float2 dc = make_float2(job.dc[antenna][0], job.dc[antenna][1]);
                EACH(half, 2) x[antenna][half] = (x[antenna][half] - dc) * turns[half];
                fft64(x[antenna], first_twiddle, twiddles, lane);
                EACH(stream, 2) EACH(half, 2) {
                    const float(&filter)[2][BINS] = job.filters[stream][antenna];
                    const float2 weight = make_float2(filter[0][first_bin + half], filter[1][first_bin + half]);
                    sums[stream][half] = mul_add(x[antenna][half], weight, sums[stream][half]);
                }
            }
        }
        // Only the pilots are read from here.
        EACH(stream, 2) EACH(half, 2) points[warp][stream][first_bin + half] = sums[stream][half];
        __syncthreads();

        if (warp == 0) {
            const int pilot = lane % 4, bin = (14 * pilot - 21) & (BINS - 1);
            // Each group of four fetches one symbol's pilots, before the serial part needs them.
            static_assert(TILE == 8, "a warp holds the pilots of eight symbols");
            const unsigned negative = signs[shape.first_signs + (first + lane / 4) % shape.signs_period];
            float2 fetched = make_float2(0.0f, 0.0f);
            EACH(stream, 2) {
                const float weight = job.pilot_weights[stream][pilot];
                fetched += points[lane / 4][stream][bin] * (negative >> (4 * stream + pilot) & 1 ? -weight : weight);
            }
            for (int index = 0; index < min(TILE, symbols - first); ++index) {
                const float2 sum = make_float2(__shfl_sync(~0u, fetched.x, 4 * index + pilot),
                                               __shfl_sync(~0u, fetched.y, 4 * index + pilot));
                const int offset = (first + index) * (int)job.symbol_samples + slip;
                const Correction correction = track(tracker, job, sum, offset, slip);
                if (lane == 0) corrections[index] = correction;
            }
            const float late = fmaxf(fminf(-tracker.slope.value * BINS, SLIP_MAX), -SLIP_MAX);
            if (lane == 0) next_slip = __float2int_rn(late);
        }
        __syncthreads();

        slip = next_slip;
        if (symbol >= symbols) break;
        const Correction correction = corrections[warp];
        EACH(half, 2) {
            const int bin = first_bin + half, subcarrier = bin < BINS / 2 ? bin : bin - BINS;
            const float2 turn = phasor(subcarrier * correction.slope + correction.phase) * correction.scale;
            EACH(stream, 2) {
                if (stream >= shape.streams) continue;
                const float2 point = sums[stream][half] * turn;
#if KEEPS_POINTS
                if (job.keeps_points) kept[points_place(job, symbol) + stream * BINS + bin] = point;
#endif
                signed char* out = &planes[warp][stream * PLANES_PER_STREAM * BINS + bin];
                if (searches) to_search[points_place(job, symbol) + stream * BINS + bin] = point * job.soft_gains[stream][bin];
                else if (shape.bits == 6) demap<3>(point, job.soft_gains[stream][bin], out);
                else if (shape.bits == 4) demap<2>(point, job.soft_gains[stream][bin], out);
                else demap<1>(point, job.soft_gains[stream][bin], out);
            }
        }
        if (searches) continue;
        __syncwarp();
        signed char* out = soft + 64 * job.first_word + symbol * shape.soft_bits;
        for (unsigned index = lane; index < shape.soft_bits; index += 32) {
            out[index] = planes[warp][places[shape.first_place + index]];
        }
    }
}

#if SEARCH
// Finishes the frames of two streams, a symbol in each block. See src/wifi/search.rs.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS)
wifi_search(const FrameJob* jobs, const Shape* shapes, const unsigned short* places,
            const float2* to_search, signed char* soft) {
    __shared__ signed char planes[PUNCTURED + 1];
    const FrameJob& job = jobs[blockIdx.y];
    const int symbols = job.symbols;
    if ((int)blockIdx.x >= symbols) return;
    const Shape shape = shapes[job.mode];
    if (shape.streams < 2) return;
    const int bits = shape.bits;
    const float2 axis = bits == 1 ? phasor(0.125f) : make_float2(1.0f, 0.0f);
    if (threadIdx.x == 0) planes[PUNCTURED] = 0;

    for (int symbol = blockIdx.x; symbol < symbols; symbol += gridDim.x) {
        const float2* points = to_search + points_place(job, symbol);
        for (int bin = threadIdx.x; bin < BINS; bin += SEARCH_THREADS) {
            const float2 first = points[bin] * axis, second = points[BINS + bin] * axis;
            const float2 cross = make_float2(job.gram[2][bin], job.gram[3][bin]);
            Gram<2> gram;
            gram.clear();
            EACH(stream, 2) gram.diagonal[stream] = job.gram[stream][bin];
            gram.lower[1][0] = cross;
            const float2 matched[2] = {mul_conj_add(second, cross, first * (gram.diagonal[0] + 1.0f)),
                                       mul_add(first, cross, second * (gram.diagonal[1] + 1.0f))};
            Search<2> search;
            search.run(gram, matched, 1.0f, 2, bits);
            EACH(stream, 2) for (int bit = 0; bit < bits; ++bit) {
                const int plane = stream * PLANES_PER_STREAM + bit / 2 + bit % 2 * bits / 2;
                planes[plane * BINS + bin] = to_soft(search.llr(stream, bit) * (float)SOFT_PER_LLR);
            }
        }
        __syncthreads();
        signed char* out = soft + 64 * job.first_word + symbol * shape.soft_bits;
        for (unsigned index = threadIdx.x; index < shape.soft_bits; index += SEARCH_THREADS) {
            out[index] = planes[places[shape.first_place + index]];
        }
        __syncthreads();
    }
}
#endif
