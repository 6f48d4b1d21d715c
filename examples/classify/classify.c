/* Runs a compiled image classifier from C: classify PROGRAM IMAGE, as for the Rust program beside this. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tracelo.h>

enum { SHOWN = 5 };

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(tracelo_error *error) {
    if (error) fail(error->message);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: classify PROGRAM IMAGE");
    tracelo_program *program;
    check(tracelo_load(argv[1], 0, &program));
    const tracelo_entry *entry = tracelo_entry_at(program, 0);
    if (entry->input_count != 1 || entry->result_count != 1 || strcmp(entry->results[0].dtype, "f32"))
        fail("the program is not a classifier");

    tracelo_array image = entry->inputs[0];
    unsigned char *pixels = malloc(image.bytes + 1);
    FILE *file = fopen(argv[2], "rb");
    if (!pixels || !file) fail("cannot read the image");
    /* The library refuses any other size than the input's. */
    image.bytes = fread(pixels, 1, image.bytes + 1, file);
    image.data = pixels;
    fclose(file);

    tracelo_results *results;
    check(tracelo_run(program, entry->name, &image, 1, &results));
    const float *shares = results->arrays[0].data;
    size_t count = results->arrays[0].bytes / sizeof(float);
    for (size_t rank = 0; rank < SHOWN; rank++) {
        for (size_t class = 0; class < count; class++) {
            size_t ahead = 0;
            for (size_t other = 0; other < count && ahead <= rank; other++)
                ahead += shares[other] > shares[class] || (shares[other] == shares[class] && other < class);
            if (ahead == rank) printf("class %3zu  %.3f\n", class, shares[class]);
        }
    }

    tracelo_free_results(results);
    tracelo_free(program);
    free(pixels);
    return 0;
}
