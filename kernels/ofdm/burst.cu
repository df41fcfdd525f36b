// Decoding one MIMO-OFDM burst. src/ofdm/decode describes the steps and the buffers, and its cpu
// folder has the same arithmetic with the reasons for the constants.
#include "ops/demap.cuh"
#include "ops/equalize.cuh"
#include "records.cuh"

#if SEARCH
#define SEARCH_MIXED 0
#include "ops/search.cuh"
#endif

#define THREADS 128
#define WARPS (THREADS / 32)
#define TRAINING (STREAMS * REPEATS)
#define WINDOWS (TRAINING + SYMBOLS)
#define POINTS (STREAMS * SYMBOLS * DATA_TONES)
#define TAU 6.2831853f
#define ZERO make_float2(0.0f, 0.0f)
#define ONE make_float2(1.0f, 0.0f)
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void

#define NOISE_FLOOR 1e-7f
#define DC_MIN 4.0f
#define CENTRE_BINS 16.0f
#define TRUST 100.0f
#define DRIFT_STEP 0.2f
#define GAIN_STEP 0.25f
#define DELAY_STEP 0.1f
#define DELAY_RATE_STEP 0.0025f

INLINE unsigned thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

// The sum over the block, in every thread.
INLINE float block_sum(float value) {
    __shared__ float partial[WARPS];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0.0f;
    EACH(warp, WARPS) sum += partial[warp];
    return sum;
}

INLINE float2 block_sum(float2 value) {
    const float x = block_sum(value.x);
    return make_float2(x, block_sum(value.y));
}

INLINE float coarse_offset(const Pairs* pairs) {
    float2 sum = ZERO;
    for (int antenna = 0; antenna < ANTENNAS; antenna++) sum += pairs[antenna].correlation;
    return atan2f(sum.y, sum.x) / TAU;
}

// A block for each antenna; eight threads for each window.
KERNEL burst_offset(const float2* __restrict__ samples, const Window* __restrict__ windows, Pairs* pairs) {
    const float2* row = samples + blockIdx.y * SAMPLES;
    const float2 origin = row[windows[0].start];
    float2 earlies = ZERO, lates = ZERO, products = ZERO;
    float energy = 0.0f, count = 0.0f;
    for (int index = threadIdx.x / 8; index < WINDOWS; index += THREADS / 8) {
        const Window window = windows[index];
        for (unsigned pair = threadIdx.x % 8; pair < window.pairs; pair += 8) {
            const float2 early = row[window.pairs_start + pair] - origin;
            const float2 late = row[window.pairs_start + pair + FFT_SIZE] - origin;
            earlies += early;
            lates += late;
            products = mul_conj_add(late, early, products);
            energy += 0.5f * (norm_sqr(early) + norm_sqr(late));
            count += 1.0f;
        }
    }
    const float share = reciprocal(fmaxf(block_sum(count), 1.0f));
    const float2 early = block_sum(earlies) * share;
    const float2 late = block_sum(lates) * share;
    products = block_sum(products);
    const float power = block_sum(energy) * share - 0.5f * (norm_sqr(early) + norm_sqr(late));
    if (threadIdx.x != 0) return;

    Pairs found = {ZERO, origin, 0.0f, 0.0f};
    if (power >= 1e-34f) {
        const float2 correlation = (products * share - mul_conj(late, early)) * reciprocal(power);
        const float shared = fmaxf(hypotf(correlation.x, correlation.y), 1e-6f);
        const float unshared = fmaxf(1.0f - shared, 1e-5f);
        const float2 moved = ONE - correlation * reciprocal(shared);
        const float doubt = reciprocal(norm_sqr(moved) + unshared * (2.0f * USED_TONES / FFT_SIZE));
        const float2 dc = origin + early + mul_conj(late - early, moved) * doubt;
        const float variance = 2.0f * unshared * share * doubt;
        const float own = USES_CENTRE ? CENTRE_BINS / USED_TONES : 0.0f;
        found.correlation = correlation * (shared * reciprocal(unshared));
        found.dc = norm_sqr(dc) > power * (DC_MIN * variance + own) ? dc : ZERO;
        found.noise = unshared * power;
    }
    pairs[blockIdx.y] = found;
}

KERNEL burst_cut(const float2* __restrict__ samples, const Window* __restrict__ windows,
                 const Pairs* __restrict__ pairs, float2* __restrict__ spectra) {
    const unsigned index = thread_index();
    if (index >= WINDOWS * FFT_SIZE) return;
    const unsigned position = windows[index / FFT_SIZE].start + index % FFT_SIZE;
    // Whole periods first, with the product's rounding error, so that late samples keep their phase.
    const float offset = -coarse_offset(pairs), periods = position / FFT_SIZE;
    const float whole = offset * periods;
    const float turns = whole - rintf(whole) + fmaf(offset, periods, -whole) +
                        offset * (position % FFT_SIZE) * (1.0f / FFT_SIZE);
    const float2 centred = samples[blockIdx.y * SAMPLES + position] - pairs[blockIdx.y].dc;
    spectra[blockIdx.y * (WINDOWS * FFT_SIZE) + index] = centred * phasor(turns);
}

// Picks the tones out of every window; the threads of the first few windows also train.
KERNEL burst_train(const float2* __restrict__ spectra, const unsigned* __restrict__ bins,
                   const float2* __restrict__ training, const Pairs* __restrict__ pairs,
                   float2* __restrict__ received, float2* __restrict__ channel, float* __restrict__ noise) {
    const unsigned window = thread_index() / TONES, tone = thread_index() % TONES, antenna = blockIdx.y;
    if (window >= WINDOWS) return;
    const float2* own = spectra + antenna * (WINDOWS * FFT_SIZE) + bins[tone];
    received[(antenna * WINDOWS + window) * TONES + tone] = tone < USED_TONES ? own[window * FFT_SIZE] : ZERO;
    if (window < STREAMS) {
        float2 sum = ZERO;
        EACH(repeat, REPEATS) sum += own[(window * REPEATS + repeat) * FFT_SIZE];
        const float weight = fmaxf(REPEATS * norm_sqr(training[tone]), 1e-30f);
        channel[(antenna * STREAMS + window) * TONES + tone] = mul_conj(sum, training[tone]) * reciprocal(weight);
    }
    if (window == 0) {
        noise[antenna * TONES + tone] = pairs[antenna].noise * (FFT_SIZE * (1.0f + float(STREAMS) / REPEATS));
    }
}

// For each antenna, what scales its noise to 1. The whole block calls it.
INLINE const float* whitening(const float* noise, const float2* channel) {
    __shared__ float scales[ANTENNAS];
    for (int antenna = threadIdx.x / 32; antenna < ANTENNAS; antenna += blockDim.x / 32) {
        float2 sums = ZERO;
        for (int tone = threadIdx.x % 32; tone < USED_TONES; tone += 32) {
            sums.x += noise[antenna * TONES + tone];
            EACH(stream, STREAMS) sums.y += norm_sqr(channel[(antenna * STREAMS + stream) * TONES + tone]);
        }
        sums = warp_sum(sums);
        const float sum = fmaxf(sums.x, sums.y * NOISE_FLOOR);
        if (threadIdx.x % 32 == 0) scales[antenna] = sum > 1e-30f ? rsqrtf(sum * (1.0f / USED_TONES)) : 0.0f;
    }
    __syncthreads();
    return scales;
}

KERNEL burst_detect(const float2* __restrict__ received, const float2* __restrict__ channel,
                    const float* __restrict__ noise, float* __restrict__ precision,
                    float2* __restrict__ symbols, int detector) {
    const float* scales = whitening(noise, channel);
    const int tone = thread_index() % TONES, first = thread_index() / TONES * SYMBOLS_A_THREAD;
    if (first >= SYMBOLS) return;
    float2 links[STREAMS];
    Gram<STREAMS> gram;
    gram.clear();
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        EACH(stream, STREAMS) links[stream] = channel[(antenna * STREAMS + stream) * TONES + tone] * scales[antenna];
        gram.add(links);
    }
    const Filter<STREAMS> filter = gram.filter(detector, 1.0f);
    if (first == 0) EACH(stream, STREAMS) precision[stream * TONES + tone] = filter.precision[stream];
#pragma unroll 1
    for (int symbol = first; symbol < min(first + SYMBOLS_A_THREAD, SYMBOLS); symbol++) {
        float2 matched[STREAMS], detected[STREAMS];
        EACH(stream, STREAMS) matched[stream] = ZERO;
#pragma unroll 4
        for (int antenna = 0; antenna < ANTENNAS; antenna++) {
            EACH(stream, STREAMS) links[stream] = channel[(antenna * STREAMS + stream) * TONES + tone] * scales[antenna];
            add_matched(matched, links, received[(antenna * WINDOWS + TRAINING + symbol) * TONES + tone] * scales[antenna]);
        }
        filter.apply(matched, detected);
        EACH(stream, STREAMS) symbols[(stream * SYMBOLS + symbol) * TONES + tone] = detected[stream];
    }
}

// One stream's tones, shared out over one warp.
struct Tracker {
    const float2* __restrict__ pilots;
    const float* __restrict__ tilts;
    const float* __restrict__ precision;

    INLINE float2 point(int tone, float2 value) const {
        return tone < DATA_TONES ? nearest(POINT_BITS, value) : pilots[tone];
    }

    INLINE float2 turn(int tone, float delay) const { return phasor(-delay * tilts[tone]); }

    INLINE float2 pilot_sum(const float2* row, float delay) const {
        float2 sum = ZERO;
        for (int tone = DATA_TONES + threadIdx.x; tone < USED_TONES; tone += 32) {
            sum = mul_conj_add(mul_conj(row[tone], turn(tone, delay)) * precision[tone], pilots[tone], sum);
        }
        return warp_sum(sum);
    }

    // The gain, and in delay_left the delay, that are left once the track's are taken out.
    INLINE float2 fit(const float2* row, Track track, float& delay_left) const {
        const float2 undo = conj(track.gain) * reciprocal(norm_sqr(track.gain));
        float2 product = ZERO, slope = ZERO;
        float energy = 0.0f;
        for (int tone = threadIdx.x; tone < USED_TONES; tone += 32) {
            const float2 value = mul_conj(row[tone], turn(tone, track.delay)) * undo;
            const float2 decided = point(tone, value), term = mul_conj(value, decided) * precision[tone];
            const float power = norm_sqr(decided) * precision[tone], tilt = tilts[tone];
            product += term;
            energy += power;
            slope += make_float2(term.y * tilt, power * tilt * tilt);
        }
        product = warp_sum(product), slope = warp_sum(slope), energy = warp_sum(energy);
        delay_left = slope.y > 0.0f ? fminf(fmaxf(-slope.x * reciprocal(TAU * slope.y), -0.5f), 0.5f) : 0.0f;
        return energy > 0.0f ? product * reciprocal(energy) : ONE;
    }
};

INLINE float2 direction(float2 value) {
    const float power = norm_sqr(value);
    return power > 1e-30f && power < 1e36f ? value * rsqrtf(power) : ONE;
}

// A warp for each stream goes from symbol to symbol.
KERNEL burst_follow(const float2* pilots, const float* tilts, const float* precision,
                    const float2* __restrict__ symbols, Track* __restrict__ tracks) {
    const Tracker tracker = {pilots, tilts, precision + blockIdx.y * TONES};
    float2 phase = ONE, drift = ONE;
    float level = 1.0f, delay = 0.0f, delay_rate = 0.0f, delay_left;
    for (int symbol = 0; symbol < SYMBOLS; symbol++) {
        const float2* row = symbols + (blockIdx.y * SYMBOLS + symbol) * TONES;
        const float trust = symbol < 2 ? TRUST / 16 : TRUST;
        float2 now = direction(tracker.pilot_sum(row, delay) + phase * drift * trust);
        const float2 gain_left = tracker.fit(row, {now * level, delay, 0.0f}, delay_left);
        now = now * direction(gain_left);
        if (threadIdx.x == 0) tracks[blockIdx.y * SYMBOLS + symbol] = {now * level, delay, 0.0f};

        if (symbol > 0) drift = direction(drift + (mul_conj(now, phase) - drift) * fmaxf(DRIFT_STEP, reciprocal(symbol)));
        phase = now;
        level = fminf(fmaxf(level * (1.0f + GAIN_STEP * (sqrtf(norm_sqr(gain_left)) - 1.0f)), 0.5f), 2.0f);
        delay_rate += DELAY_RATE_STEP * delay_left;
        delay += DELAY_STEP * delay_left + delay_rate;
    }
}

// A warp for each symbol of each stream fits its phase once more, corrects it and decides.
KERNEL burst_settle(const float2* pilots, const float* tilts, const float* precision, float2* symbols,
                    float2* __restrict__ decisions, Track* tracks, int refined) {
    const Tracker tracker = {pilots, tilts, precision + blockIdx.y * TONES};
    const int index = blockIdx.y * SYMBOLS + blockIdx.x;
    float2* row = symbols + index * TONES;
    Track track = tracks[index];
    if (refined) track.gain = direction(track.gain);
    float delay_left, error = 0.0f;
    track.gain = track.gain * direction(tracker.fit(row, track, delay_left));
    const float2 undo = conj(track.gain) * reciprocal(norm_sqr(track.gain));
    for (int tone = threadIdx.x; tone < TONES; tone += 32) {
        const float2 turn = tracker.turn(tone, track.delay), value = mul_conj(row[tone], turn) * undo;
        const float2 decided = tracker.point(tone, value);
        if (tone < DATA_TONES) error += norm_sqr(value - decided);
        row[tone] = value;
        decisions[index * TONES + tone] = decided * direction(track.gain) * turn;
    }
    track.error = warp_sum(error);
    if (threadIdx.x == 0) tracks[index] = track;
}

// Least squares for the channel is zero forcing, with windows in the place of antennas.
// The grid covers the tones exactly, so every thread reaches the shuffles.
KERNEL burst_refine(const float2* __restrict__ received, const float2* __restrict__ decisions,
                    const float2* __restrict__ training, float2* __restrict__ channel, float* __restrict__ noise) {
    const int tone = thread_index() / THREADS_A_TONE, antenna = blockIdx.y;
    float2 sent[STREAMS], matched[STREAMS], links[STREAMS];
    Gram<STREAMS> gram;
    gram.clear();
    EACH(stream, STREAMS) matched[stream] = ZERO;
    float left = 0.0f;
    for (int window = threadIdx.x % THREADS_A_TONE; window < WINDOWS; window += THREADS_A_TONE) {
        EACH(stream, STREAMS) {
            sent[stream] = window >= TRAINING ? decisions[(stream * SYMBOLS + window - TRAINING) * TONES + tone]
                           : stream == window / REPEATS ? training[tone] : ZERO;
        }
        const float2 value = received[(antenna * WINDOWS + window) * TONES + tone];
        gram.add(sent);
        add_matched(matched, sent, value);
        left += norm_sqr(value);
    }
    left = warp_sum<THREADS_A_TONE>(left);
    EACH(i, STREAMS) {
        matched[i] = warp_sum<THREADS_A_TONE>(matched[i]);
        gram.diagonal[i] = warp_sum<THREADS_A_TONE>(gram.diagonal[i]);
        EACH(j, STREAMS) if (j < i) gram.lower[i][j] = warp_sum<THREADS_A_TONE>(gram.lower[i][j]);
    }
    if (threadIdx.x % THREADS_A_TONE != 0) return;
    gram.filter(DETECTOR_ZF, 1.0f).apply(matched, links);
    EACH(stream, STREAMS) {
        left -= mul_conj(links[stream], matched[stream]).x;
        channel[(antenna * STREAMS + stream) * TONES + tone] = links[stream];
    }
    noise[antenna * TONES + tone] = left * (1.0f / (WINDOWS - STREAMS));
}

#if SEARCH
// A thread for each data tone of each symbol.
extern "C" __global__ __launch_bounds__(SEARCH_THREADS) void
burst_search(const float2* __restrict__ received, const float2* __restrict__ channel,
             const float* __restrict__ noise, const Track* __restrict__ tracks,
             const float* __restrict__ tilts, float* __restrict__ searched) {
    const float* scales = whitening(noise, channel);
    const int index = blockIdx.x * SEARCH_THREADS + threadIdx.x;
    const int symbol = index / DATA_TONES, tone = index % DATA_TONES;
    if (symbol >= SYMBOLS) return;
    float2 turns[STREAMS], links[STREAMS], matched[STREAMS];
    EACH(stream, STREAMS) {
        const Track track = tracks[stream * SYMBOLS + symbol];
        turns[stream] = phasor(-track.delay * tilts[tone]) * track.gain;
        matched[stream] = ZERO;
    }
    Gram<STREAMS> gram;
    gram.clear();
#pragma unroll 1
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        const float scale = scales[antenna];
        EACH(stream, STREAMS) links[stream] = channel[(antenna * STREAMS + stream) * TONES + tone] * turns[stream] * scale;
        gram.add(links);
        add_matched(matched, links, received[(antenna * WINDOWS + TRAINING + symbol) * TONES + tone] * scale);
    }
    Search<STREAMS> search;
    search.run(gram, matched, 1.0f, STREAMS, POINT_BITS);
    EACH(stream, STREAMS) EACH(bit, POINT_BITS) {
        searched[((stream * SYMBOLS + symbol) * POINT_BITS + bit) * TONES + tone] = search.llr(stream, bit);
    }
}
#endif

// A thread for each point. Eight neighbours pool their labels into POINT_BITS whole bytes.
KERNEL burst_demap(const float2* __restrict__ symbols, const float* __restrict__ precision,
                   const float* __restrict__ searched, unsigned was_searched,
                   unsigned char* __restrict__ payload, float2* __restrict__ symbols_out,
                   float* __restrict__ llrs_out, const unsigned char* __restrict__ skips_symbols,
                   unsigned symbols_wanted, unsigned llrs_wanted) {
    const unsigned point = thread_index(), row = point / DATA_TONES, tone = point % DATA_TONES;
    const bool keeps_symbols = symbols_wanted && !*skips_symbols;
    unsigned long long labels = 0;
    if (point < POINTS) {
        const float2 value = symbols[row * TONES + tone];
        float llrs[8];
        max_log<POINT_BITS>(value, precision[row / SYMBOLS * TONES + tone], llrs);
        if (keeps_symbols) symbols_out[point] = value;
        EACH(bit, POINT_BITS) {
            if (was_searched) llrs[bit] = searched[(row * POINT_BITS + bit) * TONES + tone];
            labels = labels << 1 | (llrs[bit] < 0.0f);
            if (llrs_wanted) llrs_out[point * POINT_BITS + bit] = llrs[bit];
        }
    }
    const unsigned place = point % 8;
    labels <<= (7 - place) * POINT_BITS;
    EACH(step, 3) labels |= __shfl_xor_sync(~0u, labels, 1 << step);
    if (place < POINT_BITS && point - place < POINTS) payload[point / 8 * POINT_BITS + place] = labels >> (POINT_BITS - 1 - place) * 8;
}

INLINE float decibels(float ratio) { return ratio > 1e-10f ? 10.0f * log10f(fminf(ratio, 1e10f)) : -100.0f; }

// One block.
KERNEL burst_report(const Pairs* __restrict__ pairs, const float2* __restrict__ channel,
                    const float* __restrict__ noise, const Track* __restrict__ tracks, Report* report,
                    float2* __restrict__ channel_out, unsigned channel_wanted) {
    const float* scales = whitening(noise, channel);
    float ratios = 0.0f, alive = 0.0f;
    for (int index = threadIdx.x; index < ANTENNAS * STREAMS * TONES; index += THREADS) {
        ratios += norm_sqr(channel[index] * scales[index / (STREAMS * TONES)]);
        if (channel_wanted && index % TONES < DATA_TONES) {
            channel_out[index / TONES * DATA_TONES + index % TONES] = channel[index];
        }
    }
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        if (scales[antenna] > 0.0f) alive += 1.0f;
    }
    float2 drift = ZERO;
    for (int stream = 0; stream < STREAMS; stream++) {
        const Track* own = tracks + stream * SYMBOLS;
        float error = 0.0f;
        for (int symbol = threadIdx.x; symbol < SYMBOLS; symbol += THREADS) {
            error += own[symbol].error;
            if (symbol > 0) drift = mul_conj_add(own[symbol].gain, own[symbol - 1].gain, drift);
        }
        error = block_sum(error);
        if (threadIdx.x == 0) report->evm_db[stream] = decibels(error * (1.0f / (SYMBOLS * DATA_TONES)));
    }
    ratios = block_sum(ratios);
    drift = block_sum(drift);
    if (threadIdx.x != 0) return;
    report->snr_db = decibels(ratios * reciprocal(alive * (STREAMS * USED_TONES)));
    report->cfo_subcarriers = coarse_offset(pairs) + atan2f(drift.y, drift.x) * (FFT_SIZE / (TAU * (FFT_SIZE + PREFIX)));
}
