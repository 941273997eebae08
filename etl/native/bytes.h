// Looking at 16 bytes at a time, with the vector types that GCC and Clang have on every processor.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are numbered from the low end of a word");
_Static_assert(sizeof(void *) == 8, "Python passes addresses as int64s");

#define copy __builtin_memcpy

enum { STEP = 16 };

typedef uint8_t Byte;
typedef Byte Vector __attribute__((vector_size(STEP)));
typedef char Matches __attribute__((vector_size(STEP)));

// Never reads past `end`. What lies there counts as zeros.
static inline Vector load(const Byte *at, const Byte *end) {
    Vector bytes = {0};
    if (__builtin_expect(end - at >= STEP, 1)) {
        copy(&bytes, at, STEP);
        return bytes;
    }
    Byte last[STEP] = {0};
    copy(last, at, (size_t)(end - at));
    copy(&bytes, last, STEP);
    return bytes;
}

// The position of the first match, or STEP.
static inline int first(Matches matches) {
#ifdef __SSE2__
    return __builtin_ctz((unsigned)__builtin_ia32_pmovmskb128(matches) | 1u << STEP);
#else
    uint64_t halves[2];
    copy(halves, &matches, STEP);
    return halves[0] ? __builtin_ctzll(halves[0]) / 8 : halves[1] ? 8 + __builtin_ctzll(halves[1]) / 8 : STEP;
#endif
}

// Moves `at` to the first byte for which `test` holds, or to `end`. The test is an expression in `bytes`.
#define SKIP_TO(at, end, test)                         \
    for (int skipped = STEP; skipped == STEP;) {       \
        Vector bytes = load(at, end);                  \
        skipped = first((Matches)(test));              \
        if (__builtin_expect(skipped > end - at, 0)) { \
            at = end;                                  \
            break;                                     \
        }                                              \
        at += skipped;                                 \
    }

// Copies in whole steps where it can, so `out` needs two of them to spare. The source may be read up to
// `end`.
static inline Byte *append(Byte *out, const Byte *from, size_t size, const Byte *end) {
    if (size <= 2 * STEP && end - from >= 2 * STEP) {
        copy(out, from, 2 * STEP);
    } else if (size) {
        copy(out, from, size);
    }
    return out + size;
}

static inline bool is_digit(Byte byte) { return (Byte)(byte - '0') < 10; }

// Arrow leaves the bitmap out where no value is null.
static inline bool is_valid(const Byte *bitmap, int64_t row) {
    return !bitmap || bitmap[row / 8] >> row % 8 & 1;
}

// Past a line end of any kind, or at the end of the text; NULL if something else is there.
static inline const Byte *after_line_end(const Byte *at, const Byte *end) {
    if (at == end) return at;
    if (*at == '\n') return at + 1;
    if (*at != '\r') return NULL;
    return at + 1 + (end - at > 1 && at[1] == '\n');
}
