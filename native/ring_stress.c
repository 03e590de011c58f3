/* Races a writer against a reader and checks every record. Build with -fsanitize=thread:
 *
 *     cc -std=c11 -O1 -g -fsanitize=thread -pthread ring.c ring_stress.c && ./a.out
 *
 * The two are threads because ThreadSanitizer sees one process only. They synchronise through
 * the ring alone, so a missing ordering there is reported as a data race.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring.h"

#define RECORDS (50 * RING_CAPACITY)

static struct ring ring;
static uint64_t refusals; /* the writer's until it is joined */

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static struct beat numbered(int64_t number)
{
    return (struct beat){number, number % 5, ~number, 3 * number, (double)number};
}

static bool same(struct beat a, struct beat b)
{
    return a.job == b.job && a.activity == b.activity && a.done == b.done && a.total == b.total
           && a.time == b.time;
}

/* Offers each record until it is taken, then waits to be cancelled. */
static void *write_all(void *unused)
{
    for (int64_t number = 0; number < RECORDS; number++) {
        struct beat beat = numbered(number);
        for (; !ring_push(&ring, &beat); refusals++)
            sched_yield();
    }
    while (!ring_cancelled(&ring))
        sched_yield();
    return unused;
}

static void read_all(void)
{
    struct beat beat;
    for (int64_t number = 0; number < RECORDS; number++) {
        while (!ring_pop(&ring, &beat))
            sched_yield();
        require(same(beat, numbered(number)), "a record was torn, lost or repeated");
        /* Let the ring fill once, so that every run meets a full ring. */
        while (number == RECORDS / 2 && ring_dropped(&ring) == 0)
            sched_yield();
    }
    require(!ring_pop(&ring, &beat), "the ring gave more than it got");
}

int main(void)
{
    pthread_t writer;
    require(pthread_create(&writer, NULL, write_all, NULL) == 0, "the writer did not start");
    read_all();
    ring_cancel(&ring, true);
    pthread_join(writer, NULL);
    require(ring_dropped(&ring) == refusals, "drops were miscounted");
    printf("%d records intact\n", RECORDS);
    return 0;
}
