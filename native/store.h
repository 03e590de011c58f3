/* Adds to values that other threads and processes add to as well, and loses nothing.
 *
 * Each add is one atomic step on one value. There is no lock, so a writer that dies blocks nobody.
 */
#ifndef SHMTUNE_STORE_H
#define SHMTUNE_STORE_H

#include <stddef.h>
#include <stdint.h>

/* values[keys[i]] += deltas[i] for each i below count. Keys outside 0 .. size - 1 are skipped:
 * the caller has checked them, but they may lie in memory that someone else can write. */
typedef void store_push(void *values, size_t size, const int64_t *keys, const void *deltas,
                        size_t count);

store_push store_push_float32, store_push_float64, store_push_int32, store_push_int64;

#endif
