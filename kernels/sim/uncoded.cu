// The two ends of an uncoded link, one thread a vector.
#include "sim/philox.cuh"

INLINE unsigned label(uint4 words, int stream) {
    const unsigned word = stream < 4 ? words.x : stream < 8 ? words.y : stream < 12 ? words.z : words.w;
    return word >> 8 * (stream % 4) & ((1 << SYMBOL_BITS) - 1);
}

extern "C" __global__ void send(const Order* order, const float2* points, const float2* channels,
                                float2* received, float* variance) {
    const unsigned vector = blockIdx.x * blockDim.x + threadIdx.x;
    const Draw draw = later(order->draw, vector);
    const uint4 words = random_words(draw, FOR_PAYLOAD, 0);
    if (vector == 0) *variance = order->noise_amplitude * order->noise_amplitude;
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        const unsigned row = vector * ANTENNAS + antenna;
        float2 sum = gaussian(draw, FOR_NOISE, antenna) * order->noise_amplitude;
        EACH(k, STREAMS) sum = mul_add(channels[row * STREAMS + k], points[label(words, k)], sum);
        received[row] = sum;
    }
}

// Each vector's wrong symbols, then its wrong bits.
extern "C" __global__ void count(const Order* order, const float* llrs, unsigned char* errors) {
    const unsigned vector = blockIdx.x * blockDim.x + threadIdx.x;
    const uint4 words = random_words(later(order->draw, vector), FOR_PAYLOAD, 0);
    unsigned symbols = 0, bits = 0;
    EACH(k, STREAMS) {
        unsigned decided = 0;
        EACH(bit, SYMBOL_BITS) {
            decided = decided << 1 | (llrs[(vector * STREAMS + k) * SYMBOL_BITS + bit] < 0.0f);
        }
        symbols += decided != label(words, k);
        bits += __popc(decided ^ label(words, k));
    }
    errors[2 * vector] = symbols;
    errors[2 * vector + 1] = bits;
}
