/* Float32 mathematics on vectors. The coefficients are minimax fits; tests hold each function to its stated error. */
#ifndef AS_VMATH_H
#define AS_VMATH_H

#include "vector.h"

#define AS_INFINITY __builtin_inff()
#define AS_NAN __builtin_nanf("")

/* NaN in either operand gives NaN. */
#define AS_EXTREMA(T, I)                                                                                              \
    AS_INLINE v##T as_max_v##T(v##T a, v##T b) { return as_select_v##T(AS_CONVERT((a > b) | (a != a), vi32), a, b); } \
    AS_INLINE v##T as_min_v##T(v##T a, v##T b) { return as_select_v##T(AS_CONVERT((a < b) | (a != a), vi32), a, b); }
AS_EXTREMA(f32, i32)
AS_EXTREMA(f64, i64)

/* One instruction each, for a bound that is not NaN. NaN in x stays. */
AS_INLINE vf32 as_at_least(vf32 x, f32 bound) { return as_select_vf32(bound > x, as_splat_f32(bound), x); }
AS_INLINE vf32 as_at_most(vf32 x, f32 bound) { return as_select_vf32(bound < x, as_splat_f32(bound), x); }
AS_INLINE vf32 as_within(vf32 x, f32 lo, f32 hi) { return as_at_most(as_at_least(x, lo), hi); }

/* Folds the lanes pairwise, so that the order is fixed and the chain is short. */
#if AS_LANES == 16
#define AS_SWAP_LANES(v, k)                                                                                       \
    __builtin_shufflevector(v, v, 0 ^ k, 1 ^ k, 2 ^ k, 3 ^ k, 4 ^ k, 5 ^ k, 6 ^ k, 7 ^ k, 8 ^ k, 9 ^ k, 10 ^ k, 11 ^ k, \
                            12 ^ k, 13 ^ k, 14 ^ k, 15 ^ k)
#define AS_EACH_FOLD(F) F(8) F(4) F(2) F(1)
#elif AS_LANES == 8
#define AS_SWAP_LANES(v, k) __builtin_shufflevector(v, v, 0 ^ k, 1 ^ k, 2 ^ k, 3 ^ k, 4 ^ k, 5 ^ k, 6 ^ k, 7 ^ k)
#define AS_EACH_FOLD(F) F(4) F(2) F(1)
#else
#define AS_SWAP_LANES(v, k) __builtin_shufflevector(v, v, 0 ^ k, 1 ^ k, 2 ^ k, 3 ^ k)
#define AS_EACH_FOLD(F) F(2) F(1)
#endif
#define AS_FOLD_SUM(k) v += AS_SWAP_LANES(v, k);
#define AS_FOLD_MAX(k) v = as_max_vf32(v, AS_SWAP_LANES(v, k));

AS_INLINE f32 as_sum_lanes_f32(vf32 v) {
    AS_EACH_FOLD(AS_FOLD_SUM)
    return v[0];
}

AS_INLINE f32 as_max_lanes_f32(vf32 v) {
    AS_EACH_FOLD(AS_FOLD_MAX)
    return v[0];
}

AS_INLINE vf32 as_abs_vf32(vf32 x) { return (vf32)((vi32)x & 0x7fffffff); }

#if __has_builtin(__builtin_elementwise_roundeven)
#define AS_ELEMENTWISE(name, builtin, scalar) \
    AS_INLINE vf32 as_##name##_vf32(vf32 x) { return __builtin_elementwise_##builtin(x); }
#else
#define AS_ELEMENTWISE(name, builtin, scalar)                              \
    AS_INLINE vf32 as_##name##_vf32(vf32 x) {                              \
        for (int i = 0; i < AS_LANES; i++) x[i] = __builtin_##scalar(x[i]); \
        return x;                                                          \
    }
#endif
AS_ELEMENTWISE(floor, floor, floorf)
AS_ELEMENTWISE(ceil, ceil, ceilf)
AS_ELEMENTWISE(trunc, trunc, truncf)
AS_ELEMENTWISE(round, roundeven, rintf)
AS_ELEMENTWISE(sqrt, sqrt, sqrtf)

/* Within 2 ulp, subnormal results included. */
AS_INLINE vf32 as_exp_vf32(vf32 x) {
    const f32 shifter = 0x1.8p23f; /* adding it rounds to an integer, held in the low bits */
    vi32 vanishes = x < -104.0f;   /* computed as exp(0) and then cleared: underflow is slow in hardware */
    x = as_at_most((vf32)((vi32)x & ~vanishes), 89.0f);
    vf32 shifted = x * 1.44269504f + shifter;
    vf32 n = shifted - shifter;
    vf32 r = x - n * 0.693359375f;
    r = r + n * 2.12194440e-4f;
    vf32 p = r * 1.381462593e-3f + 8.368737083e-3f;
    p = p * r + 4.166838911e-2f;
    p = p * r + 1.666652047e-1f;
    p = p * r + 4.999999344e-1f;
    p = p * r + 1.0f;
    p = p * r + 1.0f;
#if defined(__AVX512F__) && AS_LANES == 16
    p = __builtin_ia32_scalefps512_mask(p, n, p, -1, 4);
#else
    /* 2^n in two factors, since n can be outside the exponent's range. */
    vi32 whole = (vi32)shifted - (vi32)as_splat_f32(shifter), half = whole >> 1;
    p = p * (vf32)((vu32)(half + 127) << 23) * (vf32)((vu32)(whole - half + 127) << 23);
#endif
    return (vf32)((vi32)p & ~vanishes);
}

/* Within 2 ulp. */
AS_INLINE vf32 as_log_vf32(vf32 x) {
    vi32 subnormal = x < 0x1p-126f;
    vu32 bits = (vu32)as_select_vf32(subnormal, x * 0x1p23f, x);
    vi32 exponent = (vi32)(bits - 0x3f3504f3) >> 23; /* leaves a significand between sqrt(1/2) and sqrt(2) */
    vf32 f = (vf32)(bits - ((vu32)exponent << 23)) - 1.0f;
    vf32 n = AS_CONVERT(exponent - (subnormal & 23), vf32);
    vf32 p = f * -7.624268312e-2f + 1.290722322e-1f;
    p = p * f - 1.324338076e-1f;
    p = p * f + 1.418142688e-1f;
    p = p * f - 1.660898944e-1f;
    p = p * f + 2.000199127e-1f;
    p = p * f - 2.500158734e-1f;
    p = p * f + 3.333332546e-1f;
    p = p * f - 4.999998830e-1f;
    p = p * (f * f) + n * -2.12194440e-4f;
    p = n * 0.693359375f + (p + f);
    vf32 special = as_select_vf32(x == 0, as_splat_f32(-AS_INFINITY), as_select_vf32(x < 0, as_splat_f32(AS_NAN), x));
    return as_select_vf32((x > 0) & (x < AS_INFINITY), p, special);
}

/* Within 4 ulp. Dividing by what 1 + x really added undoes the rounding of that sum. */
AS_INLINE vf32 as_log1p_vf32(vf32 x) {
    vf32 sum = x + 1.0f, added = sum - 1.0f;
    return as_select_vf32((added == 0) | (x == AS_INFINITY), x, as_log_vf32(sum) * (x / added));
}

/* Within 4 ulp, down to results of 1e-38. */
AS_INLINE vf32 as_sigmoid_vf32(vf32 x) { return 1.0f / (1.0f + as_exp_vf32(-x)); }

/* Within 8 ulp, and exactly 1 from 4 on. From 2 on it is within 2 ulp, which GELU's 1 + erf(x) needs.
 * With 1 / erfc as (1 + a p)^8, erf is e / (e + 1) for e = (1 + a p)^8 - 1, and nothing cancels at either end. */
AS_INLINE vf32 as_erf_vf32(vf32 x) {
    vf32 a = as_at_most(as_abs_vf32(x), 4.0f), a2 = a * a, a4 = a2 * a2;
    vf32 low = (a * 3.324357793e-3f + 2.455336042e-2f) * a2 + (a * 8.952350914e-2f + 1.410474032e-1f);
    vf32 high = a2 * 6.791442502e-6f + (a * -2.176800444e-5f + 9.541721374e-5f);
    high = high * a2 + (a * 1.519546349e-4f + 1.431124867e-3f);
    vf32 p = high * a4 + low, e = p * a, s = p * a + 1.0f;
    e = e * s + e;
    e = e * (s * s) + e;
    e = e * e + (e + e);
    return (vf32)((vi32)(e / (e + 1.0f)) | ((vi32)x & ~0x7fffffff));
}

/* Within 8 ulp, and exactly 1 from 9 on. */
AS_INLINE vf32 as_tanh_vf32(vf32 x) {
    vf32 t = x * x;
    vf32 p = t * 1.317750832e-8f + 2.048117498e-5f, q = t * 7.704039923e-7f + 3.272918944e-4f;
    p = p * t + 3.487810248e-3f, q = q * t + 2.584738542e-2f;
    p = p * t + 1.337447448e-1f, q = q * t + 4.670778825e-1f;
    p = p * t + 1.0f, q = q * t + 1.0f;
    return as_within(as_select_vf32(t >= 81.0f, x, p * x / q), -1.0f, 1.0f);
}

#endif
