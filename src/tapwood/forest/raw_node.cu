// A node that is compared with a value, and not with a bin.

struct alignas(16) RawNode {  // layout.RAW_NODE
    int feature, link;
    float threshold;
    int missing_right;

    __device__ bool sends_right(float value) const {
        return exceeds(value, threshold) && (missing_right || value == value);
    }
};

// A tree has one more leaf than it has splits.
__device__ inline i64 first_leaf(const i64* __restrict__ tree_starts, i64 tree) {
    return (__ldg(tree_starts + tree) + tree) / 2;
}
