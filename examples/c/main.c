/* Runs a model that was compiled ahead of time:
 *
 *     armpy compile model.tflite --name model -o out/
 *     cc -O2 -I out examples/c/main.c out/model.o -lm -o run
 *     ./run < inputs.bin > outputs.bin
 *
 * It reads the inputs' raw bytes, one tensor after another, and writes the outputs' likewise, until the
 * stream ends. Recurrent state carries over from one inference to the next.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static _Alignas(64) unsigned char arena[MODEL_ARENA_BYTES];
static const size_t input_bytes[] = MODEL_INPUT_BYTES, output_bytes[] = MODEL_OUTPUT_BYTES;

static int fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    return EXIT_FAILURE;
}

int main(void) {
    void *inputs[MODEL_INPUT_COUNT], *outputs[MODEL_OUTPUT_COUNT];
    for (int i = 0; i < MODEL_INPUT_COUNT; i++)
        if (!(inputs[i] = malloc(input_bytes[i] + 1))) return fail("out of memory");
    for (int i = 0; i < MODEL_OUTPUT_COUNT; i++)
        if (!(outputs[i] = malloc(output_bytes[i] + 1))) return fail("out of memory");

    model_reset(arena);
    while (ungetc(getchar(), stdin) != EOF) {
        for (int i = 0; i < MODEL_INPUT_COUNT; i++)
            if (fread(inputs[i], 1, input_bytes[i], stdin) != input_bytes[i]) return fail("an input is cut short");
        model_run((const void *const *)inputs, outputs, arena);
        if (model_error(arena)) return fail(model_error(arena));
        for (int i = 0; i < MODEL_OUTPUT_COUNT; i++)
            if (fwrite(outputs[i], 1, output_bytes[i], stdout) != output_bytes[i]) return fail("cannot write");
    }
    return fflush(stdout) ? fail("cannot write") : EXIT_SUCCESS;
}
