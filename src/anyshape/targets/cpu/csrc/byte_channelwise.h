/* Depthwise convolution and max pooling of bytes whose channels have unit stride. Rows and columns of the result are
 * as in `conv.h`. */
#ifndef AS_BYTE_CHANNELWISE_H
#define AS_BYTE_CHANNELWISE_H

#include "window.h"

/* Exact int32 sums, of the activations of `byte_tile.h` padded with the byte at `fill`.
 *
 * Each line of the window is cut into words of four taps, or of two int16 on x86 without VNNI. The
 * last tap is lowest in a word, and zeros fill a short one. `weights` has, for each vector of channels, a vector for
 * each such word of each line. */
int as_byte_depthwise_conv(as_context *, const as_windows *, const u8 *fill, const i32 *weights, as_epilogue);

/* Of uint8, or of int8 if `is_signed`. */
int as_byte_max_pool(as_context *, const as_windows *, int is_signed, as_epilogue);

#endif
