#include "ring.h"

bool ring_push(struct ring *ring, const struct beat *beat)
{
    /* Relaxed: nobody else stores head. */
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
    /* Acquire, paired with ring_pop's release: the reader is done with a slot before its reuse. */
    uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
    if (head - tail >= RING_CAPACITY) {
        /* Relaxed: a count that guards no other memory. */
        atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
        return false;
    }
    ring->beats[head % RING_CAPACITY] = *beat;
    /* Release: whoever sees the new head sees the whole record. */
    atomic_store_explicit(&ring->head, head + 1, memory_order_release);
    return true;
}

bool ring_pop(struct ring *ring, struct beat *beat)
{
    /* Relaxed: nobody else stores tail. */
    uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_relaxed);
    /* Acquire, paired with ring_push's release: every record before head is complete. */
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_acquire);
    if (tail == head)
        return false;
    *beat = ring->beats[tail % RING_CAPACITY];
    /* Release: the copy above is over before the writer can see the slot as free. */
    atomic_store_explicit(&ring->tail, tail + 1, memory_order_release);
    return true;
}

uint64_t ring_dropped(struct ring *ring)
{
    /* Relaxed: a count that guards no other memory. */
    return atomic_load_explicit(&ring->dropped, memory_order_relaxed);
}

void ring_cancel(struct ring *ring, bool cancelled)
{
    /* Relaxed: the flag is the whole message. */
    atomic_store_explicit(&ring->cancelled, cancelled, memory_order_relaxed);
}

bool ring_cancelled(struct ring *ring)
{
    /* Relaxed: seeing the flag late costs one more round of work. */
    return atomic_load_explicit(&ring->cancelled, memory_order_relaxed);
}
