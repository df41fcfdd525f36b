// From the scrambled LLRs of a slot to checked code blocks: descrambling, rate recovery, HARQ
// combining, LDPC decoding and CRCs. A block of threads takes one code block at a time, and
// nothing between its LLRs and its payload is stored in global memory, but for HARQ.
#include "crc.cuh"
#include "gold.cuh"
#include "ldpc.cuh"

// These three are as in src/nr/transport/job.rs.
struct Header {
    unsigned jobs, workers, spill_bytes, unused;
};

struct Job {
    unsigned long long rows, held_rows;
    unsigned filler_start, filler_bits, places, start;
    unsigned code, crc, c_init, bits_per_symbol;
    unsigned llr_offset, sequence_offset, coded_bits, payload_offset;
    unsigned share_bytes, message_bytes, harq, pool_offset;
};

struct Report {
    unsigned outcome, remainder;
};

constexpr unsigned HARQ_NONE = 0, HARQ_COMBINE = 2, POOL_UNIT = 16;

// Finds what was received for a position of the codeword, so that nothing is scattered.
class Received {
public:
    __device__ Received(const Job& job, const signed char* llrs, const uint2* jumps,
                        signed char* stored)
        : job(job), llrs(llrs + job.llr_offset), jumps(jumps), stored(stored),
          window(gold_window(job.c_init)), symbols(job.coded_bits / job.bits_per_symbol),
          reciprocal(0xffffffffu / symbols) {}

    // PLAIN promises no repetition and no HARQ; without their loops and stores, the loads of
    // several columns overlap.
    template <bool PLAIN>
    __device__ int2 at(unsigned row, unsigned first, unsigned second) const {
        const unsigned first_index = index_of(first), second_index = index_of(second);
        int2 sums = make_int2(llr(first_index), llr(second_index));
        if (!PLAIN) {
            for (unsigned lap = job.places; lap < job.coded_bits; lap += job.places) {
                sums.x += llr(first_index + lap);
                sums.y += llr(second_index + lap);
            }
            if (job.harq == HARQ_COMBINE && (row == 0 || job.held_rows >> row & 1)) {
                sums.x += stored[first];
                sums.y += stored[second];
            }
            if (job.harq != HARQ_NONE) {
                stored[first] = min(max(sums.x, -127), 127);
                stored[second] = min(max(sums.y, -127), 127);
            }
        }
        return make_int2(is_filler(first) ? 127 : sums.x, is_filler(second) ? 127 : sums.y);
    }

private:
    __device__ bool is_filler(unsigned position) const {
        return position - job.filler_start < job.filler_bits;
    }

    // Where a position first comes in the transmission, before interleaving; or past its end.
    __device__ unsigned index_of(unsigned position) const {
        const unsigned place = position < job.filler_start ? position : position - job.filler_bits;
        const unsigned index = place - job.start + (place < job.start ? job.places : 0);
        return place < job.places ? index : job.coded_bits;
    }

    __device__ int llr(unsigned index) const {
        // The quotient is under 8, so the reciprocal's is short by one at most.
        unsigned bit = __umulhi(index, reciprocal), symbol = index - bit * symbols;
        if (symbol >= symbols) {
            symbol -= symbols;
            ++bit;
        }
        const bool sent = index < job.coded_bits;
        const unsigned source = sent ? symbol * job.bits_per_symbol + bit : 0;
        const unsigned n = job.sequence_offset + source;
        const int value = __ldg(llrs + source);
        const int descrambled = gold_bit(window, __ldg(jumps + n / 32), n) ? -value : value;
        return sent ? descrambled : 0;
    }

    const Job job;
    const signed char* const llrs;
    const uint2* const jumps;
    signed char* const stored;
    const unsigned long long window;
    const unsigned symbols, reciprocal;
};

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
    Job job;
};

// One warp fetches the header and a job together, which saves a trip to memory.
__device__ __forceinline__ void fetch(Order& order, const unsigned* orders, unsigned index) {
    constexpr unsigned HEADER_WORDS = sizeof(Header) / 4, JOB_WORDS = sizeof(Job) / 4;
    __syncthreads();
    if (threadIdx.x < HEADER_WORDS + JOB_WORDS) {
        const unsigned skipped = threadIdx.x < HEADER_WORDS ? 0 : index * JOB_WORDS;
        ((unsigned*)&order)[threadIdx.x] = orders[threadIdx.x + skipped];
    }
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(LDPC_THREADS, 2)
transport_decode(const unsigned* orders, const signed char* llrs, Report* reports,
                 unsigned char* payloads, unsigned char* pool, char* spill,
                 const GraphTable* tables, const uint2* jumps, const unsigned* crc_factors,
                 unsigned iterations) {
    __shared__ LdpcShared shared;
    __shared__ uint2 crc_sums[LDPC_THREADS / 32];
    __shared__ Order order;
    const Header& header = order.header;
    const Job& job = order.job;
    const unsigned char* message = (const unsigned char*)shared.message;
    fetch(order, orders, blockIdx.x);
    if (blockIdx.x >= header.workers) return;

    for (unsigned index = blockIdx.x; index < header.jobs; index += header.workers) {
        if (index != blockIdx.x) fetch(order, orders, index);
        Report* held = (Report*)(pool + (size_t)job.pool_offset * POOL_UNIT);
        unsigned char* stored = (unsigned char*)held + POOL_UNIT;
        if (job.harq == HARQ_COMBINE && held->outcome & 1) {
            copy_bytes(payloads + job.payload_offset, (const unsigned*)stored, job.share_bytes);
            if (threadIdx.x == 0) reports[index] = Report{1, held->remainder};
            continue;
        }

        Decoder decoder(shared, tables, Code(job.code), job.rows,
                        spill + (size_t)blockIdx.x * header.spill_bytes);
        const Received received(job, llrs, jumps, (signed char*)stored);
        if (job.harq == HARQ_NONE && job.coded_bits <= job.places) {
            decoder.load([&](unsigned row, unsigned first, unsigned second) {
                return received.at<true>(row, first, second);
            });
        } else {
            decoder.load([&](unsigned row, unsigned first, unsigned second) {
                return received.at<false>(row, first, second);
            });
        }

        unsigned iteration = 0;
        uint2 remainders = make_uint2(0, 0);
        bool ok = false;
        while (!ok && iteration < iterations) {
            decoder.iterate();
            const bool last = ++iteration == iterations;
            const bool settled = decoder.core_holds(last ? decoder.last_tolerance() : 0);
            if (!(settled || last) || !decoder.decide() || !settled) continue;
            // The second is this block's part of the transport block's CRC.
            remainders = crc_sum(make_uint2(crc_term(job.crc, crc_factors, message, job.message_bytes),
                                            crc_term(CRC_24A, crc_factors, message, job.share_bytes)),
                                 crc_sums);
            ok = remainders.x == 0;
        }

        copy_bytes(payloads + job.payload_offset, shared.message, job.share_bytes);
        if (ok && job.harq != HARQ_NONE) copy_bytes(stored, shared.message, job.share_bytes);
        if (threadIdx.x == 0) {
            const Report report{ok | iteration << 8, job.crc == CRC_24B ? remainders.y : 0};
            reports[index] = report;
            if (job.harq != HARQ_NONE) *held = report;
        }
    }
}
