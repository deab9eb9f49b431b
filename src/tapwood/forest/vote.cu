// Count votes, a thread a row. Twin: vote_cpu.py. The nodes' layout is in layout.py.
//
// A block first bins its rows into a tile, feature by feature. The grid's z shares out a leaf's votes, OUTPUTS each.

template <typename Word, int LINK_BITS>
struct Format {
    using Node = Word;
    static constexpr int FEATURE_SHIFT = LINK_SHIFT + LINK_BITS;
    __device__ static bool is_split(Node node) { return node < ~Node(0) << FEATURE_SHIFT; }
    __device__ static u32 feature(Node node) { return node >> FEATURE_SHIFT; }
    __device__ static u32 link(Node node) {
        // One instruction picks a narrow node's two middle bytes, where a shift and a mask take two.
        if constexpr (sizeof(Node) == 4) return __byte_perm(node, 0, 0x4421);
        return node >> LINK_SHIFT;
    }
};
using Narrow = Format<u32, NARROW_LINK_BITS>;
using Wide = Format<u64, WIDE_LINK_BITS>;

struct Forest {  // resident.FOREST
    const void* nodes;
    const i64* tree_starts;
    const float* search_trees;
    const int* stage_starts;  // the first tree of each run of trees that fits in shared memory
    const u16* leaves;
    int n_features, n_trees, n_stages, n_outputs;
};

// A thread's sums for its row.
struct Totals {
    int sums[OUTPUTS] = {};

    __device__ void add_leaf(const Forest& forest, int tree, u32 link) {
        if constexpr (OUTPUTS == 1) {
            sums[0] += link;
        } else {
            const i64 leaf = first_leaf(forest.tree_starts, tree) + link;
            const u16* votes = forest.leaves + (leaf * gridDim.z + blockIdx.z) * OUTPUTS;
#pragma unroll
            for (int i = 0; i < OUTPUTS; i += 4) {
                const uint2 four = __ldg(reinterpret_cast<const uint2*>(votes + i));
                sums[i] += four.x & 0xFFFF, sums[i + 1] += four.x >> 16;
                sums[i + 2] += four.y & 0xFFFF, sums[i + 3] += four.y >> 16;
            }
        }
    }

    __device__ void add_to(int* votes, int n_rows, const Forest& forest) const {
        const i64 row = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll
        for (int i = 0; i < OUTPUTS; ++i)
            if (const int output = blockIdx.z * OUTPUTS + i; row < n_rows && output < forest.n_outputs)
                atomicAdd(votes + row * forest.n_outputs + output, sums[i]);
    }
};

// A thread's column of the tile. Four warps share each word, a byte each, so a lane always reads its own bank,
// whichever feature it wants. Blocks are therefore multiples of four warps.
__device__ inline int tile_column() {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    return (warp / 4 * WARP + lane) * 4 + warp % 4;
}

// A thread past the table's end repeats the last row, so that it can take part in the rest of the kernel.
__device__ inline const float* own_row(const float* table, int n_rows, const Forest& forest) {
    return table + i64(min(blockIdx.x * blockDim.x + threadIdx.x, n_rows - 1)) * forest.n_features;
}

__device__ inline void bin_own_row(const float* table, int n_rows, const Forest& forest, u8* bins, int* flaws) {
    if (!bin_row(own_row(table, n_rows, forest), forest.n_features, forest.search_trees, bins, blockDim.x))
        *flaws = HAS_NAN;
}

// Add the votes of trees `first` to `last`, exclusive, where `nodes` begins with the first one's root.
// A thread that has reached a leaf loads nothing more, which spares the others its bank conflicts.
template <typename Form, typename Offset>
__device__ inline void walk_trees(const typename Form::Node* nodes, const Forest& forest, int first, int last,
                                  const u8* bins, Totals& totals) {
    const i64* __restrict__ tree_starts = forest.tree_starts;
    using Node = typename Form::Node;
    constexpr Node NO_VOTE = ~Node(0) << Form::FEATURE_SHIFT;
    const i64 origin = __ldg(tree_starts + first);
    for (; first < last; first += TREES_IN_FLIGHT) {
        const Node* tree[TREES_IN_FLIGHT];
        Node node[TREES_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < TREES_IN_FLIGHT; ++i) {
            tree[i] = nodes + Offset(__ldg(tree_starts + min(first + i, last - 1)) - origin);
            node[i] = first + i < last ? *tree[i] : NO_VOTE;
        }
        Node common;  // is a leaf only when all are
        do {
            u32 bin[TREES_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < TREES_IN_FLIGHT; ++i)
                if (Form::is_split(node[i])) bin[i] = bins[Form::feature(node[i]) * Offset(blockDim.x)];
            common = NO_VOTE;
#pragma unroll
            for (int i = 0; i < TREES_IN_FLIGHT; ++i) {
                if (Form::is_split(node[i])) node[i] = tree[i][Form::link(node[i] + bin[i])];
                common &= node[i];
            }
        } while (Form::is_split(common));
#pragma unroll
        for (int i = 0; i < TREES_IN_FLIGHT; ++i)
            if (OUTPUTS == 1 || first + i < last) totals.add_leaf(forest, first + i, Form::link(node[i]));
    }
}

// Copy the trees through shared memory, a stage at a time. Its banks serve scattered nodes faster than the L1 cache
// does. The grid's y shares out the stages.
extern "C" __global__ void __maxnreg__(OUTPUTS <= 4 ? 32 : 64)  // so that two full blocks, or one, fit in the registers
    vote_staged(const float* table, int n_rows, Forest forest, int* votes, int* flaws) {
    extern __shared__ uint4 memory[];
    constexpr int NODES_PER_COPY = sizeof(uint4) / sizeof(u32);
    u8* bins = reinterpret_cast<u8*>(memory) + tile_column();
    uint4* stage = memory + forest.n_features * blockDim.x / sizeof(uint4);
    bin_own_row(table, n_rows, forest, bins, flaws);
    Totals totals;
    for (int index = blockIdx.y; index < forest.n_stages; index += gridDim.y) {
        const int first = forest.stage_starts[index], last = forest.stage_starts[index + 1];
        const i64 start = forest.tree_starts[first];
        const int skipped = start % NODES_PER_COPY, n_nodes = skipped + forest.tree_starts[last] - start;
        const uint4* source = static_cast<const uint4*>(forest.nodes) + start / NODES_PER_COPY;
        __syncthreads();
        for (int i = threadIdx.x; i * NODES_PER_COPY < n_nodes; i += blockDim.x) stage[i] = __ldg(source + i);
        __syncthreads();
        walk_trees<Narrow, u32>(reinterpret_cast<u32*>(stage) + skipped, forest, first, last, bins, totals);
    }
    totals.add_to(votes, n_rows, forest);
}

// Where the trees are walked as they lie, the grid's y shares them out, so that a few rows can still fill the GPU.
__device__ inline int first_tree(int share, const Forest& forest) { return share * forest.n_trees / gridDim.y; }

template <typename Form, typename Offset>
__device__ inline void vote_in_place(const float* table, int n_rows, const Forest& forest, int* votes, int* flaws,
                                     u8* tile) {
    u8* bins = tile + tile_column();
    bin_own_row(table, n_rows, forest, bins, flaws);
    const int first = first_tree(blockIdx.y, forest), last = first_tree(blockIdx.y + 1, forest);
    const auto* nodes = static_cast<const typename Form::Node*>(forest.nodes) + forest.tree_starts[first];
    Totals totals;
    walk_trees<Form, Offset>(nodes, forest, first, last, bins, totals);
    totals.add_to(votes, n_rows, forest);
}

extern "C" __global__ void vote_narrow(const float* table, int n_rows, Forest forest, int* votes, int* flaws) {
    extern __shared__ u8 tile[];
    vote_in_place<Narrow, u32>(table, n_rows, forest, votes, flaws, tile);
}

// Rows too wide for shared memory have their tiles in `spilled`, which is otherwise null.
extern "C" __global__ void vote_wide(const float* table, int n_rows, Forest forest, int* votes, int* flaws,
                                     u8* spilled) {
    extern __shared__ u8 tile[];
    const i64 block = i64(blockIdx.z) * gridDim.x + blockIdx.x;
    u8* own = spilled ? spilled + block * forest.n_features * blockDim.x : tile;
    vote_in_place<Wide, i64>(table, n_rows, forest, votes, flaws, own);
}

// The tile holds values. Rows too wide for one are read where they lie.
extern "C" __global__ void vote_raw(const float* table, int n_rows, Forest forest, int* votes, int* flaws, int tiled) {
    extern __shared__ float values[];
    const float* row = own_row(table, n_rows, forest);
    int found = 0;
    for (int feature = 0; feature < forest.n_features; ++feature) {
        const float value = __ldg(row + feature);
        found |= value != value ? HAS_NAN : isfinite(value) ? 0 : HAS_INFINITY;
        if (tiled) values[feature * blockDim.x + threadIdx.x] = value;
    }
    if (found & ~*flaws) atomicOr(flaws, found);
    Totals totals;
    for (int number = first_tree(blockIdx.y, forest); number < first_tree(blockIdx.y + 1, forest); ++number) {
        const RawNode* tree = static_cast<const RawNode*>(forest.nodes) + forest.tree_starts[number];
        RawNode node = *tree;
        while (node.feature != LEAF) {
            const float value = tiled ? values[node.feature * blockDim.x + threadIdx.x] : __ldg(row + node.feature);
            node = tree[node.link + node.sends_right(value)];
        }
        totals.add_leaf(forest, number, node.link);
    }
    totals.add_to(votes, n_rows, forest);
}
