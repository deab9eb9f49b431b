// Random numbers as pure functions of a key. Twin: draws.py, which explains them.

__device__ inline u64 draw(u64 key, u64 index) {
    u64 bits = key + (index + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return bits ^ (bits >> 31);
}

__device__ inline u32 shuffled(u64 key, u32 index, u32 size) {
    int half = 1;
    while (1u << 2 * half < size) ++half;
    const u32 mask = (1u << half) - 1;
    u32 item = index;
    do {
        for (int step = 0; step < FEISTEL_ROUNDS; ++step) {
            const u32 high = item >> half, low = item & mask;
            item = low << half | ((high ^ u32(draw(key, low * FEISTEL_ROUNDS + step))) & mask);
        }
    } while (item >= size);
    return (item + (key >> 1)) % size;
}

__device__ inline u32 drawn_row(u64 key, u32 index, u32 n_rows, bool replace) {
    return replace ? draw(key, index) % n_rows : shuffled(key, index, n_rows);
}
