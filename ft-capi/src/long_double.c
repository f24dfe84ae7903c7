/* Arithmetic on `long double`, which Rust lacks. Operands need not be aligned. */
#include <string.h>

const size_t long_double_size = sizeof(long double);

#define OPERATOR(name, type, expression)                                                           \
    void name(void *result, const void *lower, const void *higher) {                               \
        type a, b;                                                                                 \
        memcpy(&a, lower, sizeof a);                                                               \
        memcpy(&b, higher, sizeof b);                                                              \
        a = expression;                                                                            \
        memcpy(result, &a, sizeof a);                                                              \
    }

OPERATOR(long_double_sum, long double, a + b)
OPERATOR(long_double_product, long double, a * b)
OPERATOR(long_complex_sum, long double _Complex, a + b)
OPERATOR(long_complex_product, long double _Complex, a * b)

/* -1, 0 or 1, or else 2 if the two are not ordered. */
int long_double_compare(const void *left, const void *right) {
    long double a, b;
    memcpy(&a, left, sizeof a);
    memcpy(&b, right, sizeof b);
    return a < b ? -1 : a > b ? 1 : a == b ? 0 : 2;
}
