// Exact integrated gradients. Twin: explain_cpu.py. The nodes and the fixed point are in lines.py.
//
// The line from a baseline, at time 0, to a row, at time 1, crosses a split if its ends lie on different sides. It
// leaves a leaf at the soonest crossing on the path to it, and the jump in the vote belongs to that split's feature.
// Of crossings at one time, the one nearest the root counts: it is the two leaves' lowest common ancestor.

using u64 = unsigned long long;
using i64 = long long;

constexpr double BEFORE = -1, NEVER = 2;

struct alignas(16) Node {  // lines.NODE
    int feature, link;
    float threshold;
    int padding;
};

struct Line {
    const float* baseline;
    const float* row;
    int row_stride;
};

struct Stay {  // of a line in a leaf
    int vote;
    double until;
    int exit_feature;
    int first_open;  // the highest split still to be crossed. The path above it will not change again.
};

// Where the line is just after `now`. It needs no stack, so a tree may have any size.
__device__ inline Stay descend(const Node* __restrict__ tree, int place, const Line& line, double now) {
    Stay stay = {0, NEVER, 0, 0};
    Node node = tree[place];
    while (node.feature != LEAF) {
        const float start = __ldg(line.baseline + node.feature), end = line.row[node.feature * line.row_stride];
        bool side = start > node.threshold;
        if (side != (end > node.threshold)) {
            const double time = (double(node.threshold) - double(start)) / (double(end) - double(start));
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
    stay.vote = node.link;
    return stay;
}

__device__ inline void follow_line(const Node* __restrict__ tree, const Line& line, double scale, u64* sums) {
    Stay stay = descend(tree, 0, line, BEFORE);
    while (stay.until != NEVER) {
        const Stay next = descend(tree, stay.first_open, line, stay.until);
        if (next.vote != stay.vote) atomicAdd(sums + stay.exit_feature, u64(i64((next.vote - stay.vote) * scale)));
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
extern "C" __global__ void add_jumps(const Node* __restrict__ nodes, const i64* __restrict__ tree_starts,
                                     const float* __restrict__ baselines, const double* __restrict__ scales,
                                     const float* __restrict__ table, u64* sums, int n_trees, int n_baselines,
                                     int n_rows, int n_features, int tiled) {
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
        follow_line(nodes + tree_starts[tree], line, scales[baseline], sums + row * n_features);
    }
}
