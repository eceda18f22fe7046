/* Two models in one program: `demo` summarises sentences of any length, and `history` keeps their running mean. */
#include <stdio.h>
#include <stdlib.h>

#include "demo.h"
#include "history.h"

static void check(int status) {
    if (status == ANYSHAPE_OK) return;
    fprintf(stderr, "%s\n", anyshape_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: %s demo.weights history.weights\n", argv[0]), 2;
    anyshape_model *demo, *history;
    anyshape_session *session;
    check(anyshape_load(demo_program(), argv[1], 0, &demo));
    check(anyshape_load(history_program(), argv[2], 0, &history));
    check(anyshape_session_create(history, &session));
    printf("%s\n\n", anyshape_signature(demo));

    int64_t tokens[] = {0, 1, 2, 3, 2, 1, 0, 1, 2};
    for (int64_t length = 1; length <= 9; length += 2) {
        anyshape_tensor sentence = {"int64", 2, (int64_t[]){1, length}, tokens, NULL}, summary, mean;
        if (anyshape_run(demo, &sentence, 1, &summary, 1) != ANYSHAPE_OK) {
            printf("length %d is refused: %s\n", (int)length, anyshape_error());
            continue;
        }
        anyshape_tensor vectors = {"float32", 3, (int64_t[]){1, 1, 2}, summary.data, NULL};
        check(anyshape_session_run(session, &vectors, 1, &mean, 1));
        const float *s = summary.data, *m = mean.data;
        printf("length %d: summary %.4f %.4f, mean so far %.4f %.4f\n", (int)length, s[0], s[1], m[0], m[1]);
        anyshape_release(&summary, 1);
        anyshape_release(&mean, 1);
    }

    anyshape_tensor past;
    check(anyshape_session_get(session, "past", &past));
    printf("the session holds %d vectors\n", (int)past.shape[1]);
    anyshape_release(&past, 1);

    anyshape_session_free(session);
    anyshape_free(history);
    anyshape_free(demo);
    return 0;
}
