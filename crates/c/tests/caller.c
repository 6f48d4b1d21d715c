/* Uses every function and every field of the header. Its arguments are two of the runtime's fixtures. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <tracelo.h>

static void fails(tracelo_error *error, const char *kind, const char *words) {
    assert(error);
    if (strcmp(error->kind, kind) || !strstr(error->message, words)) fprintf(stderr, "%s: %s\n", error->kind, error->message);
    assert(!strcmp(error->kind, kind) && strstr(error->message, words));
    tracelo_free_error(error);
}

static const char *subtract(void *calls, const tracelo_array *operands, size_t operand_count,
                            const tracelo_array *result_types, void *const *results, size_t result_count) {
    if (operand_count != 2) return "it takes two";
    assert(result_count == 1 && result_types[0].shape[0] == 2);
    const float *x = operands[0].data, *y = operands[1].data;
    for (size_t at = 0; at < 2; at++) ((float *)results[0])[at] = x[at] - y[at];
    ++*(int *)calls;
    return NULL;
}

static void inspect(const tracelo_program *program) {
    assert(tracelo_entry_count(program) == 6 && !tracelo_entry_at(program, 6));
    const tracelo_entry *entry = tracelo_entry_at(program, 2);
    assert(!strcmp(entry->name, "double") && strlen(entry->instruction_set) > 3 && entry->peak_bytes >= 12);
    assert(entry->input_count == 1 && !strcmp(entry->inputs[0].dtype, "i32") && !entry->inputs[0].data);
    assert(entry->result_count == 1 && entry->results[0].rank == 1 && entry->results[0].bytes == 12);
    entry = tracelo_entry_at(program, 3);
    assert(entry->channel_count == 3 && entry->channels[0]->is_send && !entry->channels[2]->is_send);
    assert(entry->channels[2]->id == 4 && entry->channels[2]->type->shape[0] == 2);
    entry = tracelo_entry_at(program, 4);
    assert(entry->callback_count == 1 && !strcmp(entry->callbacks[0], "shift"));
}

static void bad_inputs(const tracelo_program *program) {
    tracelo_results *results;
    int32_t numbers[] = {1, 2};
    size_t two = 2;
    tracelo_array input = {"i32", 1, &two, 4, numbers};
    fails(tracelo_run(program, "double", &input, 1, &results), "InvalidArgument", "input 0: a i32[2] has 8 bytes, but 4");
    assert(!results);
    input = (tracelo_array){"int", 1, &two, 8, numbers};
    fails(tracelo_run(program, "double", &input, 1, &results), "InvalidArgument", "unknown dtype \"int\"");
    input = (tracelo_array){"i32", 1, &two, 8, NULL};
    fails(tracelo_run(program, "double", &input, 1, &results), "InvalidArgument", "the data is NULL");
    fails(tracelo_run(NULL, "double", &input, 1, &results), "InvalidArgument", "the program is NULL");
    fails(tracelo_run(program, "triple", NULL, 0, &results), "InvalidArgument", "no entry point");
}

static void callbacks(tracelo_program *program) {
    tracelo_results *results;
    float x[] = {5, 7}, y[] = {1, 2};
    size_t two = 2;
    tracelo_array inputs[] = {{"f32", 1, &two, 8, x}, {"f32", 1, &two, 8, y}};
    uint16_t sends[] = {2, 3}, recvs[] = {4};
    int calls = 0;
    fails(tracelo_run(program, "channels", inputs, 2, &results), "InvalidArgument", "channel 2");
    fails(tracelo_bind(program, "shift", NULL, NULL), "InvalidArgument", "the callback is NULL");
    assert(!tracelo_bind_channels(program, sends, 2, recvs, 1, subtract, &calls));
    assert(!tracelo_run(program, "channels", inputs, 2, &results));
    assert(calls == 1 && ((const float *)results->arrays[0].data)[1] == -5);
    tracelo_free_results(results);
    assert(!tracelo_bind(program, "shift", subtract, &calls));
    fails(tracelo_run(program, "custom", inputs, 1, &results), "Callback", "it takes two");
}

static const char *cancel(void *cancellation, const tracelo_array *operands, size_t operand_count,
                          const tracelo_array *result_types, void *const *results, size_t result_count) {
    (void)operands, (void)operand_count, (void)result_types, (void)results, (void)result_count;
    tracelo_cancel(cancellation);
    return NULL;
}

static void cancelling(tracelo_program *program) {
    tracelo_results *results;
    float x[] = {5, 7};
    size_t two = 2;
    tracelo_array input = {"f32", 1, &two, 8, x};
    tracelo_cancellation *used = tracelo_new_cancellation(), *other = tracelo_new_cancellation();
    assert(!tracelo_bind(program, "shift", cancel, used));
    fails(tracelo_run_cancellable(program, "custom", &input, 1, used, &results), "Cancelled", "was cancelled");
    fails(tracelo_run_cancellable(program, "custom", &input, 1, NULL, &results), "InvalidArgument", "is NULL");
    assert(!results && !tracelo_run_cancellable(program, "custom", &input, 1, other, &results));
    tracelo_free_results(results);
    tracelo_free_cancellation(used);
    tracelo_free_cancellation(other);
}

static void state(const char *path) {
    tracelo_program *program;
    assert(!tracelo_load(path, 2, &program));
    const tracelo_entry *entry = tracelo_entry_at(program, 0);
    assert(!strcmp(entry->input_names[1], "x") && !strcmp(entry->result_names[0], "convolution"));
    assert(entry->bound_count == 1 && !strcmp(entry->bounds[0]->name, "rows"));
    assert(entry->bounds[0]->least == 1 && entry->bounds[0]->most == 300 && entry->inputs[1].shape[0] == 300);

    static float zeros[512 * 8];
    int32_t at = 1;
    tracelo_array inputs[] = {tracelo_entry_at(program, 1)->inputs[0], {"i32", 0, NULL, 4, &at}};
    inputs[0].data = zeros;
    tracelo_results *state = NULL;
    assert(!tracelo_run_with_state(program, "remember", inputs, 2, NULL, &state) && zeros[8] == 0);
    const float *cache = state->arrays[0].data;
    for (at = 2; at < 5; at++) {
        inputs[0] = state->arrays[0];
        fails(tracelo_run_with_state(program, "remember", inputs, 1, NULL, &state), "InvalidArgument", "takes 2");
        assert(!tracelo_run_with_state(program, "remember", inputs, 2, NULL, &state));
        assert(state->arrays[0].data == cache && cache[8] == 1 && cache[8 * at] == at);
    }

    /* An input may borrow a part of the state. This one is the zero in its first row. */
    inputs[0] = state->arrays[0];
    inputs[1].data = cache;
    assert(!tracelo_run_with_state(program, "remember", inputs, 2, NULL, &state));
    assert(((const float *)state->arrays[0].data)[32] == 4 && ((const float *)state->arrays[1].data)[0] == 0);

    tracelo_cancellation *cancelled = tracelo_new_cancellation();
    tracelo_cancel(cancelled);
    inputs[0] = state->arrays[0];
    inputs[1].data = &at;
    fails(tracelo_run_with_state(program, "remember", inputs, 2, cancelled, &state), "Cancelled", "was cancelled");
    assert(!state);
    tracelo_free_cancellation(cancelled);
    tracelo_free(program);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    state(argv[2]);
    tracelo_program *program;
    fails(tracelo_load(argv[0], 0, &program), "Syntax", "not a compiled program");
    fails(tracelo_load(NULL, 0, &program), "InvalidArgument", "the path is NULL");
    assert(!program && !tracelo_load_shared(argv[1], 2, &program) && tracelo_entry_count(program) > 0);
    tracelo_free(program);
    assert(!tracelo_load(argv[1], 2, &program));
    inspect(program);
    bad_inputs(program);
    callbacks(program);
    cancelling(program);

    /* An input need not be aligned. */
    tracelo_results *results;
    union { int32_t aligned; char bytes[13]; } memory;
    memcpy(memory.bytes + 1, (int32_t[]){1, 2, 3}, 12);
    size_t three = 3;
    tracelo_array odd = {"i32", 1, &three, 12, memory.bytes + 1};
    assert(!tracelo_run(program, "double", &odd, 1, &results) && ((const int32_t *)results->arrays[0].data)[2] == 6);
    tracelo_free_results(results);

    /* These results are an input, an input, and a weight. */
    float x[] = {1, 2, 3};
    unsigned char flags[] = {0, 9, 1};
    tracelo_array inputs[] = {{"f32", 1, &three, 12, x}, {"bool", 1, &three, 3, flags}};
    assert(!tracelo_run(program, "passes", inputs, 2, &results) && results->count == 3);
    x[0] = 0;
    tracelo_free(program);
    assert(((const float *)results->arrays[0].data)[0] == 1 && ((const char *)results->arrays[1].data)[1] == 1);
    assert(((const int32_t *)results->arrays[2].data)[2] == 6);
    tracelo_free_results(results);

    tracelo_free(NULL);
    tracelo_free_results(NULL);
    tracelo_free_error(NULL);
    return 0;
}
