// What Debian's build of LLVM takes from versions of glibc after 2.28.

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

// The C++ library counts references without atomics while this is set. Zero is always safe.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
    uint32_t bits;
    if (getentropy(&bits, sizeof bits) != 0) abort();
    return bits;
}

// LLVM asks only to report memory beside its timers, and takes zero to mean that the system does not tell.
struct mallinfo2 {
    size_t counts[10];
};

struct mallinfo2 mallinfo2(void) {
    return (struct mallinfo2){0};
}
