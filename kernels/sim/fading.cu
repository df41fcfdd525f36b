// Channel draws: the rays of each path, and their sum at each time.
//
// src/sim/channel/rays.rs is the same, and explains it.
#include "sim/philox.cuh"

#define THREADS 128

// One thread's ray of one path of one draw.
struct Ray {
    unsigned number, path_index, place, stride;
    bool exists;
    Draw draw;
    size_t first, frequency;

    INLINE Ray(const Order* order, const Shape& shape) {
        const size_t thread = (size_t)blockIdx.x * THREADS + threadIdx.x;
        stride = shape.paths * RAYS;
        const unsigned which = thread / stride;
        place = thread % stride;
        number = place % RAYS;
        path_index = place / RAYS;
        exists = which < shape.draws;
        draw = later(order->draw, which);
        first = (size_t)which * shape.antennas * shape.transmitters * stride + place;
        frequency = thread;
    }
};

#define PARAMETERS                                                                      \
    const Order *__restrict__ order, const Path *__restrict__ paths, float2 *amplitudes, \
        float *__restrict__ frequencies, const Shape shape, const float *__restrict__ offsets

extern "C" __global__ void __launch_bounds__(THREADS) orthogonal_rays(PARAMETERS) {
    const Ray ray(order, shape);
    if (!ray.exists) return;
    for (unsigned link = 0; link < shape.antennas * shape.transmitters; link++) {
        const unsigned turns = link / shape.transmitters * (link % shape.transmitters);
        const unsigned size = max(shape.antennas, shape.transmitters);
        amplitudes[ray.first + link] = phasor((float)(turns % size) / size);
    }
    frequencies[ray.frequency] = 0.0f;
}

extern "C" __global__ void __launch_bounds__(THREADS) scattered_rays(PARAMETERS) {
    const Ray ray(order, shape);
    if (!ray.exists) return;
    const Path& path = paths[ray.path_index];
    const float share = uniform(random_words(ray.draw, FOR_ANGLES, ray.place).x);
    const float cosine = path.is_direct ? 0.7f : phasor(0.5f * (ray.number + share) / RAYS).x;
    frequencies[ray.frequency] = shape.doppler * cosine;
    const float2 direct = phasor(share) * (ray.number ? 0.0f : path.amplitude);
    const auto at = [&](unsigned antenna, unsigned transmitter) -> float2& {
        return amplitudes[ray.first + (size_t)(antenna * shape.transmitters + transmitter) * ray.stride];
    };
    const float rx = shape.rx_correlation, tx = shape.tx_correlation;
    for (unsigned a = 0; a < shape.antennas; a++) {
        float2 along = make_float2(0.0f, 0.0f);
        for (unsigned t = 0; t < shape.transmitters; t++) {
            const unsigned index = (a * shape.transmitters + t) * ray.stride + ray.place;
            const float2 fresh = gaussian(ray.draw, FOR_FADING, index) * (path.amplitude * rsqrtf(RAYS));
            along = t ? along * tx + fresh * sqrtf(1.0f - tx * tx) : fresh;
            const float2 across = a ? at(a - 1, t) * rx + along * sqrtf(1.0f - rx * rx) : along;
            at(a, t) = path.is_direct ? direct : across;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) clustered_rays(PARAMETERS) {
    const Ray ray(order, shape);
    if (!ray.exists) return;
    const Path& path = paths[ray.path_index];
    const uint4 own = random_words(ray.draw, FOR_COUPLING, ray.place);
    unsigned ranks[4] = {ray.number, 0, 0, 0};
    for (unsigned other = 0; other < RAYS; other++) {
        const uint4 keys = random_words(ray.draw, FOR_COUPLING, ray.place - ray.number + other);
        ranks[1] += keys.y < own.y;
        ranks[2] += keys.z < own.z;
        ranks[3] += keys.w < own.w;
    }
    float2 angles[4];
    EACH(k, 4) angles[k] = phasor(fmaf(path.spreads[k], offsets[ranks[k]], path.angles[k]));
    const float2 heading = phasor(uniform(random_words(ray.draw, FOR_TRAVEL, 0).x));
    frequencies[ray.frequency] = shape.doppler * angles[3].y * mul_conj(angles[1], heading).x;

    const uint4 phases = random_words(ray.draw, FOR_ANGLES, ray.place);
    const float2 vertical = phasor(uniform(phases.x));
    const float2 horizontal = path.is_direct ? -vertical : phasor(uniform(phases.y));
    const float leakage = path.is_direct ? 0.0f : shape.leakage;
    const float2 to_horizontal = phasor(uniform(phases.z)) * leakage;
    const float2 to_vertical = phasor(uniform(phases.w)) * leakage;
    const float scale = path.amplitude * (path.is_direct ? ray.number == 0 : rsqrtf(RAYS));
    for (unsigned link = 0; link < shape.antennas * shape.transmitters; link++) {
        const unsigned a = link / shape.transmitters, t = link % shape.transmitters;
        float2 field = vertical;
        if (shape.polarisations == 2) {
            const float2 upright = t % 2 ? to_vertical : vertical;
            const float2 level = t % 2 ? horizontal : to_horizontal;
            field = (a % 2 ? upright - level : upright + level) * rsqrtf(1.0f + leakage * leakage);
        }
        const float half_waves = a / shape.polarisations * angles[0].y * angles[2].y +
                                 t / shape.polarisations * angles[1].y * angles[3].y;
        amplitudes[ray.first + (size_t)link * ray.stride] = field * phasor(0.5f * half_waves) * scale;
    }
}

// One thread a gain of [draw, antenna, transmitter, path, time].
extern "C" __global__ void __launch_bounds__(THREADS)
sum_rays(const Order* __restrict__ order, const float2* __restrict__ amplitudes,
         const float* __restrict__ frequencies, float2* __restrict__ gains, const Shape shape) {
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x, row = thread / shape.times;
    const unsigned draw = row / (shape.antennas * shape.transmitters * shape.paths);
    if (draw >= shape.draws) return;
    const double time = order->start + (unsigned long long)(thread % shape.times) * shape.step;
    float2 sum = make_float2(0.0f, 0.0f);
    for (int ray = 0; ray < RAYS; ray++) {
        const size_t own = ((size_t)draw * shape.paths + row % shape.paths) * RAYS + ray;
        const double turns = shape.doppler > 0.0f ? time * frequencies[own] : 0.0;
        sum = mul_add(amplitudes[(size_t)row * RAYS + ray], phasor(turns - floor(turns)), sum);
    }
    gains[thread] = sum;
}
