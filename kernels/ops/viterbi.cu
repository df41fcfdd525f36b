// Soft Viterbi decoding of the K = 7 code (133, 171), batched over frames.
//
// One warp decodes one window of a frame, with a butterfly in each lane. Windows overlap by enough
// steps for the paths to merge, so they are independent. blockIdx.y is the frame.
#include "records.cuh"

#define WARP 0xffffffffu
#define UNREACHED 1024
static_assert(UNREACHED + 2 * SOFT_MAX * (WINDOW + 2 * OVERLAP) < 65536, "costs are 16 bits wide");

extern "C" __global__ void __launch_bounds__(32)
viterbi(const Span* spans, const signed char* soft, unsigned* words) {
    __shared__ unsigned long long decisions[WINDOW + 2 * OVERLAP];
    const Span span = spans[blockIdx.y];
    const int steps = span.steps, lane = threadIdx.x;
    soft += 64ull * span.first_word;
    words += span.first_word;
    const int label = (__popc(2 * lane & 0133) & 1) | (__popc(2 * lane & 0171) & 1) << 1;
    const int half = lane < 16 ? 0 : 16;

    for (int keep = blockIdx.x * WINDOW; keep < steps; keep += gridDim.x * WINDOW) {
        const int begin = max(keep - OVERLAP, 0), end = min(keep + WINDOW + OVERLAP, steps);
        // The costs of states `lane` and `lane + 32`. A state's newest bit is its highest.
        unsigned high = begin == 0 ? UNREACHED : 0, low = lane == 0 ? 0 : high;
        for (int base = begin; base < end; base += 32) {
            // Each lane prices the four labels of one step, a byte each.
            unsigned prices = 0;
            if (base + lane < end) {
                const int a = max(min((int)soft[2 * (base + lane)], SOFT_MAX), -SOFT_MAX);
                const int b = max(min((int)soft[2 * (base + lane) + 1], SOFT_MAX), -SOFT_MAX);
                prices = max(-a, 0) * 0x00010001u + max(a, 0) * 0x01000100u +
                         max(-b, 0) * 0x00000101u + max(b, 0) * 0x01010000u;
            }
            const int count = min(end - base, 32);
#pragma unroll 4
            for (int step = 0; step < count; ++step) {
                const unsigned price = __shfl_sync(WARP, prices, step);
                const unsigned straight = price >> 8 * label & 255;
                const unsigned crossed = price >> 8 * (label ^ 3) & 255;
                const unsigned both = low | high << 16;
                const unsigned even = __shfl_sync(WARP, both, 2 * lane & 31) >> half & 0xffff;
                const unsigned odd = __shfl_sync(WARP, both, (2 * lane + 1) & 31) >> half & 0xffff;
                low = min(even + straight, odd + crossed);
                high = min(even + crossed, odd + straight);
                const unsigned long long by_odd =
                    __ballot_sync(WARP, low == odd + crossed) |
                    (unsigned long long)__ballot_sync(WARP, high == odd + straight) << 32;
                if (lane == 0) decisions[base - begin + step] = by_odd;
            }
        }

        unsigned best = min(low << 6 | lane, high << 6 | (lane + 32));
        for (int reach = 16; reach > 0; reach /= 2) best = min(best, __shfl_xor_sync(WARP, best, reach));
        if (lane == 0) {
            unsigned long long history = span.terminated && end == steps ? 0 : best & 63;
#pragma unroll 4
            for (int step = end - 1; step >= keep; --step) {
                history = 2 * history + (decisions[step - begin] >> (history & 63) & 1);
                // The low six bits are the state before this step.
                if (step % 32 == 0 && step < keep + WINDOW) {
                    const unsigned inside = steps - step < 32 ? (1u << (steps - step)) - 1 : ~0u;
                    words[step / 32] = (unsigned)(history >> 6) & inside;
                }
            }
        }
        __syncwarp();
    }
}
