/* Vectors of AS_LANES elements of any type, on compiler vector extensions, so that every instruction set shares them.
 * A mask is a vi32 of 0 or -1. Where a function takes `n`, it touches only the memory of the first n lanes. */
#ifndef AS_VECTOR_H
#define AS_VECTOR_H

#include "abi.h"

/* Vectors wider than a register are only ever passed to inlined functions. */
#pragma GCC diagnostic ignored "-Wpsabi"

/* clang gives a comparison of bytes the type of plain char. Unsigned, as on Arm, it would widen to 255 and not -1. */
#if defined(__clang__) && defined(__CHAR_UNSIGNED__)
#error "compile with -fsigned-char"
#endif

#ifndef AS_LANES
#if defined(__AVX512F__)
#define AS_LANES 16
#elif defined(__AVX2__)
#define AS_LANES 8
#else
#define AS_LANES 4
#endif
#endif

#if AS_LANES == 16 || defined(__aarch64__)
#define AS_REGISTERS 32
#else
#define AS_REGISTERS 16
#endif

/* Whether there is an instruction to fetch memory ahead of its use. */
#ifdef __wasm__
#define AS_FETCHES 0
#else
#define AS_FETCHES 1
#endif

#if AS_LANES == 16
#define AS_LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
#define AS_REPEAT(x) {x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x}
#elif AS_LANES == 8
#define AS_LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7}
#define AS_REPEAT(x) {x, x, x, x, x, x, x, x}
#else
#define AS_LANE_NUMBERS {0, 1, 2, 3}
#define AS_REPEAT(x) {x, x, x, x}
#endif

#if defined(__SANITIZE_ADDRESS__)
#define AS_UNROLLED /* gcc would take minutes to instrument the copies */
#elif defined(__clang__)
#define AS_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define AS_UNROLLED _Pragma("GCC unroll 32")
#endif
#define AS_ROLLED _Pragma("GCC unroll 1")

#define AS_CONVERT(x, T) __builtin_convertvector(x, T)
#define AS_VECTOR_TYPE(T) typedef T v##T __attribute__((vector_size(AS_LANES * sizeof(T))));
#define AS_EACH_TYPE(F) \
    F(i8, i8) F(u8, i8) F(i16, i16) F(u16, i16) F(i32, i32) F(u32, i32) F(i64, i64) F(u64, i64) F(f32, i32) F(f64, i64)
#define AS_DECLARE(T, I) AS_VECTOR_TYPE(T)
AS_EACH_TYPE(AS_DECLARE)

AS_INLINE vi32 as_first_lanes(i64 n) { return (vi32)AS_LANE_NUMBERS < (i32)n; }

AS_INLINE int as_any_lane(vi32 mask) {
#if __has_builtin(__builtin_reduce_or)
    return __builtin_reduce_or(mask) < 0;
#else
    i32 any = 0;
    for (int l = 0; l < AS_LANES; l++) any |= mask[l];
    return any < 0;
#endif
}

#if __has_builtin(__builtin_masked_load)
typedef _Bool as_lane_flags __attribute__((ext_vector_type(AS_LANES)));
#define AS_PARTIAL_LOAD(T, v, p, n)                                                 \
    typedef T lanes __attribute__((ext_vector_type(AS_LANES)));                     \
    v = (v##T)__builtin_masked_load(AS_CONVERT(as_first_lanes(n), as_lane_flags), p, (lanes)v)
#else
/* Words of bytes need not be aligned. */
#define AS_PARTIAL_LOAD(T, v, p, n) \
    for (int i = 0; i < AS_LANES && i < n; i++) __builtin_memcpy((T *)&v + i, (const char *)(p + i), sizeof(T))
#endif

#if __has_builtin(__builtin_masked_store) && defined(__AVX512F__)
#define AS_PARTIAL_STORE(T, v, p, n)                            \
    typedef T lanes __attribute__((ext_vector_type(AS_LANES))); \
    __builtin_masked_store(AS_CONVERT(as_first_lanes(n), as_lane_flags), (lanes)v, p)
#else
/* One piece for each bit of `n`. AVX2 has a masked store, but AMD's processors take dozens of operations over it. */
#define AS_STORE_PIECE(v, p, n, size)                                     \
    if (size < AS_LANES && n & size) {                                    \
        const i64 at = n & (AS_LANES - 1) & -2 * size;                    \
        __builtin_memcpy(p + at, (char *)&v + at * sizeof *p, size * sizeof *p); \
    }
#define AS_PARTIAL_STORE(T, v, p, n) \
    if (n <= 0) return;              \
    AS_STORE_PIECE(v, p, n, 8) AS_STORE_PIECE(v, p, n, 4) AS_STORE_PIECE(v, p, n, 2) AS_STORE_PIECE(v, p, n, 1)
#endif

#define AS_MEMORY(T, I)                                                             \
    AS_INLINE v##T as_splat_##T(T x) { return (v##T)AS_REPEAT(x); }                 \
    AS_INLINE v##T as_load_##T(const T *p, i64 n) {                                 \
        v##T v = {0};                                                               \
        if (n >= AS_LANES) {                                                        \
            __builtin_memcpy(&v, p, sizeof v);                                      \
        } else {                                                                    \
            AS_PARTIAL_LOAD(T, v, p, n);                                            \
        }                                                                           \
        return v;                                                                   \
    }                                                                               \
    AS_INLINE void as_store_##T(T *p, v##T v, i64 n) {                              \
        if (n >= AS_LANES) {                                                        \
            __builtin_memcpy(p, &v, sizeof v);                                      \
        } else {                                                                    \
            AS_PARTIAL_STORE(T, v, p, n);                                           \
        }                                                                           \
    }                                                                               \
    AS_INLINE v##T as_select_v##T(vi32 mask, v##T a, v##T b) {                      \
        v##I m = AS_CONVERT(mask, v##I);                                            \
        return (v##T)((m & (v##I)a) | (~m & (v##I)b));                              \
    }
AS_EACH_TYPE(AS_MEMORY)

#endif
