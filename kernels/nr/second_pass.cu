// What some users' symbols need between detection and demapping. src/nr/cpu/second_pass.rs is the
// same algorithm, and explains it.
#include "nr/fft.cuh"
#include "nr/llr.cuh"

enum { THREADS = 256, TRACKED_MAX = 512, GUESSES = 64 };
#define CFO_MAX 0.03f

// A block for each symbol and user.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nr_despread(const Slot* __restrict__ slot, float2* __restrict__ all_symbols,
                float* __restrict__ all_precisions) {
    __shared__ float2 data[PADDED(SUBCARRIERS)], parts[THREADS / 32];
    if ((int)blockIdx.y >= slot->user_count) return;
    const User& user = slot->users[blockIdx.y];
    const int first = user.elements_before[blockIdx.x],
              size = user.elements_before[blockIdx.x + 1] - first;
    if (!(user.flags & PRECODED) || size == 0) return;
    float2* symbols = all_symbols + user.second_pass_offset + first;
    float* precisions = all_precisions + user.second_pass_offset + first;
    float2 gain_and_error = ZERO;
    for (int k = threadIdx.x; k < size; k += THREADS) {
        const float error = __fdividef(1.0f, 1.0f + precisions[k]), gain = precisions[k] * error;
        // Conjugating on both sides makes the transform an inverse.
        data[PADDED(k)] = conj(symbols[k]) * gain;
        gain_and_error += make_float2(gain, error);
    }
    gain_and_error = warp_sum(gain_and_error);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = gain_and_error;
    __syncthreads();
    variable_fft(data, size);
    gain_and_error = ZERO;
    EACH(part, THREADS / 32) gain_and_error += parts[part];
    const float scale = __fdividef(size * rsqrtf(size), fmaxf(gain_and_error.x, 1e-6f));
    const float precision = __fdividef(gain_and_error.x, gain_and_error.y);
    for (int k = threadIdx.x; k < size; k += THREADS) {
        const unsigned place = variable_place(size, k);
        const float2 value = conj(data[PADDED(place)]) * scale;
        symbols[k] = user.bits_per_symbol == 1 && k % 2 ? make_float2(value.y, -value.x) : value;
        precisions[k] = precision;
    }
}

// A block for each user, and a warp for each symbol.
extern "C" __global__ void __launch_bounds__(32 * SYMBOLS, 1)
    nr_track(const Slot* __restrict__ slot, const float2* __restrict__ all_symbols,
             const float* __restrict__ all_precisions, Offsets* __restrict__ offsets,
             Offsets* __restrict__ reported) {
    __shared__ float2 moments[SYMBOLS], slopes[2][SYMBOLS];
    __shared__ float energies[SYMBOLS], fits[GUESSES + 1];
    if ((int)blockIdx.x >= slot->user_count) return;
    const User& user = slot->users[blockIdx.x];
    if (!(user.flags & TRACKED)) return;
    const int symbol = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int first = user.second_pass_offset + user.elements_before[symbol] * user.layers;
    const int count =
        (user.elements_before[symbol + 1] - user.elements_before[symbol]) * user.layers;
    // Runs of 32, spread over the symbol.
    const int step = max(count / TRACKED_MAX, 1) * 32;
    const float2* symbols = all_symbols + first;
    const float* precisions = all_precisions + first;

    float2 moment = ZERO;
    float energy = 0.0f;
#pragma unroll 4
    for (int k = lane; k < count; k += step) {
        const float2 value = symbols[k] * __fdividef(precisions[k], 1.0f + precisions[k]),
                     square = value * value;
        moment -= square * square;
        energy += norm_sqr(square * square);
    }
    moment = warp_sum(moment), energy = warp_sum(energy);
    if (lane == 0) moments[symbol] = moment, energies[symbol] = energy;
    __syncthreads();
    if (threadIdx.x <= GUESSES) {
        const float guess = CFO_MAX * (threadIdx.x * (2.0f / GUESSES) - 1.0f);
        float fit = 0.0f;
        EACH(s, SYMBOLS)
            fit += (moments[s] * quick_phasor(-4.0f * guess * (s - user.sounded_at))).x;
        fits[threadIdx.x] = fmaxf(fit, 0.0f);
    }
    __syncthreads();
    int best = 0;
    for (int guess = 1; guess <= GUESSES; guess++) best = fits[guess] > fits[best] ? guess : best;
    energy = 0.0f;
    EACH(s, SYMBOLS) energy += energies[s];
    const bool is_clear =
        fits[best] * fits[best] - fits[GUESSES / 2] * fits[GUESSES / 2] > 4.0f * energy;
    float cfo = is_clear ? CFO_MAX * (best * (2.0f / GUESSES) - 1.0f) : 0.0f;

    const float time = symbol - user.sounded_at;
    for (int round = 0; round < 2; round++) {
        const float2 undo = quick_phasor(-cfo * time);
        float2 slope = ZERO;
#pragma unroll 4
        for (int k = lane; k < count; k += step) {
            const float2 value = symbols[k] * undo, decided = nearest(user.bits_per_symbol, value);
            slope +=
                make_float2(mul_conj(value, decided).y * time, norm_sqr(decided) * time * time) *
                precisions[k];
        }
        slope = warp_sum(slope);
        if (lane == 0) slopes[round][symbol] = slope;
        __syncthreads();
        slope = make_float2(0.0f, 1e3f);
        EACH(s, SYMBOLS) slope += slopes[round][s];
        cfo += __fdividef(slope.x, TAU * slope.y);
    }
    if (threadIdx.x == 0)
        reported[blockIdx.x].residual_cfo = offsets[blockIdx.x].residual_cfo = cfo;
}

// One block. Writes the descriptor of the second pass, which is empty unless one is needed.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nr_retune(const Slot* __restrict__ slot, Offsets* __restrict__ offsets,
              Offsets* __restrict__ reported, Slot* second) {
    const bool has_user = (int)threadIdx.x < slot->user_count;
    bool is_needed = false;
    if (has_user) {
        const User& user = slot->users[threadIdx.x];
        const float harm =
            fabsf(offsets[threadIdx.x].residual_cfo) * (1 << user.bits_per_symbol / 2);
        is_needed = harm > (user.dmrs_length == 2 ? 0.03f : 0.1f);
    }
    if (!__syncthreads_or(is_needed)) {
        if (threadIdx.x == 0) second->user_count = second->segment_count = second->tile_count = 0;
        return;
    }
    if (has_user) {
        const Offsets own = offsets[threadIdx.x];
        reported[threadIdx.x] = offsets[threadIdx.x] =
            Offsets{own.delay, own.cfo + own.residual_cfo, 0.0f};
    }
    stage(second, slot, sizeof(Slot));
    __syncthreads();
    for (int s = threadIdx.x; s < slot->segment_count; s += THREADS) {
        if (slot->segments[s].terms > 1) second->segments[s].symbols = 0;
    }
}

// Blocks for each symbol and user.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nr_demap(const Slot* __restrict__ slot, const Offsets* __restrict__ offsets,
             const float2* __restrict__ symbols, const float* __restrict__ precisions,
             signed char* __restrict__ llrs) {
    if ((int)blockIdx.y >= slot->user_count) return;
    const User& user = slot->users[blockIdx.y];
    if (!user.flags) return;
    const int symbol = blockIdx.x, end = user.elements_before[symbol + 1] * user.layers;
    const float cfo = offsets[blockIdx.y].residual_cfo;
    const float2 undo = quick_phasor(-cfo * (symbol - user.sounded_at));
    const int first =
        user.elements_before[symbol] * user.layers + blockIdx.z * THREADS + threadIdx.x;
    for (int index = first; index < end; index += gridDim.z * THREADS) {
        const float2 value = symbols[user.second_pass_offset + index] * undo;
        const float precision = precisions[user.second_pass_offset + index];
        if (user.bits_per_symbol == 1)
            store_llrs<1>(llrs + user.llr_offset, index, value, precision);
        else store_llrs(user.bits_per_symbol, llrs + user.llr_offset, index, value, precision);
    }
}
