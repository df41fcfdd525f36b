// From the scrambled LLRs of a slot to checked code blocks: descrambling, rate recovery, HARQ
// combining, LDPC decoding and CRCs. A block of threads takes one code block at a time, and
// nothing between its LLRs and its payload is stored in global memory, but for HARQ.
#include "ops/crc.cuh"
#include "overlap.cuh"
#include "nr/transport_llrs.cuh"

// In whole words where it can: the payloads are in host memory, where each store is a packet.
__device__ __forceinline__ void copy_bytes(unsigned char* to, const unsigned* from, unsigned count) {
    const unsigned head = min((unsigned)(0 - (size_t)to) % 4, count), words = (count - head) / 4;
    for (unsigned word = threadIdx.x; word < words; word += LDPC_THREADS) {
        ((unsigned*)(to + head))[word] = __funnelshift_r(from[word], from[word + 1], 8 * head);
    }
    const unsigned byte = threadIdx.x < head ? threadIdx.x : threadIdx.x + 4 * words;
    if (byte < count) to[byte] = ((const unsigned char*)from)[byte];
}

struct Order {
    Header header;
    DecodeJob job;
};

// One warp fetches the header and a job together, which saves a trip to memory.
__device__ __forceinline__ void fetch(Order& order, const unsigned* orders, unsigned index) {
    constexpr unsigned HEADER_WORDS = sizeof(Header) / 4, JOB_WORDS = sizeof(DecodeJob) / 4;
    __syncthreads();
    if (threadIdx.x < HEADER_WORDS + JOB_WORDS) {
        const unsigned skipped = threadIdx.x < HEADER_WORDS ? 0 : index * JOB_WORDS;
        ((unsigned*)&order)[threadIdx.x] = orders[threadIdx.x + skipped];
    }
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(LDPC_THREADS, 2)
transport_decode(const unsigned* orders, const signed char* llrs, Report* reports,
                 unsigned char* payloads, unsigned char* pool, void* spill,
                 const GraphTable* tables, const uint2* jumps, const unsigned* crc_factors,
                 unsigned iterations) {
    __shared__ LdpcShared shared;
    __shared__ uint2 crc_sums[LDPC_THREADS / 32];
    __shared__ Order order;
    const Header& header = order.header;
    const DecodeJob& job = order.job;
    const unsigned char* message = (const unsigned char*)shared.message;
    // Worked out at each use: a Jetson Nano has no registers to keep them in.
    const auto held = [&]() -> Report& { return *(Report*)(pool + (size_t)job.pool_offset * POOL_UNIT); };
    const auto stored = [&] { return (signed char*)&held() + POOL_UNIT; };
    fetch(order, orders, blockIdx.x);
    if (blockIdx.x >= min(header.workers, header.jobs)) return await_earlier_kernels();

    for (unsigned index = blockIdx.x; index < header.jobs; index += header.workers) {
        if (index != blockIdx.x) fetch(order, orders, index);
        Decoder decoder(shared, tables, Code(job.code), job.rows,
                        (char*)spill + (size_t)blockIdx.x * header.spill_bytes);
        const bool repeats = job.coded_bits > job.ring.places;
        const Scattered scattered(job, Code(job.code), shared);
        if (!repeats) scattered.prepare(jumps);
        await_earlier_kernels();
        if (job.harq == HARQ_COMBINE && held().outcome & 1) {
            copy_bytes(payloads + job.payload_offset, (const unsigned*)stored(), job.share_bytes);
            if (threadIdx.x == 0) reports[index] = Report{1, held().remainder};
            continue;
        }

        const signed char* received = llrs + job.llr_offset;
        if (!repeats) scattered.fill(received);
        if (repeats) {
            load_combined(decoder, job, Repeated(job, jumps, received), stored());
        } else if (job.harq != HARQ_NONE) {
            load_combined(decoder, job, scattered, stored());
        } else {
            decoder.load([&](unsigned row, unsigned first, unsigned second) {
                return make_int2(scattered.at(row, first), scattered.at(row, second));
            });
        }

        unsigned iteration = 0;
        uint2 remainders = make_uint2(0, 0);
        bool ok = false, last = false;
        while (!ok && !last) {
            decoder.iterate();
            last = ++iteration == iterations || decoder.has_stalled(iteration);
            const bool settled = decoder.core_holds(last ? decoder.last_tolerance() : 0);
            if (!(settled || last) || !decoder.decide() || !settled) continue;
            // The second is this block's part of the transport block's CRC.
            remainders = crc_sum(make_uint2(crc_term(job.crc, crc_factors, message, job.message_bytes),
                                            crc_term(CRC_24A, crc_factors, message, job.share_bytes)),
                                 crc_sums);
            ok = remainders.x == 0;
        }

        copy_bytes(payloads + job.payload_offset, shared.message, job.share_bytes);
        if (ok && job.harq != HARQ_NONE) copy_bytes((unsigned char*)stored(), shared.message, job.share_bytes);
        if (threadIdx.x == 0) {
            const Report report{ok | iteration << 8, job.crc == CRC_24B ? remainders.y : 0};
            reports[index] = report;
            if (job.harq != HARQ_NONE) held() = report;
        }
    }
}
