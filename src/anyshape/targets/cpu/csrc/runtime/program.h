/* How a compiled model describes itself to the runtime. The compiler writes one as_program after the generated code. */
#ifndef AS_PROGRAM_H
#define AS_PROGRAM_H

#include "../abi.h"

#ifdef _WIN32
#define AS_EXPORT __declspec(dllexport)
#else
#define AS_EXPORT __attribute__((visibility("default")))
#endif

/* Who supplies an input, or receives an output. */
enum {
    AS_PLAIN,  /* the caller */
    AS_STATE,  /* the session, or the caller if there is none */
    AS_HIDDEN, /* the session, or nobody: it is one of the model's own mutable buffers */
};

typedef struct as_axis {
    const char *extent; /* as the signature prints it */
    i64 fixed;          /* the extent if it is a literal, and otherwise -1 */
    /* State starts with the extent of axis `start_axis` of input `start_input`, or, if that is -1, with `start`. */
    int start_input, start_axis;
    i64 start;
} as_axis;

typedef struct as_port {
    const char *name, *dtype;
    int itemsize, rank, role;
    const as_axis *axes;
    const int *order; /* of the axes in memory, outermost first */
    int fed_by;       /* for a state input, the output that gives its next value */
    i64 initial;      /* for a hidden input, the offset of its first value among the weights */
} as_port;

typedef struct as_program {
    as_entry *entry;
    int input_count, output_count;
    const as_port *inputs, *outputs;
} as_program;

#endif
