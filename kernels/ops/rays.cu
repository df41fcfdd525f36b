// Step 11 of TR 38.901, clause 7.5: the rays of a cluster summed into a path's gain.
//
// One block makes one path of one link. A ray's term is a product of three factors, which depend on
// the receive antenna, the transmit antenna and the time; they are made in shared memory a tile at a
// time, and then contracted over the rays.
//
// The SPLIT strongest clusters are split in three.
#include "complex.cuh"
#include "records.cuh"

#define PATHS (CLUSTERS + 2 * SPLIT)
#define RAYS 20
// The line of sight is one more ray.
#define SLOTS (RAYS + 1)
#define TILE 16
#define THREADS 128
#define TURNS_A_RADIAN 0.15915494f

struct Vector {
    float x, y, z;
    INLINE float dot(const float* other) const { return x * other[0] + y * other[1] + z * other[2]; }
};

// How one end sees a ray, in its array's own coordinates.
struct View {
    Vector direction;
    // The field (theta, phi), in global coordinates, of an element without slant.
    float2 field;
};

INLINE float2 unit(float radians) { return phasor(radians * TURNS_A_RADIAN); }

// Undoes the bearing, the downtilt and the slant of an array.
INLINE Vector to_local(Vector v, const float* orientation) {
    const float2 a = mul_conj(make_float2(v.x, v.y), unit(orientation[0]));
    const float2 b = mul_conj(make_float2(v.z, a.x), unit(orientation[1]));
    const float2 c = mul_conj(make_float2(a.y, b.x), unit(orientation[2]));
    return {b.y, c.x, c.y};
}

INLINE Vector direction_of(const float* angles) {
    const float2 azimuth = unit(angles[0]), zenith = unit(angles[1]);
    return {zenith.y * azimuth.x, zenith.y * azimuth.y, zenith.x};
}

// atan2 for |result|, without the slow path of a rounded division.
INLINE float angle_between(float across, float along) {
    const float low = fminf(across, fabsf(along)), high = fmaxf(across, fabsf(along));
    const float small = atanf(__fdividef(low, fmaxf(high, 1e-30f)));
    const float acute = across > fabsf(along) ? 1.5707964f - small : small;
    return along < 0.0f ? 3.1415927f - acute : acute;
}

INLINE View view(const float* angles, const float* orientation, bool sector) {
    const float2 azimuth = unit(angles[0]), zenith = unit(angles[1]);
    const Vector direction = to_local(direction_of(angles), orientation);
    // The array's own theta is the shadow of its downward axis on the wave front.
    const Vector theta = {zenith.x * azimuth.x, zenith.x * azimuth.y, -zenith.y};
    const Vector phi = {-azimuth.y, azimuth.x, 0.0f};
    float2 field = make_float2(-to_local(theta, orientation).z, -to_local(phi, orientation).z);
    const float square = norm_sqr(field), inverse = rsqrtf(fmaxf(square, 1e-12f));
    field = square > 1e-12f ? field * inverse : make_float2(1.0f, 0.0f);
    if (sector) {
        const float vertical = angle_between(fabsf(direction.z), square * inverse);
        const float horizontal = angle_between(fabsf(direction.y), direction.x);
        // 12 dB at 65 degrees from boresight, at most 30 dB, below a peak of 8 dBi.
        const float loss_db = fminf(9.3239f * (vertical * vertical + horizontal * horizontal), 30.0f);
        field = field * __expf(0.11512925f * (8.0f - loss_db));
    }
    return {direction, field};
}

struct Source {
    int cluster;
    unsigned rays;
    float delay;
};

// The first CLUSTERS sources are the clusters, or their first parts. The rest are the second and
// third parts of the strongest.
INLINE Source source_of(int index, const float* delays, const int* strongest, float spread) {
    if (index < CLUSTERS) {
        bool split = false;
        EACH(rank, SPLIT) split |= strongest[rank] == index;
        return {index, split ? 0xc00ffu : 0xfffffu, delays[index]};
    }
    const int cluster = strongest[(index - CLUSTERS) / 2];
    const bool third = (index - CLUSTERS) % 2;
    return {cluster, third ? 0x0f000u : 0x30f00u, fmaf(third ? 2.56f : 1.28f, spread, delays[cluster])};
}

// The place of keys[own] in ascending order. Ties go by index, and even NaN has a place.
INLINE int rank_of(const float* keys, int count, int own, int sign) {
    const auto order = [&](int at) {
        const int bits = __float_as_int(keys[at]);
        return sign * (bits < 0 ? -(bits & 0x7fffffff) : bits);
    };
    int rank = 0;
    for (int at = 0; at < count; at++) rank += order(at) < order(own) + (long long)(at < own);
    return rank;
}

extern "C" __global__ void __launch_bounds__(THREADS)
rays(const Ray* __restrict__ all_rays, const float* __restrict__ powers,
     const float* __restrict__ delays, const Link* __restrict__ links,
     const Element* __restrict__ receive, const Element* __restrict__ transmit,
     const float* __restrict__ times, float2* __restrict__ gains, float* __restrict__ path_delays,
     const Shape shape) {
    __shared__ int strongest[SPLIT + 1], count;
    __shared__ float source_delays[PATHS], dopplers[SLOTS];
    __shared__ Source source;
    __shared__ View arrivals[SLOTS], departures[SLOTS];
    __shared__ float2 couplings[SLOTS][4], over_time[SLOTS][TILE];
    __shared__ __align__(16) float2 received[SLOTS][TILE][2], sent[SLOTS][TILE][2];
    const size_t index = blockIdx.x / PATHS;
    const int path = blockIdx.x % PATHS, thread = threadIdx.x;
    const Link& link = links[index];
    powers += index * CLUSTERS;
    delays += index * CLUSTERS;

    if (thread < CLUSTERS) {
        const int rank = rank_of(powers, CLUSTERS, thread, -1);
        if (rank < SPLIT) strongest[rank] = thread;
    }
    __syncthreads();
    const Source own = source_of(min(thread, PATHS - 1), delays, strongest, link.cluster_delay_spread);
    if (thread < PATHS) source_delays[thread] = own.delay;
    __syncthreads();
    if (thread < PATHS && rank_of(source_delays, PATHS, thread, 1) == path) {
        source = own;
        if (path == 0 && link.k_factor > 0.0f) source.rays |= 1u << RAYS;
        count = __popc(source.rays);
        path_delays[blockIdx.x] = own.delay;
    }
    __syncthreads();

    if (thread < SLOTS && source.rays >> thread & 1) {
        const int slot = __popc(source.rays & ((1u << thread) - 1));
        const Ray& ray = all_rays[(index * CLUSTERS + source.cluster) * RAYS + min(thread, RAYS - 1)];
        const bool direct = thread == RAYS;
        const float* arrival = direct ? link.arrival : ray.arrival;
        arrivals[slot] = view(arrival, link.receiver, shape.receive_sector);
        departures[slot] = view(direct ? link.departure : ray.departure, link.transmitter, shape.transmit_sector);
        dopplers[slot] = direction_of(arrival).dot(link.velocity);
        const float k_factor = fmaxf(link.k_factor, 0.0f);
        const float power = direct ? k_factor : powers[source.cluster] * (1.0f / RAYS);
        const float amplitude = rsqrtf(__fdividef(k_factor + 1.0f, power));
        EACH(entry, 4) {
            const bool crossed = entry == 1 || entry == 2;
            const float weight = direct ? (crossed ? 0.0f : entry ? -1.0f : 1.0f) : crossed ? rsqrtf(ray.xpr) : 1.0f;
            couplings[slot][entry] = unit(direct ? link.phase : ray.phases[entry]) * (weight * amplitude);
        }
    }

    for (unsigned first_time = 0; first_time < shape.times; first_time += TILE)
    for (unsigned first_receive = 0; first_receive < shape.receive_antennas; first_receive += TILE)
    for (unsigned first_transmit = 0; first_transmit < shape.transmit_antennas; first_transmit += TILE) {
        const int instants = min(shape.times - first_time, (unsigned)TILE);
        const int receivers = min(shape.receive_antennas - first_receive, (unsigned)TILE);
        const int senders = min(shape.transmit_antennas - first_transmit, (unsigned)TILE);
        __syncthreads();
        for (int at = thread; at < count * TILE; at += THREADS) {
            const int slot = at / TILE, k = at % TILE;
            if (k < instants && first_receive + first_transmit == 0) {
                over_time[slot][k] = phasor(dopplers[slot] * times[first_time + k]);
            }
            if (k < receivers && first_transmit == 0) {
                const Element& element = receive[first_receive + k];
                const float2 field = arrivals[slot].field * unit(element.slant);
                const float2 shift = phasor(arrivals[slot].direction.dot(element.position));
                const float2* coupling = couplings[slot];
                EACH(side, 2) {
                    received[slot][k][side] = (coupling[side] * field.x + coupling[2 + side] * field.y) * shift;
                }
            }
            if (k < senders) {
                const Element& element = transmit[first_transmit + k];
                const float2 field = departures[slot].field * unit(element.slant);
                const float2 shift = phasor(departures[slot].direction.dot(element.position));
                sent[slot][k][0] = shift * field.x;
                sent[slot][k][1] = shift * field.y;
            }
        }
        __syncthreads();
        // Four threads share a pair of antennas, and take every fourth time.
        for (int pair = thread / 4; pair < receivers * senders; pair += THREADS / 4) {
            const int u = pair / senders, s = pair % senders;
            float2 sums[TILE / 4] = {};
            for (int slot = 0; slot < count; slot++) {
                const float2 *in = received[slot][u], *out = sent[slot][s];
                const float2 term = mul_add(in[0], out[0], in[1] * out[1]);
                EACH(k, TILE / 4) sums[k] = mul_add(term, over_time[slot][4 * k + thread % 4], sums[k]);
            }
            const size_t antennas = (index * shape.receive_antennas + first_receive + u) * shape.transmit_antennas + first_transmit + s;
            float2* row = gains + (antennas * PATHS + path) * shape.times + first_time;
            EACH(k, TILE / 4) if (4 * k + thread % 4 < instants) row[4 * k + thread % 4] = sums[k];
        }
    }
}
