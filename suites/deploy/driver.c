/* Serves calls to the model called `model`, for driver.py: driver WEIGHTS [session | handover]
 *
 * Numbers are int64, and a string is its length and its bytes. A tensor is its dtype, its shape and its data, each as a
 * string. A request is a method's index and its inputs. An answer is a status, and then a message or a count and outputs.
 * With `handover`, the state moves to a new session before the third call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

enum { MAX_PORTS = 256 };

static int64_t read_number(void) {
    int64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) exit(3);
    return number;
}

/* `padding` zeros follow it. Data has none, so that a sanitizer sees a read past its end. */
static void *read_string(size_t *length, int padding) {
    char *bytes = calloc((*length = read_number()) + padding, 1);
    if (fread(bytes, 1, *length, stdin) != *length) exit(3);
    return bytes;
}

static anyshape_tensor read_tensor(void) {
    size_t length;
    anyshape_tensor tensor = {0};
    tensor.dtype = read_string(&length, 1);
    tensor.shape = read_string(&length, 0);
    tensor.rank = (int)(length / sizeof *tensor.shape);
    tensor.data = read_string(&length, 0);
    return tensor;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_string(const void *bytes, size_t length) {
    write_number(length);
    if (length) fwrite(bytes, 1, length, stdout);
}

static void write_tensor(const anyshape_port *port, const anyshape_tensor *tensor) {
    size_t bytes = port->element_bytes;
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis];
    write_string(tensor->dtype, strlen(tensor->dtype));
    write_string(tensor->shape, tensor->rank * sizeof *tensor->shape);
    write_string(tensor->data, bytes);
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

/* `session` is null for a call that is given its state. */
static void serve(const anyshape_model *method, anyshape_session *session) {
    const anyshape_port *gives[MAX_PORTS], *port;
    anyshape_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    int input_count = 0, output_count = 0;
    for (int i = 0; (port = anyshape_input(method, i)); i++)
        if (!session || !port->is_state) inputs[input_count++] = read_tensor();
    for (int i = 0; (port = anyshape_output(method, i)); i++)
        if (!session || !port->is_state) gives[output_count++] = port;

    int status = session ? anyshape_session_run(session, inputs, input_count, outputs, output_count)
                         : anyshape_run(method, inputs, input_count, outputs, output_count);
    write_number(status);
    if (status) {
        write_string(anyshape_error(), strlen(anyshape_error()));
    } else {
        write_number(output_count);
        for (int i = 0; i < output_count; i++) write_tensor(gives[i], &outputs[i]);
    }
    fflush(stdout);
    anyshape_release(outputs, output_count);
    for (int i = 0; i < input_count; i++) {
        free((void *)inputs[i].dtype);
        free((void *)inputs[i].shape);
        free(inputs[i].data);
    }
}

int main(int argc, char **argv) {
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    anyshape_model *model;
    anyshape_session *session = NULL;
    if (anyshape_load(model_program(), argv[1], 2, &model) || (argc > 2 && anyshape_session_create(model, &session)))
        return fprintf(stderr, "%s\n", anyshape_error()), 1;
    int64_t index;
    for (int call = 0; fread(&index, sizeof index, 1, stdin) == 1; call++) {
        if (session && call == 2 && !strcmp(argv[2], "handover")) session = handed_over(model, session);
        const char *name = anyshape_method_name(model, (int)index);
        serve(anyshape_method(model, name), session ? anyshape_session_method(session, name) : NULL);
    }
    anyshape_session_free(session);
    anyshape_free(model);
    return 0;
}
