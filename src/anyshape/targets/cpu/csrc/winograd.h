/* Winograd's transforms along one axis, on vectors: n inputs and r taps give n - r + 1 outputs with n products.
 *
 * The n points are 0, then pairs +p and -p, then infinity; n is 1 (no transform), 4, 6 or 8. Every size must be a
 * compile-time constant, so that the coefficients fold. Elements are `step` vectors apart. */
#ifndef AS_WINOGRAD_H
#define AS_WINOGRAD_H

#include "tile.h"

#define AS_MOST_POINTS 8

/* For six points, these round about half as badly as 1 and 2. */
AS_INLINE f32 as_point(int n, int pair) {
    return n == 6 ? (pair ? 1.5f : 0.625f) : pair == 0 ? 1.0f : pair == 1 ? 2.0f : 0.5f;
}

/* Coefficient k of the product of (y - p * p) over every pair but `omitted`. */
AS_INLINE f32 as_coefficient(int n, int omitted, int k) {
    f32 c[AS_MOST_POINTS / 2] = {1};
    AS_UNROLLED for (int pair = 0; pair < n / 2 - 1; pair++) {
        f32 square = as_point(n, pair) * as_point(n, pair);
        AS_UNROLLED for (int i = AS_MOST_POINTS / 2 - 1; i >= 0; i--) {
            if (pair != omitted) c[i] = (i ? c[i - 1] : 0) - square * c[i];
        }
    }
    return c[k];
}

/* That product applied to every other element of `d`. Its leading coefficient is 1. */
AS_INLINE vf32 as_annihilate(int n, int omitted, const vf32 *d, int step) {
    int degree = n / 2 - 1 - (omitted >= 0);
    vf32 sum = d[2 * degree * step];
    AS_UNROLLED for (int k = 0; k < degree; k++) sum += as_coefficient(n, omitted, k) * d[2 * k * step];
    return sum;
}

AS_INLINE void as_winograd_input(int n, const vf32 *d, int step, vf32 *out) {
    out[0] = n == 1 ? d[0] : as_annihilate(n, -1, d, step);
    AS_UNROLLED for (int pair = 0; pair < n / 2 - 1; pair++) {
        vf32 even = as_annihilate(n, pair, d + 2 * step, step), odd = as_annihilate(n, pair, d + step, step);
        out[2 * pair + 1] = even + as_point(n, pair) * odd;
        out[2 * pair + 2] = even - as_point(n, pair) * odd;
    }
    if (n > 1) out[n - 1] = as_annihilate(n, -1, d + step, step);
}

/* What the filter's value at a point is divided by. Pair -1 is the point 0. */
AS_INLINE f32 as_norm(int n, int pair) {
    f32 square = pair < 0 ? 0 : as_point(n, pair) * as_point(n, pair), norm = pair < 0 ? 1 : 2 * square;
    AS_UNROLLED for (int other = 0; other < n / 2 - 1; other++) {
        if (other != pair) norm *= square - as_point(n, other) * as_point(n, other);
    }
    return norm;
}

AS_INLINE void as_winograd_filter(int n, int r, const vf32 *g, int step, vf32 *out) {
    out[0] = n == 1 ? g[0] : g[0] * (1 / as_norm(n, -1));
    AS_UNROLLED for (int pair = 0; pair < n / 2 - 1; pair++) {
        f32 p = as_point(n, pair), factor = 1 / as_norm(n, pair), power = p * p;
        vf32 even = g[0], odd = g[step];
        AS_UNROLLED for (int k = 2; k < r; k += 2, power *= p * p) {
            even += power * g[k * step];
            if (k + 1 < r) odd += power * g[(k + 1) * step];
        }
        even *= factor;
        out[2 * pair + 1] = even + (factor * p) * odd;
        out[2 * pair + 2] = even - (factor * p) * odd;
    }
    if (n > 1) out[n - 1] = g[(r - 1) * step];
}

AS_INLINE void as_winograd_output(int n, int r, const vf32 *s, int step, vf32 *out) {
    int m = n - r + 1;
    out[0] = s[0];
    if (n > 1) out[m - 1] = s[(n - 1) * step];
    AS_UNROLLED for (int pair = 0; pair < n / 2 - 1; pair++) {
        vf32 plus = s[(2 * pair + 1) * step], minus = s[(2 * pair + 2) * step], parts[] = {plus + minus, plus - minus};
        f32 power = 1;
        AS_UNROLLED for (int i = 0; i < m; i++, power *= as_point(n, pair)) {
            out[i] = pair == 0 && i > 0 && i < m - 1 ? power * parts[i % 2] : out[i] + power * parts[i % 2];
        }
    }
}

#endif
