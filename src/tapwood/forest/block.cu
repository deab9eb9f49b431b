// What the threads of a warp or a block do together. No result depends on their timing, but for `claim_place`'s.

constexpr u32 ALL_LANES = 0xFFFFFFFF;

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline u32 lanes_below() { return (1u << lane()) - 1; }

template <typename Number>
__device__ inline Number sum_through_lane(Number value) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const Number lower = __shfl_up_sync(ALL_LANES, value, step);
        if (lane() >= step) value += lower;
    }
    return value;
}

// The sum over the lanes below this one and all earlier calls, which `running` carries.
template <typename Number>
__device__ inline Number sum_before(Number value, Number& running) {
    const Number through = running + sum_through_lane(value);
    running = __shfl_sync(ALL_LANES, through, WARP - 1);
    return through - value;
}

__device__ inline void add_to(int* cell, int amount) { atomicAdd(cell, amount); }

// Shared memory adds only 32 bits at a time. Whoever makes the low half overflow carries it.
__device__ inline void add_to(i64* cell, i64 amount) {
    u32* halves = reinterpret_cast<u32*>(cell);
    const u32 low = amount, before = atomicAdd(halves, low), high = u32(amount >> 32) + (before + low < before);
    if (high) atomicAdd(halves + 1, high);
}

// A place for each thread that wants one, from a counter in shared memory. The whole block must call it.
template <bool IN_ORDER>
__device__ inline int claim_place(bool wanted, int* counter) {
    const u32 wanting = __ballot_sync(ALL_LANES, wanted);
    int first = 0;
    if constexpr (IN_ORDER) {
        __shared__ int by_warp[MAX_BLOCK / WARP];
        if (lane() == 0) by_warp[threadIdx.x / WARP] = __popc(wanting);
        __syncthreads();
        first = *counter;
        for (int warp = 0; warp < threadIdx.x / WARP; ++warp) first += by_warp[warp];
        __syncthreads();
        if (threadIdx.x == blockDim.x - 1) *counter = first + __popc(wanting);
    } else {
        if (lane() == 0 && wanting) first = atomicAdd(counter, __popc(wanting));
        first = __shfl_sync(ALL_LANES, first, 0);
    }
    return first + __popc(wanting & lanes_below());
}

// The least and the greatest of some floats, as integers of the same order, which atomic operations can compare.
struct Range {
    int low, high;

    static constexpr int EMPTY = 0x7FFFFFFF, SIGN = ~EMPTY;
    __device__ static Range empty() { return {EMPTY, -EMPTY}; }
    __device__ static double value_of(int rank) { return widen(__int_as_float(rank < 0 ? -rank | SIGN : rank)); }

    __device__ void include(float value) {
        const int bits = __float_as_int(value), rank = bits < 0 ? -(bits & ~SIGN) : bits;
        if (value == value) low = min(low, rank), high = max(high, rank);
    }
    __device__ void add_to(Range& whole) const {
        if (low <= high) atomicMin(&whole.low, low), atomicMax(&whole.high, high);
    }
};
