/* Runs the model called `model` on tensors from a file, and writes its outputs, or its error, in the same form.
 *
 * driver WEIGHTS IN OUT [session]. A tensor is its rank and extents as int64, and then its elements. Calls follow one
 * another until IN ends. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MAX_PORTS = 256 };

static int64_t bytes_of(const anyshape_port *port, const int64_t *shape) {
    int64_t bytes = port->element_bytes;
    for (int axis = 0; axis < port->rank; axis++) bytes *= shape[axis];
    return bytes;
}

static int read_tensor(FILE *file, const anyshape_port *port, anyshape_tensor *tensor) {
    int64_t rank;
    if (fread(&rank, sizeof rank, 1, file) != 1) return 0;
    int64_t *shape = calloc(rank + port->rank + 1, sizeof *shape);
    if (fread(shape, sizeof *shape, rank, file) != (size_t)rank) exit(3);
    size_t bytes = bytes_of(port, shape);
    *tensor = (anyshape_tensor){port->dtype, (int)rank, shape, malloc(bytes + 1), NULL};
    if (fread(tensor->data, 1, bytes, file) != bytes) exit(3);
    return 1;
}

static void write_tensor(FILE *file, const anyshape_port *port, const anyshape_tensor *tensor) {
    fwrite(&(int64_t){tensor->rank}, sizeof(int64_t), 1, file);
    fwrite(tensor->shape, sizeof(int64_t), tensor->rank, file);
    fwrite(tensor->data, 1, bytes_of(port, tensor->shape), file);
}

/* Moves the state to a new session, through the caller's hands. */
static anyshape_session *handed_over(const anyshape_model *model, anyshape_session *old) {
    anyshape_session *session;
    const anyshape_port *port;
    if (anyshape_session_create(model, &session)) exit(4);
    for (int i = 0; (port = anyshape_input(model, i)); i++) {
        anyshape_tensor value;
        if (!port->is_state) continue;
        if (anyshape_session_get(old, port->name, &value) || anyshape_session_set(session, port->name, &value)) exit(4);
        anyshape_release(&value, 1);
    }
    anyshape_session_free(old);
    return session;
}

int main(int argc, char **argv) {
    anyshape_model *model;
    anyshape_session *session = NULL;
    if (anyshape_load(model_program(), argv[1], 2, &model) || (argc > 4 && anyshape_session_create(model, &session)))
        return fprintf(stderr, "%s\n", anyshape_error()), 1;
    const anyshape_port *takes[MAX_PORTS], *gives[MAX_PORTS], *port;
    int input_count = 0, output_count = 0;
    for (int i = 0; (port = anyshape_input(model, i)); i++)
        if (!session || !port->is_state) takes[input_count++] = port;
    for (int i = 0; (port = anyshape_output(model, i)); i++)
        if (!session || !port->is_state) gives[output_count++] = port;

    FILE *in = fopen(argv[2], "rb"), *out = fopen(argv[3], "wb");
    anyshape_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    for (int call = 0; read_tensor(in, takes[0], &inputs[0]); call++) {
        for (int i = 1; i < input_count; i++) read_tensor(in, takes[i], &inputs[i]);
        if (session && call == 2) session = handed_over(model, session);
        int64_t status = session ? anyshape_session_run(session, inputs, input_count, outputs, output_count)
                                 : anyshape_run(model, inputs, input_count, outputs, output_count);
        fwrite(&status, sizeof status, 1, out);
        if (status) puts(anyshape_error());
        for (int i = 0; i < output_count && !status; i++) write_tensor(out, gives[i], &outputs[i]);
        anyshape_release(outputs, output_count);
        for (int i = 0; i < input_count; i++) free((void *)inputs[i].shape), free(inputs[i].data);
    }
    anyshape_session_free(session);
    anyshape_free(model);
    return fclose(in) || fclose(out);
}
