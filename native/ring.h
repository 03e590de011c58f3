/* A lock-free ring of progress records between two processes: one writer, one reader.
 *
 *            tail                      head
 *             v                         v
 *     | free  | published, not yet read | free, or being written |
 *
 * Only the writer moves head and only the reader moves tail. Both count records since the start
 * and never wrap in practice. A record exists once head has passed it, so a writer that dies
 * part-way leaves nothing to repair, and its successor carries on from the same head.
 *
 * Zeroed memory is an empty ring.
 */
#ifndef SHMTUNE_RING_H
#define SHMTUNE_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RING_CAPACITY 4096
#define CACHE_LINE 64

/* An atomic built on a lock would keep that lock in one process's private memory. */
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2 && ATOMIC_BOOL_LOCK_FREE == 2,
               "the ring needs lock-free atomics");

struct beat {
    int64_t job;
    int64_t activity;
    int64_t done;
    int64_t total;
    double time; /* seconds on the clock of Python's time.monotonic */
};

struct ring {
    /* Each side stores to a cache line of its own. */
    alignas(CACHE_LINE) atomic_ullong head;
    atomic_ullong dropped;
    alignas(CACHE_LINE) atomic_ullong tail;
    atomic_bool cancelled;
    alignas(CACHE_LINE) struct beat beats[RING_CAPACITY];
};

/* The writer's side. A push to a full ring counts a drop and returns false. */
bool ring_push(struct ring *ring, const struct beat *beat);
bool ring_cancelled(struct ring *ring);

/* The reader's side. A pop from an empty ring returns false. */
bool ring_pop(struct ring *ring, struct beat *beat);
uint64_t ring_dropped(struct ring *ring);
void ring_cancel(struct ring *ring, bool cancelled);

#endif
