// From the transmitters' samples to the antennas': each path's delay and moving gain, then noise.
//
// A thread has HELD antennas.
#include "sim/philox.cuh"

#define THREADS 128

// sent is [TRANSMITTERS, stride], gains [ANTENNAS, TRANSMITTERS, paths, knots] and received
// [sample, ANTENNAS].
extern "C" __global__ void __launch_bounds__(THREADS, 4)
propagate(const Order* __restrict__ order, const float2* __restrict__ sent,
          const Delay* __restrict__ delays, const float2* __restrict__ gains,
          float2* __restrict__ received, int stride, int paths, int knots, int step) {
    const int sample = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * HELD;
    if (sample >= order->count) return;
    const int available = order->available, knot = sample / step;
    const float onward = (float)(sample % step) / step;
    float2 sums[HELD] = {};
    for (int path = 0; path < paths; path++) {
        const Delay delay = delays[path];
        const int oldest = order->before + sample - delay.lag;
        const bool inside = oldest >= 0 && oldest + TAPS <= available;
#pragma unroll 2
        for (int transmitter = 0; transmitter < TRANSMITTERS; transmitter++) {
            const float2* row = sent + (size_t)transmitter * stride;
            float2 delayed = make_float2(0.0f, 0.0f);
            if (inside) {
                EACH(tap, TAPS) delayed += row[oldest + tap] * delay.weights[tap];
            } else {
                for (int at = max(oldest, 0); at < min(oldest + TAPS, available); at++) {
                    delayed += row[at] * delays[path].weights[at - oldest];
                }
            }
            EACH(a, HELD) if (ANTENNAS % HELD == 0 || first + a < ANTENNAS) {
                const size_t link = (first + a) * TRANSMITTERS + transmitter;
                const float2* pair = gains + (link * paths + path) * knots + knot;
                sums[a] = mul_add(pair[0] + (pair[1] - pair[0]) * onward, delayed, sums[a]);
            }
        }
    }
    EACH(a, HELD) if (first + a < ANTENNAS) {
        const float2 noise = gaussian(order->draw, FOR_NOISE, (order->start + sample) * ANTENNAS + first + a);
        received[(size_t)sample * ANTENNAS + first + a] = sums[a] + noise * order->noise_amplitude;
    }
}
