// Eigenvalues of symmetric 2x2 and 3x3 matrices, and the ridge measures of Frangi and of Sato.
//
// The twin of `cpu/hessian.py`, which explains the arithmetic. A thread takes a voxel at a time, at a constant cost.
#include "arithmetic.cuh"

enum Measure : int { EIGENVALUES, NORM, FRANGI, SATO };

// A double whose operators are never fused, so that formulas give the CPU's bits.
struct Real {
    double value;
    __device__ __forceinline__ Real(double value = 0) : value(value) {}
};
__device__ __forceinline__ Real operator+(Real a, Real b) { return add(a.value, b.value); }
__device__ __forceinline__ Real operator-(Real a, Real b) { return subtract(a.value, b.value); }
__device__ __forceinline__ Real operator*(Real a, Real b) { return multiply(a.value, b.value); }
__device__ __forceinline__ Real operator/(Real a, Real b) { return __ddiv_rn(a.value, b.value); }
__device__ __forceinline__ bool operator<(Real a, Real b) { return a.value < b.value; }
__device__ __forceinline__ Real root_of(Real a) { return __dsqrt_rn(a.value); }
__device__ __forceinline__ Real magnitude(Real a) { return fabs(a.value); }
__device__ __forceinline__ Real at_least(Real a, Real least) { return a < least ? least : a; }

struct Eigenvalues { Real high, middle, low; };

__device__ __forceinline__ Eigenvalues of_2d(Real yy, Real yx, Real xx, Real sign) {
    const Real mean = (yy + xx) * (0.5 * sign), half = (yy - xx) * 0.5, spread = root_of(yx * yx + half * half);
    return {mean + spread, mean - spread, 0.0};
}

__device__ __forceinline__ Eigenvalues of_3d(Real zz, Real zy, Real zx, Real yy, Real yx, Real xx, Real sign) {
    Real mean = (zz + yy + xx) * (1.0 / 3);
    zz = zz - mean, yy = yy - mean, xx = xx - mean, mean = mean * sign;
    const Real squares = (zz * zz + yy * yy + xx * xx) * (1.0 / 6) + (zy * zy + zx * zx + yx * yx) * (1.0 / 3);
    const Real spread = root_of(squares);
    const Real determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx);
    const Real cosine = determinant / (squares * spread) * (0.5 * sign);
    const Real size = magnitude(cosine) < 1 ? magnitude(cosine) : Real(1), rest = 1 - size;
    Real root = 1 - rest * (1.0 / 9 + rest * (0.0159 + rest * 0.00696));
#pragma unroll
    for (int step = 0; step < 2; ++step) {
        const Real square = root * root;
        root = (8 * square * root + size) / (12 * square - 3);
    }
    const Real gap = root_of(at_least(3 - 3 * (root * root), 0));
    const Real apart = 2 * root * spread, near = (gap - root) * spread, far = (gap + root) * spread;
    if (cosine < 0) return {mean + far, mean - near, mean - apart};
    return {mean + apart, mean + near, mean - far};
}

// exp(-t), for a `t` that is not negative.
__device__ __forceinline__ Real decay(Real t) {
    const Real rounder = 0x1.8p52, rounded = rounder - t * 1.4426950408889634;
    const Real r = (rounder - rounded) * 0.6931471805599453 - t, s = r * r;
    const Real even = 1 + s * (1.0 / 2 + s * (1.0 / 24 + s * (1.0 / 720 + s * (1.0 / 40320 + s * (1.0 / 3628800)))));
    const Real odd = 1 + s * (1.0 / 6 + s * (1.0 / 120 + s * (1.0 / 5040 + s * (1.0 / 362880 + s * (1.0 / 39916800)))));
    const Real power = bit_cast<double>((bit_cast<uint64>(rounded.value) + 1023) << 52);
    return 690 < t ? Real(0) : (even + odd * r) * power;
}

__device__ __forceinline__ void by_magnitude(Real& a, Real& b) {
    const Real first = a;
    if (magnitude(b) < magnitude(a)) a = b, b = first;
}

// `a` to `f` are the upper triangle, row by row. Each plane of `size` voxels has its factor, and `per_plane` thread blocks.
template <class T, int AXES, int MEASURE>
__global__ void __launch_bounds__(256)
    respond(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ c, const T* __restrict__ d,
            const T* __restrict__ e, const T* __restrict__ f, T* __restrict__ outs,
            const double* __restrict__ factors, const int64 size, const uint32 per_plane, const double sign,
            const double plate, const double blob) {
    const int64 plane = blockIdx.x / per_plane, end = (plane + 1) * size;
    const Real factor = factors[plane];
    for (int64 at = plane * size + int64(blockIdx.x % per_plane) * blockDim.x + threadIdx.x; at < end;
         at += int64(per_plane) * blockDim.x) {
        const auto read = [&](const T* part) { return Real(convert<double>(part[at])); };
        auto [high, middle, low] = AXES == 2 ? of_2d(read(a), read(b), read(c), sign)
                                             : of_3d(read(a), read(b), read(c), read(d), read(e), read(f), sign);
        const Real squares = high * high + middle * middle + low * low;
        if constexpr (MEASURE == EIGENVALUES) {
            const int64 voxels = gridDim.x / per_plane * size;
            outs[at] = convert<T>((high * factor).value), outs[voxels + at] = convert<T>((middle * factor).value);
            if constexpr (AXES == 3) outs[2 * voxels + at] = convert<T>((low * factor).value);
        } else if constexpr (MEASURE == NORM) {
            const T norm = convert<T>(root_of(squares).value);
            outs[at] = convert<double>(norm) <= 0x1.fffffffffffffp1023 ? norm : T(0);
        } else {
            Real value;
            if constexpr (MEASURE == SATO) {
                value = (AXES == 3 ? root_of(at_least(high, 0) * at_least(middle, 0)) : at_least(high, 0)) * factor;
            } else {
                Real small = high, medium = middle, large = low;
                by_magnitude(small, medium);
                if constexpr (AXES == 3) by_magnitude(medium, large), by_magnitude(small, medium);
                else large = medium;
                medium = at_least(medium, 1e-10), large = at_least(large, 1e-10);
                const Real ratio = medium / large, tube = AXES == 3 ? 1 - decay(ratio * ratio * plate) : Real(1);
                value = tube * decay(small * small / (medium * large) * blob) * (1 - decay(squares * factor));
            }
            const double old = convert<double>(outs[at]);
            if (!(old >= value.value || old != old)) outs[at] = convert<T>(value.value);
        }
    }
}
