// Grow many trees together, a level a launch and a node a block. Twin: grow_cpu.py. The rules are in growth.py.

constexpr u32 ALL_LANES = 0xFFFFFFFF;
constexpr int SLOTS = 8;  // features counted in one pass over a node's samples
constexpr int LOADS_IN_FLIGHT = 8;
constexpr double NO_SCORE = -1e300;

struct Node {  // growth.NODE
    int feature, cut, left, weight, positives;
};

struct Task {  // a node that may split; grow_gpu.TASK
    u64 key;
    int tree, node;    // within the batch, and within the level
    int start, count;  // its samples, within its tree's
};

struct Rules {  // grow_gpu.RULES
    const u8* bins;
    const double* x_log_x;  // null for Gini
    int n_rows, n_features, max_features, max_depth, min_leaf;
    int large_node;  // the number of samples from which a node gets a large block
};

struct Level {  // grow_gpu.LEVEL
    u32* samples;  // n_rows for each tree
    Node* nodes;
    Task* tasks;  // those for large blocks from the front, the others from the back
    int* counts;  // by LevelCount
    int capacity, depth;
    int first_node;  // the number of nodes in the levels above
    int padding;
};
enum LevelCount { N_NODES, N_LARGE_TASKS, N_SMALL_TASKS };

struct Split {
    double score;
    int feature, cut, left_weight, left_positives;
};

// Weight by bin and label. The extra bin puts the same bin of each slot in a different bank.
using Histogram = int2[BINS + 1];

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline u32 lanes_below() { return (1u << lane()) - 1; }
__device__ inline const u8* row_of(u32 sample, const Rules& rules) {
    return rules.bins + u64(sample >> ROW_SHIFT) * u32(rules.n_features);
}

// A place for each thread of the warp that wants one, from a counter in shared memory.
__device__ inline int claim_place(bool wanted, int* counter) {
    const u32 wanting = __ballot_sync(ALL_LANES, wanted);
    int first = 0;
    if (lane() == 0 && wanting) first = atomicAdd(counter, __popc(wanting));
    return __shfl_sync(ALL_LANES, first, 0) + __popc(wanting & lanes_below());
}

// Record a new leaf, and queue it if it may split.
__device__ inline void add_node(const Task& task, int weight, int positives, const Level& level, const Rules& rules) {
    level.nodes[task.node] = {LEAF, 0, 0, weight, positives};
    if (level.depth >= rules.max_depth || weight < 2 * rules.min_leaf || positives == 0 || positives == weight) return;
    if (task.count >= rules.large_node)
        level.tasks[atomicAdd(level.counts + N_LARGE_TASKS, 1)] = task;
    else
        level.tasks[level.capacity - 1 - atomicAdd(level.counts + N_SMALL_TASKS, 1)] = task;
}

extern "C" __global__ void bin_rows(const float* table, int n_rows, int n_features, const float* search_trees, u8* bins,
                                    int* not_finite) {
    const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row < n_rows && !bin_row(table + row * n_features, n_features, search_trees, bins + row * n_features, 1))
        *not_finite = 1;
}

// Count how often each tree draws each row. The grid's y is the tree, so that few trees' counts are in cache at once.
extern "C" __global__ void draw_rows(const u64* tree_keys, int n_draws, int n_rows, int replace, u32* counts) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= n_draws) return;
    const u32 row = drawn_row(draw(tree_keys[blockIdx.y], ROWS_KEY), index, n_rows, replace);
    atomicAdd(counts + i64(blockIdx.y) * n_rows + row, 1);
}

// Turn a tree's counts into its samples and its root. A block a tree.
extern "C" __global__ void __launch_bounds__(MAX_BLOCK)
    plant_roots(const u64* tree_keys, const u32* counts, const u8* labels, Level roots, Rules rules) {
    __shared__ int n_samples, root_weight, root_positives;
    if (threadIdx.x == 0) n_samples = root_weight = root_positives = 0;
    __syncthreads();
    const int tree = blockIdx.x;
    const i64 offset = i64(tree) * rules.n_rows;
    int total = 0, positives = 0;
    for (int first = 0; first < rules.n_rows; first += blockDim.x) {
        const u32 row = first + threadIdx.x;
        const bool inside = row < u32(rules.n_rows);
        const u32 weight = inside ? min(counts[offset + row], u32(MAX_WEIGHT)) : 0, label = inside ? labels[row] : 0;
        const int place = claim_place(weight > 0, &n_samples);
        if (weight > 0) roots.samples[offset + place] = row << ROW_SHIFT | weight << WEIGHT_SHIFT | label;
        total += weight;
        positives += weight * label;
    }
    atomicAdd(&root_weight, total);
    atomicAdd(&root_positives, positives);
    __syncthreads();
    if (threadIdx.x > 0) return;
    atomicAdd(roots.counts + N_NODES, 1);
    add_node({draw(tree_keys[tree], ROOT_KEY), tree, tree, 0, n_samples}, root_weight, root_positives, roots, rules);
}

// Neighbouring threads take the same sample and different features, so that a warp's load touches 4 rows, not 32.
__device__ inline void count_samples(const u32* __restrict__ samples, int count, int feature, Histogram& histogram,
                                     const Rules& rules) {
    const int stride = blockDim.x / SLOTS;
    for (int first = threadIdx.x / SLOTS; first < count; first += LOADS_IN_FLIGHT * stride) {
        u32 sample[LOADS_IN_FLIGHT], bin[LOADS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
            sample[i] = first + i * stride < count ? samples[first + i * stride] : 0;
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) bin[i] = __ldg(row_of(sample[i], rules) + feature);
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            int* cell = reinterpret_cast<int*>(histogram + bin[i]) + (sample[i] & LABEL_MASK);
            if (sample[i]) atomicAdd(cell, sample[i] >> WEIGHT_SHIFT & MAX_WEIGHT);
        }
    }
}

__device__ inline double entropy(int weight, int positives, const double* x_log_x) {
    return x_log_x[weight] - (x_log_x[positives] + x_log_x[weight - positives]);
}

__device__ inline double split_score(int left_weight, int left_positives, const Node& node, const double* x_log_x) {
    const int right_weight = node.weight - left_weight;
    if (!x_log_x) {
        const double contrast = i64(left_positives) * node.weight - i64(node.positives) * left_weight;
        return contrast * contrast / double(i64(left_weight) * right_weight);
    }
    const double left = entropy(left_weight, left_positives, x_log_x);
    const double right = entropy(right_weight, node.positives - left_positives, x_log_x);
    return entropy(node.weight, node.positives, x_log_x) - (left + right);
}

__device__ inline int sum_through_lane(int value) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const int lower = __shfl_up_sync(ALL_LANES, value, step);
        if (lane() >= step) value += lower;
    }
    return value;
}

// Whether this lane holds the warp's best split: the highest score, then the lowest cut, then the lowest lane.
__device__ inline bool holds_best(const Split& split) {
    double score = split.score;
    for (int step = 1; step < WARP; step *= 2) score = fmax(score, __shfl_xor_sync(ALL_LANES, score, step));
    int rank = split.score == score ? split.cut * WARP + lane() : BINS * WARP;
    for (int step = 1; step < WARP; step *= 2) rank = min(rank, __shfl_xor_sync(ALL_LANES, rank, step));
    return rank % WARP == lane();
}

// A warp finds one feature's best split. Each occupied bin offers to be the first on the right.
__device__ inline void scan_feature(const Histogram& histogram, int feature, const Node& node, const Rules& rules,
                                    Split* result) {
    Split best = {NO_SCORE, LEAF, 0, 0, 0};
    int weight_before = 0, positives_before = 0, last_occupied = 0;
    for (int first = 0; weight_before < node.weight; first += WARP) {
        const int bin = first + lane();
        const int positives = histogram[bin].y, weight = histogram[bin].x + positives;
        const u32 occupied = __ballot_sync(ALL_LANES, weight > 0);
        if (!occupied) continue;
        const int weight_through = weight_before + sum_through_lane(weight);
        const int positives_through = positives_before + sum_through_lane(positives);
        const int left_weight = weight_through - weight, left_positives = positives_through - positives;
        if (weight > 0 && left_weight >= rules.min_leaf && node.weight - left_weight >= rules.min_leaf) {
            const u32 below = occupied & lanes_below();
            const int previous = below ? first + WARP - 1 - __clz(below) : last_occupied;
            const double score = split_score(left_weight, left_positives, node, rules.x_log_x);
            if (score > best.score) best = {score, feature, (previous + bin - 1) / 2, left_weight, left_positives};
        }
        weight_before = __shfl_sync(ALL_LANES, weight_through, WARP - 1);
        positives_before = __shfl_sync(ALL_LANES, positives_through, WARP - 1);
        last_occupied = first + WARP - 1 - __clz(occupied);
    }
    if (holds_best(best)) *result = best;
}

// Every thread of the block returns the same split.
__device__ inline Split find_split(const u32* samples, const Task& task, const Node& node, const Rules& rules) {
    __shared__ Histogram histograms[SLOTS];
    __shared__ Split splits[SLOTS];
    __shared__ int features[SLOTS];
    Split best = {NO_SCORE, LEAF, 0, 0, 0};
    int tried = 0;
    while (tried < rules.n_features && (best.feature == LEAF || tried % rules.max_features)) {
        const int slots = min(SLOTS, min(rules.n_features - tried, rules.max_features - tried % rules.max_features));
        if (threadIdx.x < slots)
            features[threadIdx.x] = shuffled(draw(task.key, FEATURES_KEY), tried + threadIdx.x, rules.n_features);
        for (int cell = threadIdx.x; cell < slots * BINS; cell += blockDim.x)
            histograms[cell / BINS][cell % BINS] = {0, 0};
        __syncthreads();
        const int own = threadIdx.x % SLOTS;
        if (own < slots) count_samples(samples, task.count, features[own], histograms[own], rules);
        __syncthreads();
        for (int slot = threadIdx.x / WARP; slot < slots; slot += blockDim.x / WARP)
            scan_feature(histograms[slot], features[slot], node, rules, splits + slot);
        __syncthreads();
        for (int slot = 0; slot < slots; ++slot)
            if (splits[slot].score > best.score) best = splits[slot];
        tried += slots;
    }
    return best;
}

// Copy the samples that go left to the front and the others to the back, and return the number on the left.
// Their order within a side varies from run to run, and nothing depends on it.
__device__ inline int partition(const u32* __restrict__ samples, int count, const Split& split,
                                u32* __restrict__ parted, const Rules& rules) {
    __shared__ int n_left, n_right;
    if (threadIdx.x == 0) n_left = n_right = 0;
    __syncthreads();
    for (int first = 0; first < count; first += LOADS_IN_FLIGHT * blockDim.x) {
        u32 sample[LOADS_IN_FLIGHT];
        int bin[LOADS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const int index = first + i * blockDim.x + threadIdx.x;
            sample[i] = index < count ? samples[index] : 0;
        }
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) bin[i] = __ldg(row_of(sample[i], rules) + split.feature);
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const bool left = bin[i] <= split.cut;
            const int from_front = claim_place(sample[i] && left, &n_left);
            const int from_back = claim_place(sample[i] && !left, &n_right);
            if (sample[i]) parted[left ? from_front : count - 1 - from_back] = sample[i];
        }
    }
    __syncthreads();
    return n_left;
}

// Split the nodes of `level`'s tasks from `first_task` on, a block each, and put their children in `next`.
extern "C" __global__ void __launch_bounds__(MAX_BLOCK)
    split_nodes(int first_task, Level level, Level next, Rules rules, int* tree_sizes) {
    const Task task = level.tasks[first_task + blockIdx.x];
    const Node node = level.nodes[task.node];
    const i64 offset = i64(task.tree) * rules.n_rows + task.start;
    const Split split = find_split(level.samples + offset, task, node, rules);
    if (split.feature == LEAF) return;
    const bool last = next.depth >= rules.max_depth;  // then the children need no samples
    const int n_left = last ? 0 : partition(level.samples + offset, task.count, split, next.samples + offset, rules);
    if (threadIdx.x > 0) return;

    const int left = atomicAdd(next.counts + N_NODES, 2);
    atomicAdd(tree_sizes + task.tree, 2);
    level.nodes[task.node] = {split.feature, split.cut, next.first_node + left, node.weight, node.positives};
    const Task left_task = {draw(task.key, LEFT_KEY), task.tree, left, task.start, n_left};
    const Task right_task = {draw(task.key, RIGHT_KEY), task.tree, left + 1, task.start + n_left, task.count - n_left};
    add_node(left_task, split.left_weight, split.left_positives, next, rules);
    add_node(right_task, node.weight - split.left_weight, node.positives - split.left_positives, next, rules);
}
