// Exact integrated gradients. Twin: explain_cpu.py. The fixed point is in lines.py.
//
// The line from a baseline, at time 0, to a row, at time 1, crosses a split if its ends lie on different sides. It
// leaves a leaf at the soonest crossing on the path to it, and the jump in the vote belongs to that split's feature.
// Of crossings at one time, the one nearest the root counts: it is the two leaves' lowest common ancestor.

constexpr double BEFORE = -1, NEVER = 2;

struct Line {
    const float* baseline;
    const float* row;
    int row_stride;
};

struct Stay {  // of a line in a leaf
    int leaf;
    double until;
    int exit_feature;
    int first_open;  // the highest split still to be crossed. The path above it will not change again.
};

// Where the line is just after `now`. It needs no stack, so a tree may have any size.
__device__ inline Stay descend(const RawNode* __restrict__ tree, int place, const Line& line, double now) {
    Stay stay = {0, NEVER, 0, 0};
    RawNode node = tree[place];
    while (node.feature != LEAF) {
        const float start = __ldg(line.baseline + node.feature), end = line.row[node.feature * line.row_stride];
        bool side = node.sends_right(start);
        if (side != node.sends_right(end)) {
            double time = (widen(node.threshold) - widen(start)) / (widen(end) - widen(start));
            if (time != time) time = SWITCH_TIME;
            if (time <= now) {
                side = !side;
            } else if (time < stay.until) {
                if (stay.until == NEVER) stay.first_open = place;
                stay.until = time;
                stay.exit_feature = node.feature;
            }
        }
        place = node.link + side;
        node = tree[place];
    }
    stay.leaf = node.link;
    return stay;
}

__device__ inline void follow_line(const RawNode* __restrict__ tree, const double* __restrict__ values, int n_outputs,
                                   const Line& line, double scale, u64* sums) {
    Stay stay = descend(tree, 0, line, BEFORE);
    while (stay.until != NEVER) {
        const Stay next = descend(tree, stay.first_open, line, stay.until);
        for (i64 output = 0; output < n_outputs; ++output) {
            const auto value = [&](i64 link) { return values ? values[link * n_outputs + output] : double(int(link)); };
            const double jump = value(next.leaf) - value(stay.leaf);
            if (jump) atomicAdd(sums + stay.exit_feature * i64(n_outputs) + output, u64(i64(jump * scale)));
        }
        stay = next;
    }
}

// Copy the block's rows feature by feature, so that a lane reads its own bank whichever feature it wants.
__device__ inline void fill_tile(const float* table, int n_rows, int n_features, float* tile) {
    for (int i = threadIdx.x; i < WARP * n_features; i += blockDim.x) {
        const i64 row = min(int(blockIdx.x) * WARP + i % WARP, n_rows - 1);
        tile[i] = table[row * n_features + i / WARP];
    }
    __syncthreads();
}

// A block has a row for each lane. A warp takes one tree and one baseline at a time, so its loads fall close together
// and its additions never meet. The grid's y shares out those pairs. Rows too wide for a tile are read where they lie.
extern "C" __global__ void add_jumps(const RawNode* __restrict__ nodes, const i64* __restrict__ tree_starts,
                                     const double* __restrict__ values,
                                     const float* __restrict__ baselines, const double* __restrict__ scales,
                                     const float* __restrict__ table, u64* sums, int n_trees, int n_baselines,
                                     int n_rows, int n_features, int n_outputs, int tiled) {
    extern __shared__ float tile[];
    if (tiled) fill_tile(table, n_rows, n_features, tile);
    const int lane = threadIdx.x % WARP;
    const i64 row = i64(blockIdx.x) * WARP + lane;
    if (row >= n_rows) return;

    const float* own = tiled ? tile + lane : table + row * n_features;
    const i64 pairs = i64(n_trees) * n_baselines;
    const i64 first = pairs * blockIdx.y / gridDim.y, last = pairs * (blockIdx.y + 1) / gridDim.y;
    for (i64 pair = first + threadIdx.x / WARP; pair < last; pair += blockDim.x / WARP) {
        const i64 tree = pair / n_baselines, baseline = pair % n_baselines;
        const Line line = {baselines + baseline * n_features, own, tiled ? WARP : 1};
        const double* leaves = values ? values + first_leaf(tree_starts, tree) * n_outputs : nullptr;
        follow_line(nodes + tree_starts[tree], leaves, n_outputs, line, scales[baseline],
                    sums + row * n_features * n_outputs);
    }
}
