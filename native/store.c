#include "store.h"

#include <stdatomic.h>

/* An atomic built on a lock would keep that lock in one process's private memory. */
_Static_assert(ATOMIC_INT_LOCK_FREE == 2 && ATOMIC_LLONG_LOCK_FREE == 2,
               "the store needs lock-free atomics");

/* An atomic add waits for its cache line, so lines are asked for this many keys early. */
#define AHEAD 16

/* Relaxed, both the load and the exchange: a value publishes no other memory, and the exchange
 * fails if the load was stale. It compares bits, so a NaN does not make it spin. */
#define DEFINE_PUSH(name, type)                                                                  \
    void name(void *memory, size_t size, const int64_t *keys, const void *deltas, size_t count)  \
    {                                                                                            \
        _Atomic type *values = memory;                                                           \
        for (size_t i = 0; i < count; i++) {                                                     \
            uint64_t key = keys[i], later = keys[i + AHEAD < count ? i + AHEAD : i];             \
            if (later < size)                                                                    \
                __builtin_prefetch(values + later, 1);                                           \
            if (key >= size)                                                                     \
                continue;                                                                        \
            type delta = ((const type *)deltas)[i];                                              \
            type seen = atomic_load_explicit(values + key, memory_order_relaxed);                \
            while (!atomic_compare_exchange_weak_explicit(                                       \
                values + key, &seen, seen + delta, memory_order_relaxed, memory_order_relaxed))  \
                ;                                                                                \
        }                                                                                        \
    }

DEFINE_PUSH(store_push_float32, float)
DEFINE_PUSH(store_push_float64, double)
/* Unsigned, so that a sum wraps as NumPy's does. */
DEFINE_PUSH(store_push_int32, uint32_t)
DEFINE_PUSH(store_push_int64, uint64_t)
