// Grow many trees together, a level a launch and a node a block. Twin: grow_cpu.py. The rules are in growth.py.

// The nodes at one depth, tree by tree and from left to right.
struct Level {  // grow_gpu.LEVEL
    u32* samples;  // n_rows for each tree
    u64* keys;
    int *trees, *starts, *counts;  // a node's tree within the batch, and its samples within that tree's
    int* large;                    // the number of nodes that get large blocks, and then which
    int *features, *lefts;         // from here on, what becomes of each node
    float* cuts;
    bool* missing_right;
    double* falls;
    u16* votes;
    int n_nodes, depth;
};

__device__ inline void add_node(const Level& level, int index, u64 key, int tree, int start, int count,
                                const Rules& rules) {
    level.keys[index] = key, level.trees[index] = tree, level.starts[index] = start, level.counts[index] = count;
    if (count >= rules.large_node) level.large[1 + atomicAdd(level.large, 1)] = index;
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
    plant_roots(const u64* tree_keys, const u32* counts, Level roots, Rules rules) {
    __shared__ int n_samples;
    if (threadIdx.x == 0) n_samples = 0;
    __syncthreads();
    const int tree = blockIdx.x;
    const i64 offset = i64(tree) * rules.n_rows;
    for (int first = 0; first < rules.n_rows; first += blockDim.x) {
        const u32 row = first + threadIdx.x;
        const u32 draws = row < u32(rules.n_rows) ? min(counts[offset + row], u32(MAX_DRAWS)) : 0;
        const u32 label = KIND == CLASSES && draws ? rules.labels[row] & LABEL_MASK : 0;
        const int place = claim_place<KIND == MEDIANS>(draws > 0, &n_samples);
        if (draws > 0) roots.samples[offset + place] = row << ROW_SHIFT | draws << DRAWS_SHIFT | label;
    }
    __syncthreads();
    if (threadIdx.x == 0) add_node(roots, tree, draw(tree_keys[tree], ROOT_KEY), tree, 0, n_samples, rules);
}

__device__ inline void make_leaf(Samples samples, u16* votes, const Rules& rules) {
    if constexpr (KIND == CLASSES) {
        if (threadIdx.x == 0) put_shares(votes);
    } else if (threadIdx.x < WARP) {
        double value = value_of(samples.words[0], rules);
        if (!node.is_pure && KIND == MEDIANS) value = median(samples, rules);
        if (!node.is_pure && KIND == MEANS)
            value = rules.centre + node.totals[1] / double(node.weight) / rules.moment_scale;
        if (threadIdx.x == 0) put_digits(votes, value);
    }
    if (!rules.in_bag) return;
    __syncthreads();
    for (int index = threadIdx.x; index < samples.count; index += blockDim.x)
        for (int output = 0; output <= N_OUTPUTS; ++output)
            if (const int vote = output < N_OUTPUTS ? votes[output] : 1)
                atomicAdd(rules.in_bag + i64(row_of(samples.words[index])) * (N_OUTPUTS + 1) + output, vote);
}

__device__ inline void grow_node(const Level& level, int index, u32* parted, i64* root_weights, Cell* histograms,
                                 const Rules& rules) {
    const int tree = level.trees[index];
    const i64 offset = i64(tree) * rules.n_rows + level.starts[index];
    const Samples samples = {level.samples + offset, level.counts[index]};
    survey(samples, root_weights[tree], rules);
    if (level.depth < rules.max_depth && node.size >= rules.min_split && !node.is_pure) {
        const Split split = find_split(samples, draw(level.keys[index], FEATURES_KEY), histograms, rules);
        if (const double fall = fall_of(split.score); split.score != NO_SCORE && fall >= node.least_fall) {
            const Parting parting = partition(samples, split, parted + offset, rules);
            if (threadIdx.x > 0) return;
            level.features[index] = split.column.feature, level.missing_right[index] = split.missing_right;
            level.lefts[index] = parting.n_left, level.cuts[index] = parting.cut, level.falls[index] = fall;
            return;
        }
    }
    if (threadIdx.x == 0) level.features[index] = LEAF;
    make_leaf(samples, level.votes + i64(index) * N_OUTPUTS, rules);
}

// Make a split or a leaf of each of the level's large nodes, or of each of its others.
extern "C" __global__ void __launch_bounds__(MAX_BLOCK)
    grow_nodes(Level level, int are_large, u32* parted, i64* root_weights, Rules rules) {
    __shared__ Cell own[IN_SHARED ? SLOTS * SLOT_CELLS : 1];
    Cell* histograms = IN_SHARED ? own : rules.histograms + i64(blockIdx.x) * SLOTS * SLOT_CELLS;
    for (int cell = threadIdx.x; IN_SHARED && cell < SLOTS * SLOT_CELLS; cell += blockDim.x) own[cell] = 0;
    for (i64 turn = blockIdx.x; turn < (are_large ? *level.large : level.n_nodes); turn += gridDim.x) {
        const int index = are_large ? level.large[1 + turn] : turn;
        if (!are_large && level.counts[index] >= rules.large_node) continue;
        __syncthreads();
        grow_node(level, index, parted, root_weights, histograms, rules);
    }
}

// A thread for each of the level's splits.
extern "C" __global__ void add_children(Level level, const i64* splits, Level next, Rules rules) {
    const int rank = blockIdx.x * blockDim.x + threadIdx.x;
    if (rank >= next.n_nodes / 2) return;
    const int index = splits[rank], tree = level.trees[index], start = level.starts[index], left = level.lefts[index];
    const u64 key = level.keys[index];
    add_node(next, 2 * rank, draw(key, LEFT_KEY), tree, start, left, rules);
    add_node(next, 2 * rank + 1, draw(key, RIGHT_KEY), tree, start + left, level.counts[index] - left, rules);
}
