/* Floats narrower than 32 bits, which are stored as integers and computed on as float32. Rounding is to nearest even. */
#ifndef AS_SMALL_FLOATS_H
#define AS_SMALL_FLOATS_H

#include "vmath.h"

/* What a format does with the codes that IEEE 754 gives to infinity and NaN. */
enum { AS_IEEE, AS_ONES_ARE_NAN, AS_NEGATIVE_ZERO_IS_NAN, AS_ALL_FINITE };

AS_INLINE f32 as_power_of_two(int n) { return ((vf32)as_splat_i32((n + 127) << 23))[0]; }

AS_INLINE vf32 as_decode(vu32 code, int exponent, int mantissa, int bias, int style) {
    const u32 sign = 1u << (exponent + mantissa), infinity = ((1u << exponent) - 1) << mantissa;
    vu32 size = code & (sign - 1);
    vf32 normal = (vf32)((size << (23 - mantissa)) + ((u32)(127 - bias) << 23));
    vf32 subnormal = AS_CONVERT((vi32)size, vf32) * as_power_of_two(1 - bias - mantissa);
    vf32 x = as_select_vf32(size < (1u << mantissa), subnormal, normal);
    if (style == AS_IEEE) x = as_select_vf32(size >= infinity, (vf32)((vu32)normal | 0x7f800000), x);
    if (style == AS_ONES_ARE_NAN) x = as_select_vf32(size == sign - 1, as_splat_f32(AS_NAN), x);
    if (style == AS_NEGATIVE_ZERO_IS_NAN) x = as_select_vf32(code == sign, as_splat_f32(AS_NAN), x);
    return (vf32)((vu32)x | (code & sign) << (31 - exponent - mantissa));
}

AS_INLINE vu32 as_encode(vf32 x, int exponent, int mantissa, int bias, int style) {
    const u32 sign = 1u << (exponent + mantissa), infinity = ((1u << exponent) - 1) << mantissa;
    const int dropped = 23 - mantissa;
    vf32 magnitude = as_abs_vf32(x);
    vu32 bits = (vu32)magnitude - ((u32)(127 - bias) << 23);
    vu32 normal = (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
    vf32 shifter = as_splat_f32(as_power_of_two(24 - bias - mantissa)); /* its last place is the least subnormal */
    vu32 size = as_select_vu32(magnitude < as_power_of_two(1 - bias), (vu32)(magnitude + shifter) - (vu32)shifter, normal);
    vu32 negative = (vu32)x >> (31 - exponent - mantissa) & sign;
    if (style == AS_NEGATIVE_ZERO_IS_NAN)
        return as_select_vu32(size >= sign, as_splat_u32(sign), size | (negative & (vu32)(size != 0)));
    const u32 most = style == AS_IEEE ? infinity : sign - 1;
    size = as_select_vu32(size > most, as_splat_u32(most), size);
    if (style == AS_IEEE) size |= (vu32)(x != x) & (1u << (mantissa - 1));
    return style == AS_ALL_FINITE ? as_select_vu32(x != x, negative ^ sign, size | negative) : size | negative;
}

#define AS_FORMAT(name, T, ...)                                                                    \
    AS_INLINE vf32 as_from_##name(v##T code) { return as_decode(AS_CONVERT(code, vu32), __VA_ARGS__); } \
    AS_INLINE v##T as_to_##name(vf32 x) { return AS_CONVERT(as_encode(x, __VA_ARGS__), v##T); }

AS_FORMAT(float8_e4m3fn, u8, 4, 3, 7, AS_ONES_ARE_NAN)
AS_FORMAT(float8_e4m3fnuz, u8, 4, 3, 8, AS_NEGATIVE_ZERO_IS_NAN)
AS_FORMAT(float8_e5m2, u8, 5, 2, 15, AS_IEEE)
AS_FORMAT(float8_e5m2fnuz, u8, 5, 2, 16, AS_NEGATIVE_ZERO_IS_NAN)
AS_FORMAT(float6_e2m3fn, u8, 2, 3, 1, AS_ALL_FINITE)
AS_FORMAT(float6_e3m2fn, u8, 3, 2, 3, AS_ALL_FINITE)
AS_FORMAT(float4_e2m1fn, u8, 2, 1, 1, AS_ALL_FINITE)

#if defined(__clang__) && (defined(__F16C__) || defined(__aarch64__))
typedef _Float16 vf16 __attribute__((vector_size(AS_LANES * 2)));
AS_INLINE vf32 as_from_float16(vu16 code) { return AS_CONVERT((vf16)code, vf32); }
AS_INLINE vu16 as_to_float16(vf32 x) { return (vu16)AS_CONVERT(x, vf16); }
#else
AS_FORMAT(float16, u16, 5, 10, 15, AS_IEEE)
#endif

AS_INLINE vf32 as_from_bfloat16(vu16 code) { return (vf32)(AS_CONVERT(code, vu32) << 16); }

AS_INLINE vu16 as_to_bfloat16(vf32 x) {
    vu32 bits = (vu32)x;
    return AS_CONVERT(as_select_vu32(x != x, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16, vu16);
}

/* An exponent alone: no sign, no zero, and ties round up. */
AS_INLINE vf32 as_from_float8_e8m0fnu(vu8 code) {
    vu32 exponent = AS_CONVERT(code, vu32);
    return (vf32)(exponent << 23 | ((vu32)((exponent == 0) | (exponent == 255)) & 0x400000));
}

AS_INLINE vu8 as_to_float8_e8m0fnu(vf32 x) {
    vu32 exponent = ((vu32)x + 0x400000 - ((vu32)(x == 0x1p-127f) & 1)) >> 23;
    return AS_CONVERT(as_select_vu32((x > 0) & (x < AS_INFINITY), exponent, as_splat_u32(255)), vu8);
}

#endif
