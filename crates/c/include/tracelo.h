/* Loads and runs the programs that `tracelo compile` writes. Link with -ltracelo_c.
 *
 * A compiled program holds machine code, so load only one that you would trust as a library.
 *
 * A function that can fail returns an error, or NULL if all went well. The library makes every struct but
 * `tracelo_array`, and later releases may add fields at their ends. */
#ifndef TRACELO_H
#define TRACELO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tracelo_program tracelo_program;
typedef struct tracelo_cancellation tracelo_cancellation;

typedef struct {
    /* The cause: "Syntax" for a damaged file, "Unsupported" for another CPU or format version, "InvalidArgument", "Io",
     * "OutOfMemory", "Callback", "Type", "CheckFailed", "Cancelled" or "Internal". */
    const char *kind;
    const char *message;
} tracelo_error;

/* A dense row-major array or, without `data`, its type. An element that is narrower than a byte takes a whole one. */
typedef struct {
    /* "bool", "i8" to "i64", "u8" to "u64", "f16", "bf16", "f32", "f64", "c64", "c128", "i4", "f8E4M3FN" and so on. */
    const char *dtype;
    size_t rank;
    const size_t *shape;
    size_t bytes;
    const void *data;
} tracelo_array;

typedef struct {
    uint16_t id;
    /* Whether values go to the host. Otherwise they come from it. */
    bool is_send;
    /* NULL if it carries only a token. */
    const tracelo_array *type;
} tracelo_channel;

/* A symbolic extent, and the values that it may have. */
typedef struct {
    const char *name;
    size_t least;
    size_t most;
} tracelo_bound;

/* A function, for inputs of one set of types or for all up to some bounds. Several may have the same name. An extent that
 * varies is given as the most that it can be. */
typedef struct {
    const char *name;
    /* The instruction set whose code was chosen, such as "avx2". */
    const char *instruction_set;
    /* The memory that a call allocates. */
    size_t peak_bytes;
    size_t input_count;
    const tracelo_array *inputs;
    size_t result_count;
    const tracelo_array *results;
    /* Each channel needs a callback before a call. */
    size_t channel_count;
    const tracelo_channel *const *channels;
    /* The names that `tracelo_bind` takes for it. */
    size_t callback_count;
    const char *const *callbacks;
    /* The name of each input and of each result: its path through the exported trees, such as "ids" or "1.keys". */
    const char *const *input_names;
    const char *const *result_names;
    size_t bound_count;
    const tracelo_bound *const *bounds;
} tracelo_entry;

typedef struct {
    size_t count;
    const tracelo_array *arrays;
} tracelo_results;

/* Reads the operands, which last until it returns, and fills `results[i]`, which is zeros of `result_types[i]`. It returns
 * NULL, or a message that fails the call and that is copied at once. It runs on the thread that called `tracelo_run`, and
 * must neither throw nor jump out. */
typedef const char *(*tracelo_callback)(void *context, const tracelo_array *operands, size_t operand_count,
                                        const tracelo_array *result_types, void *const *results, size_t result_count);

/* Reads a file, checks it, and takes the best code in it that this CPU can run. A call uses at most `threads` threads, or
 * all cores for 0. Once it is loaded, nothing that happens to the file affects the program. */
tracelo_error *tracelo_load(const char *path, size_t threads, tracelo_program **program);

/* Like `tracelo_load`, but maps the file, so that the processes that load it share its weights. As with a shared library, the
 * file may then be replaced, but writing to it changes the program's results or ends the process. */
tracelo_error *tracelo_load_shared(const char *path, size_t threads, tracelo_program **program);

size_t tracelo_entry_count(const tracelo_program *program);

/* Returns an entry point, which lasts as long as the program, or NULL for a position past the last. */
const tracelo_entry *tracelo_entry_at(const tracelo_program *program, size_t position);

/* Has a function serve the callbacks or custom calls of this name. No call of the program may be running. */
tracelo_error *tracelo_bind(tracelo_program *program, const char *name, tracelo_callback callback, void *context);

/* Has a function serve channels. It runs once for each full set of operands, which come from the `sends`, and its results
 * go to the `recvs`. */
tracelo_error *tracelo_bind_channels(tracelo_program *program, const uint16_t *sends, size_t send_count,
                                     const uint16_t *recvs, size_t recv_count, tracelo_callback callback, void *context);

/* Runs the entry point that has this name and takes inputs of these types. The inputs are read in place, and never
 * written. Any number of threads may run one program at once. */
tracelo_error *tracelo_run(const tracelo_program *program, const char *name, const tracelo_array *inputs,
                           size_t input_count, tracelo_results **results);

/* Makes a handle by which any thread can stop calls. */
tracelo_cancellation *tracelo_new_cancellation(void);

/* Like `tracelo_run`, but fails with the kind "Cancelled" within milliseconds once the handle is cancelled, also in the
 * middle of a loop. The program stays usable. Any number of calls may share a handle. */
tracelo_error *tracelo_run_cancellable(const tracelo_program *program, const char *name, const tracelo_array *inputs,
                                       size_t input_count, const tracelo_cancellation *cancellation,
                                       tracelo_results **results);

/* Like `tracelo_run`, for a function that keeps state between calls. `*state` is NULL or the results of an earlier call, which
 * this frees and replaces by its own. An input that is one of their arrays is updated in place, if the function was compiled
 * to donate it. `cancellation` may be NULL.
 *
 * If the inputs are refused, `*state` stays as it is. If the call fails once it has started, the state may have been half
 * updated, so it is freed and `*state` is NULL. */
tracelo_error *tracelo_run_with_state(const tracelo_program *program, const char *name, const tracelo_array *inputs,
                                      size_t input_count, const tracelo_cancellation *cancellation,
                                      tracelo_results **state);

/* Stops the handle's calls, now and in future, and does not wait for them. A signal handler may call it. */
void tracelo_cancel(const tracelo_cancellation *cancellation);

/* Each of these functions accepts NULL. Results may outlive their inputs and their program. */
void tracelo_free(tracelo_program *program);
void tracelo_free_results(tracelo_results *results);
void tracelo_free_cancellation(tracelo_cancellation *cancellation);
void tracelo_free_error(tracelo_error *error);

#ifdef __cplusplus
}
#endif

#endif
