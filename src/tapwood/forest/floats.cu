// CuPy compiles with the least floats flushed to zero, which the CPU does not do. These keep them.

// It is also true of NaN.
__device__ inline bool exceeds(float value, float threshold) {
    unsigned int result;
    asm("{ .reg .pred p; setp.gtu.f32 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(result) : "f"(value), "f"(threshold));
    return result;
}

__device__ inline double widen(float value) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
}

__device__ inline float narrow(double value) {
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
}
