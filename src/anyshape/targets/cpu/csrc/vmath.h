/* Mathematics on vectors. The coefficients are fits of least error; tests hold each function to its stated error. */
#ifndef AS_VMATH_H
#define AS_VMATH_H

#include "vector.h"

#define AS_INFINITY __builtin_inff()
#define AS_NAN __builtin_nanf("")

/* NaN in either operand gives NaN. The select is one instruction, which passes on a NaN in b. */
#define AS_EXTREMUM(T, I, a, wins, b) (v##T)((v##I)as_select_v##T(AS_CONVERT(a wins b, vi32), a, b) | (a != a))
#define AS_EXTREMA(T, I)                                                               \
    AS_INLINE v##T as_max_v##T(v##T a, v##T b) { return AS_EXTREMUM(T, I, a, >, b); } \
    AS_INLINE v##T as_min_v##T(v##T a, v##T b) { return AS_EXTREMUM(T, I, a, <, b); }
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
#define AS_FOLD_MAX(k) v = as_select_vf32(v > AS_SWAP_LANES(v, k), v, AS_SWAP_LANES(v, k));

AS_INLINE f32 as_sum_lanes_f32(vf32 v) {
    AS_EACH_FOLD(AS_FOLD_SUM)
    return v[0];
}

AS_INLINE f32 as_max_lanes_f32(vf32 v) {
    if (as_any_lane(v != v)) return AS_NAN;
    AS_EACH_FOLD(AS_FOLD_MAX)
    return v[0];
}

AS_INLINE vf32 as_abs_vf32(vf32 x) { return (vf32)((vi32)x & 0x7fffffff); }
AS_INLINE vf64 as_abs_vf64(vf64 x) { return (vf64)((vi64)x & __INT64_MAX__); }

#define AS_SIGN_BIT (-__INT32_MAX__ - 1)

/* `size`, which is not negative, with the sign of x. */
AS_INLINE vf32 as_signed_like(vf32 size, vf32 x) { return (vf32)((vi32)size | ((vi32)x & AS_SIGN_BIT)); }

#if __has_builtin(__builtin_elementwise_roundeven)
#define AS_ELEMENTWISE_OF(T, name, builtin, scalar) \
    AS_INLINE v##T as_##name##_v##T(v##T x) { return __builtin_elementwise_##builtin(x); }
#else
#define AS_ELEMENTWISE_OF(T, name, builtin, scalar)                         \
    AS_INLINE v##T as_##name##_v##T(v##T x) {                               \
        for (int i = 0; i < AS_LANES; i++) x[i] = __builtin_##scalar(x[i]); \
        return x;                                                           \
    }
#endif
#define AS_ELEMENTWISE(name, builtin, scalar) \
    AS_ELEMENTWISE_OF(f32, name, builtin, scalar##f) AS_ELEMENTWISE_OF(f64, name, builtin, scalar)
AS_ELEMENTWISE(floor, floor, floor)
AS_ELEMENTWISE(ceil, ceil, ceil)
AS_ELEMENTWISE(trunc, trunc, trunc)
AS_ELEMENTWISE(round, roundeven, rint)
AS_ELEMENTWISE(sqrt, sqrt, sqrt)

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
    vf32 e = (high * a4 + low) * a;
    e = e * e + (e + e);
    e = e * e + (e + e);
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

/* Trigonometric functions */

#define AS_SHIFTER_F64 0x1.8p52 /* adding it rounds to an integer, held in the low bits */
#define AS_LARGEST_ANGLE 0x1p28f

/* |x| as a number of quarter turns, with the sine and the cosine of what is left. */
typedef struct as_angle {
    vi32 quarters;
    vf32 sine, cosine;
} as_angle;

/* Up to AS_LARGEST_ANGLE, the count times each of the first two parts of pi / 2 is exact in float64. */
AS_INLINE as_angle as_reduce_angle(vf32 x) {
    vf64 wide = AS_CONVERT(as_abs_vf32(x), vf64);
    vf64 shifted = wide * 0.6366197723675814 + AS_SHIFTER_F64, n = shifted - AS_SHIFTER_F64;
    wide = wide - n * 0x1.921fb5p0;
    wide = wide - n * 0x1.110b46p-26;
    vf32 r = AS_CONVERT(wide - n * 0x1.1a62633145c07p-54, vf32), t = r * r;
    vf32 s = t * -1.95878657e-4f + 8.332748154e-3f, c = t * 2.454791685e-5f - 1.388830292e-3f;
    s = s * t - 1.666666466e-1f, c = c * t + 4.166666466e-2f;
    c = c * t - 0.5f;
    return (as_angle){AS_CONVERT((vi64)shifted, vi32), (s * t) * r + r, c * t + 1.0f};
}

/* The sine of the angle, once it is turned by `more` quarters. */
AS_INLINE vf32 as_turned_sine(as_angle angle, i32 more) {
    vu32 quarters = (vu32)angle.quarters + more;
    vf32 y = as_select_vf32((vi32)(quarters << 31) < 0, angle.cosine, angle.sine);
    return (vf32)((vi32)y ^ ((vi32)(quarters << 30) & AS_SIGN_BIT));
}

static __attribute__((noinline, cold, unused)) void as_redo_large_angles(f32 *y, const f32 *x, f32 (*exact)(f32)) {
    AS_ROLLED for (int l = 0; l < AS_LANES; l++) {
        if (__builtin_fabsf(x[l]) > AS_LARGEST_ANGLE) y[l] = exact(x[l]);
    }
}

/* Only the lanes that are too large go to libm, so that no result depends on its neighbours. */
#define AS_TRIGONOMETRIC(name, ODD, VALUE)                                        \
    AS_INLINE f32 as_libm_##name(f32 x) { return __builtin_##name##f(x); }        \
    AS_INLINE vf32 as_##name##_vf32(vf32 x) {                                     \
        as_angle angle = as_reduce_angle(x);                                      \
        vf32 y = (vf32)((vi32)(VALUE) ^ ((vi32)x & (ODD ? AS_SIGN_BIT : 0)));     \
        if (!as_any_lane(as_abs_vf32(x) > AS_LARGEST_ANGLE)) return y;            \
        vf32 lanes[] = {y, x};                                                    \
        as_redo_large_angles((f32 *)lanes, (f32 *)(lanes + 1), as_libm_##name);   \
        return lanes[0];                                                          \
    }
/* Within 2 ulp, for every argument. */
AS_TRIGONOMETRIC(sin, 1, as_turned_sine(angle, 0))
AS_TRIGONOMETRIC(cos, 0, as_turned_sine(angle, 1))
/* Within 4 ulp, for every argument. */
AS_TRIGONOMETRIC(tan, 1, as_turned_sine(angle, 0) / as_turned_sine(angle, 1))

/* Powers and their inverses. These work in float64 and round once, so a result that float32 holds exactly is exact. */

/* Within 2^-35 of its size, for x that is not negative. */
AS_INLINE vf64 as_wide_log2(vf32 x) {
    vi32 subnormal = x < 0x1p-126f;
    vu32 bits = (vu32)as_select_vf32(subnormal, x * 0x1p23f, x);
    vi32 exponent = (vi32)(bits - 0x3f3504f3) >> 23;
    vf64 m = AS_CONVERT((vf32)(bits - ((vu32)exponent << 23)), vf64), s = (m - 1.0) / (m + 1.0), t = s * s;
    vf32 n = as_select_vf32(x < AS_INFINITY, AS_CONVERT(exponent - (subnormal & 23), vf32), x);
    n = as_select_vf32(x == 0, as_splat_f32(-AS_INFINITY), n);
    vf64 p = t * 3.4071413665191199e-1 + 4.1167365840081596e-1;
    p = p * t + 5.7708356770348925e-1;
    p = p * t + 9.6179667344322826e-1;
    p = p * t + 2.8853900817899932;
    return p * s + AS_CONVERT(n, vf64);
}

/* Within 1 ulp. */
AS_INLINE vf32 as_log2_vf32(vf32 x) { return (vf32)((vi32)AS_CONVERT(as_wide_log2(x), vf32) | (x < 0)); }
AS_INLINE vf32 as_log10_vf32(vf32 x) {
    return (vf32)((vi32)AS_CONVERT(as_wide_log2(x) * 0.3010299956639812, vf32) | (x < 0));
}

/* 2 to the power of the integer in the low bits of a number that AS_SHIFTER_F64 was added to. */
AS_INLINE vf64 as_shifted_power(vf64 shifted) { return (vf64)(((vu64)shifted + 1023) << 52); }

/* Within 1 ulp, with the special cases of C's pow. */
AS_INLINE vf32 as_pow_vf32(vf32 x, vf32 y) {
    vf64 z = AS_CONVERT(y, vf64) * as_wide_log2(as_abs_vf32(x));
    vf64 shifted = z + AS_SHIFTER_F64, r = z - (shifted - AS_SHIFTER_F64);
    vf64 p = r * 1.5297323760701074e-5 + 1.5461444698569129e-4;
    p = p * r + 1.3333502386162771e-3;
    p = p * r + 9.6180566785246381e-3;
    p = p * r + 5.5504108839096184e-2;
    p = p * r + 2.4022650922288758e-1;
    p = p * r + 6.9314718055994531e-1;
    vf32 size = AS_CONVERT((p * r + 1.0) * as_shifted_power(shifted), vf32), rough = AS_CONVERT(z, vf32);
    size = as_select_vf32(rough > 200.0f, as_splat_f32(AS_INFINITY), (vf32)((vi32)size & ~(rough < -200.0f)));
    /* 0 times infinity, and 1 to the power of NaN, have made NaN of what is 1. */
    vi32 is_one = (y == 0) | (x == 1.0f) | ((x == -1.0f) & (y == y));
    size = as_select_vf32(is_one, as_splat_f32(1.0f), size);
    if (!as_any_lane((vi32)x)) return size;
    vi32 whole = as_trunc_vf32(y) == y, odd = whole & (as_trunc_vf32(y * 0.5f) * 2.0f != y);
    vi32 undefined = (x < 0) & (x > -AS_INFINITY) & ~whole;
    return (vf32)((vi32)size | ((vi32)x & odd & AS_SIGN_BIT) | undefined);
}

/* Float64 */

#define AS_BLEND_F64(condition, a, b) ((vf64)(((vi64)(condition) & (vi64)(a)) | (~(vi64)(condition) & (vi64)(b))))

AS_INLINE vf64 as_within_f64(vf64 x, f64 lo, f64 hi) {
    x = AS_BLEND_F64(lo > x, as_splat_f64(lo), x);
    return AS_BLEND_F64(hi < x, as_splat_f64(hi), x);
}

/* With x as n log(2) + r: gives exp(r) - 1, and sets `shifted` to n + AS_SHIFTER_F64. */
AS_INLINE vf64 as_reduced_expm1(vf64 x, vf64 *shifted) {
    *shifted = x * 1.4426950408889634 + AS_SHIFTER_F64;
    vf64 n = *shifted - AS_SHIFTER_F64, r = x - n * 0x1.62e42feep-1;
    r = r - n * 0x1.a39ef35793c76p-33;
    vf64 t = r * r, even = t * 2.0914686968086877e-9 + 2.7557273643110295e-7;
    vf64 odd = t * 2.5105217004720745e-8 + 2.7557255400206424e-6;
    even = even * t + 2.4801587325547741e-5, odd = odd * t + 1.9841269874820625e-4;
    even = even * t + 1.3888888888883748e-3, odd = odd * t + 8.3333333333261351e-3;
    even = even * t + 4.166666666666667e-2, odd = odd * t + 1.6666666666666671e-1;
    return ((even * r + odd) * r + 0.5) * t + r;
}

/* Within 2 ulp, subnormal results included. */
AS_INLINE vf64 as_exp_vf64(vf64 x) {
    vi64 vanishes = x < -746.0; /* as in as_exp_vf32 */
    vf64 shifted, p = as_reduced_expm1(as_within_f64((vf64)((vi64)x & ~vanishes), -746.0, 710.0), &shifted) + 1.0;
    vf64 n = shifted - AS_SHIFTER_F64, half = n * 0.5 + AS_SHIFTER_F64;
    p = p * as_shifted_power(half) * as_shifted_power(n - (half - AS_SHIFTER_F64) + AS_SHIFTER_F64);
    return (vf64)((vi64)p & ~vanishes);
}

/* exp(x) - 1, for x between -700 and 700. */
AS_INLINE vf64 as_moderate_expm1(vf64 x) {
    vf64 shifted, p = as_reduced_expm1(x, &shifted), power = as_shifted_power(shifted);
    return p * power + (power - 1.0);
}

/* Within 1 ulp. */
AS_INLINE vf32 as_expm1_vf32(vf32 x) {
    vf32 y = AS_CONVERT(as_moderate_expm1(AS_CONVERT(as_within(x, -100.0f, 100.0f), vf64)), vf32);
    return (vf32)((vi32)y | ((vi32)x & AS_SIGN_BIT));
}

/* Within 4 ulp, down to results of 1e-307. */
AS_INLINE vf64 as_sigmoid_vf64(vf64 x) { return 1.0 / (1.0 + as_exp_vf64(-x)); }

/* Within 4 ulp. */
AS_INLINE vf64 as_tanh_vf64(vf64 x) {
    vf64 size = as_abs_vf64(x), e = as_moderate_expm1(as_within_f64(size + size, 0.0, 40.0));
    return (vf64)((vi64)(e / (e + 2.0)) | ((vi64)x & ~__INT64_MAX__));
}

#endif
