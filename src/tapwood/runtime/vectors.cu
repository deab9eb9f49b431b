// What the back end does between steps. Each block takes `chunk` consecutive items.
//
// A first kernel leaves each block's total both on the GPU and in pinned memory, where the host adds them up. A second
// one starts from the totals of the blocks before its own.

using Long = long long;
using Count = unsigned;
constexpr unsigned ALL_LANES = ~0u;

// The sum of the values of this thread and of those before it in the block. `total` becomes that of all.
__device__ Long running_sum(Long value, Long& total) {
    __shared__ Long by_warp[BLOCK / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const Long earlier = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane >= distance) value += earlier;
    }
    __syncthreads();  // the last call may still be reading
    if (lane == WARP - 1) by_warp[warp] = value;
    __syncthreads();
    total = 0;
    for (int other = 0; other < BLOCK / WARP; other++) {
        if (other == warp) value += total;
        total += by_warp[other];
    }
    return value;
}

template <typename Item>
__device__ Long block_sum(const Item* items, Long first, Long end) {
    Long own = 0, total;
    for (Long i = first + threadIdx.x; i < end; i += BLOCK) own += items[i];
    running_sum(own, total);
    return total;
}

template <typename Item>
__device__ void note_total(const Item* items, Long count, Long chunk, Long* totals, Long* for_host) {
    const Long total = block_sum(items, blockIdx.x * chunk, min(count, (blockIdx.x + 1) * chunk));
    if (threadIdx.x == 0) totals[blockIdx.x] = for_host[blockIdx.x] = total;
}

// Calls `use` with each item's index and the sum of the items up to and with it.
template <typename Item, typename Use>
__device__ void scan(const Item* items, Long count, Long chunk, const Long* totals, Use use) {
    const Long end = min(count, (blockIdx.x + 1) * chunk);
    Long before = block_sum(totals, 0, blockIdx.x), total;
    for (Long first = blockIdx.x * chunk; first < end; first += BLOCK) {
        const Long i = first + threadIdx.x;
        const Long sum = before + running_sum(i < end ? Long(items[i]) : 0, total);
        if (i < end) use(i, sum);
        before += total;
    }
}

extern "C" __global__ void total_sizes(const Long* sizes, Long count, Long chunk, Long* totals, Long* for_host) {
    note_total(sizes, count, chunk, totals, for_host);
}

extern "C" __global__ void total_marks(const bool* marks, Long count, Long chunk, Long* totals, Long* for_host) {
    note_total(marks, count, chunk, totals, for_host);
}

extern "C" __global__ void find_largest(const Long* values, Long count, Long chunk, Long*, Long* for_host) {
    __shared__ Long largest;
    const Long first = blockIdx.x * chunk, end = min(count, first + chunk);
    Long own = values[first];
    if (threadIdx.x == 0) largest = own;
    for (Long i = first + threadIdx.x; i < end; i += BLOCK) own = max(own, values[i]);
    __syncthreads();
    atomicMax(&largest, own);
    __syncthreads();
    if (threadIdx.x == 0) for_host[blockIdx.x] = largest;
}

extern "C" __global__ void list_starts(const Long* sizes, Long count, Long chunk, const Long* totals, Long* starts) {
    if (blockIdx.x == 0 && threadIdx.x == 0) starts[0] = 0;
    scan(sizes, count, chunk, totals, [=](Long i, Long sum) { starts[i + 1] = sum; });
}

extern "C" __global__ void list_marks(const bool* marks, Long count, Long chunk, const Long* totals, Long* indexes) {
    scan(marks, count, chunk, totals, [=](Long i, Long sum) {
        if (marks[i]) indexes[sum - 1] = i;
    });
}

// A counting sort by classes of cost, with a thread of each block for each class. Class 0 is the dearest. There are four
// classes to each doubling of the cost, which are told apart by the first two bits of its mantissa as a float.
constexpr int FLOAT_ONE = 127 << 2, OTHER_MANTISSA_BITS = 21;
static_assert(BLOCK >= 4 * 64, "every class needs a thread");

__device__ int class_of(Long cost) {
    return BLOCK - 1 - ((__float_as_int(float(cost) + 1) >> OTHER_MANTISSA_BITS) - FLOAT_ONE);
}

// Returns how many of the block's items are of this thread's class. `counts` is the block's shared memory.
__device__ Count count_classes(const Long* costs, Long count, Long chunk, Count* counts) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (Long i = blockIdx.x * chunk + threadIdx.x; i < min(count, (blockIdx.x + 1) * chunk); i += BLOCK)
        atomicAdd(&counts[class_of(costs[i])], 1);
    __syncthreads();
    return counts[threadIdx.x];
}

// `totals` begins zeroed. It has the number of each class's items, and then the number of those that are listed.
extern "C" __global__ void total_classes(const Long* costs, Long count, Long chunk, Count* totals, Count*) {
    __shared__ Count counts[BLOCK];
    if (const Count own = count_classes(costs, count, chunk, counts)) atomicAdd(&totals[threadIdx.x], own);
}

extern "C" __global__ void list_by_class(const Long* costs, Long count, Long chunk, Count* totals, Count* order) {
    __shared__ Count cursors[BLOCK];
    Long all;
    const Count own = count_classes(costs, count, chunk, cursors), of_class = totals[threadIdx.x];
    const Long dearer = running_sum(of_class, all) - of_class;
    if (own) cursors[threadIdx.x] = dearer + atomicAdd(&totals[BLOCK + threadIdx.x], own);
    __syncthreads();
    for (Long i = blockIdx.x * chunk + threadIdx.x; i < min(count, (blockIdx.x + 1) * chunk); i += BLOCK)
        order[atomicAdd(&cursors[class_of(costs[i])], 1)] = i;
}

// A thread for each word of the rows that are taken.
extern "C" __global__ void take_rows(const Long* rows, const Long* indexes, Long width, Long words, Long* taken) {
    const Long i = Long(blockIdx.x) * BLOCK + threadIdx.x;
    if (i < words) taken[i] = rows[indexes[i / width] * width + i % width];
}
