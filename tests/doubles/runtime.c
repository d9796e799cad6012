#include "runtime.h"

struct context contexts[DEVICES];
thread_local struct context *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct stream *streams;
static struct range *ranges;

int enter(void)
{
    assert(current && current->retained > 0);
    return current->error;
}

_Atomic uint64_t allocated_bytes;

bool shares_memory(void)
{
    return getenv("DOUBLE_SHARES_MEMORY");
}

bool within(const void *start, size_t nbytes, bool pinned)
{
    pthread_mutex_lock(&lock);
    struct range *r = ranges;
    while (r && !(r->owner == (pinned ? NULL : current) && (const char *)start >= r->start &&
                  (const char *)start + nbytes <= r->start + r->nbytes))
        r = r->next;
    pthread_mutex_unlock(&lock);
    return r;
}

bool find_range(const void *address, struct range *range)
{
    pthread_mutex_lock(&lock);
    struct range *r = ranges;
    while (r && !((const char *)address >= r->start && (const char *)address < r->start + r->nbytes))
        r = r->next;
    if (r)
        *range = *r;
    else if (shares_memory())
        *range = (struct range){.nbytes = DEVICE_BIT, .owner = &contexts[0]};
    pthread_mutex_unlock(&lock);
    return r || shares_memory();
}

char *reach(uint64_t address, size_t nbytes)
{
    char *memory = (char *)(address ^ DEVICE_BIT);
    assert(address & DEVICE_BIT && (shares_memory() || within(memory, nbytes, false) || within(memory, nbytes, true)));
    return memory;
}

void add_range(void *start, size_t nbytes, bool pinned)
{
    struct range *r = malloc(sizeof(*r));
    pthread_mutex_lock(&lock);
    *r = (struct range){start, nbytes, pinned ? NULL : current, ranges};
    ranges = r;
    pthread_mutex_unlock(&lock);
}

void remove_range(void *start)
{
    pthread_mutex_lock(&lock);
    struct range **link = &ranges, *r;
    while ((r = *link) && r->start != start)
        link = &r->next;
    assert(r);
    *link = r->next;
    allocated_bytes -= r->owner ? r->nbytes : 0;
    pthread_mutex_unlock(&lock);
    free(r);
}

uint64_t device_alloc(size_t nbytes)
{
    const char *limit = getenv("DOUBLE_MEMORY_MIB");
    if (limit && nbytes > strtoull(limit, NULL, 10) * RD_MIB)
        return 0;
    void *memory = aligned_alloc(256, rd_round_up(nbytes, 256));
    memset(memory, 0xa5, rd_min(nbytes, 2 * RD_MIB)); /* Nothing may count on zeros. */
    add_range(memory, nbytes, false);
    allocated_bytes += nbytes;
    return (uintptr_t)memory | DEVICE_BIT;
}

void device_free(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct stream *all = streams;
    pthread_mutex_unlock(&lock);
    for (; all; all = all->next)
        if (all->context == current && !all->capture)
            stream_sync(all);
    char *memory = reach(address, 0);
    remove_range(memory);
    free(memory);
}

static void *serve(void *arg)
{
    struct stream *s = arg;
    current = s->context;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!s->first)
            pthread_cond_wait(&changed, &lock);
        struct task *task = s->first;
        s->first = task->next;
        pthread_mutex_unlock(&lock);
        rd_sleep_ns(20000); /* So that nothing is done by the time its call returns. */
        if (!current->error)
            task->run(task);
        free(task);
        pthread_mutex_lock(&lock);
        s->done++;
        s->sound += !current->error;
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

struct stream *stream_create(void)
{
    enter();
    struct stream *s = calloc(1, sizeof(*s));
    s->context = current;
    pthread_mutex_lock(&lock);
    s->next = streams;
    streams = s;
    pthread_mutex_unlock(&lock);
    pthread_create(&s->thread, NULL, serve, s);
    return s;
}

bool stream_is_idle(struct stream *s)
{
    pthread_mutex_lock(&lock);
    bool idle = s->done == s->queued;
    pthread_mutex_unlock(&lock);
    return idle;
}

int stream_sync(struct stream *s)
{
    assert(!s->capture);
    pthread_mutex_lock(&lock);
    for (uint64_t queued = s->queued; s->done < queued;)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return enter();
}

int enqueue(struct stream *s, struct task task)
{
    assert(s && s->context == current);
    int error = enter();
    if (error)
        return error;
    if (s->capture) {
        if (s->capture->count == s->capture->capacity) {
            s->capture->capacity = 2 * s->capture->capacity + 16;
            struct task *tasks = realloc(s->capture->tasks, s->capture->capacity * sizeof(task));
            assert(tasks);
            s->capture->tasks = tasks;
        }
        s->capture->tasks[s->capture->count++] = task;
        return 0;
    }
    if (shares_memory()) {
        task.run(&task);
        return 0;
    }
    struct task *copy = memcpy(malloc(sizeof(task)), &task, sizeof(task));
    pthread_mutex_lock(&lock);
    *(s->first ? &s->last->next : &s->first) = copy;
    s->last = copy;
    s->queued++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* The memory must still be there when the work runs. */
void run_copy(struct task *t)
{
    assert(within(t->to, t->count, false) || within(t->to, t->count, true));
    memcpy(t->to, t->from, t->count);
}

void run_fill(struct task *t)
{
    for (uint64_t i = 0; i < t->count; i++)
        memcpy(t->to + 4 * i, &t->value, 4);
}

void run_slow_fill(struct task *t)
{
    rd_sleep_ns(100 * RD_MS);
    run_fill(t);
}

void run_function(struct task *t)
{
    t->function(t->to);
}

void run_fault(struct task *t)
{
    if (t->function)
        t->function(t->to);
    current->error = (int)t->value;
}

struct event *event_create(void)
{
    enter();
    struct event *e = calloc(1, sizeof(*e));
    e->context = current;
    return e;
}

int event_record(struct event *e, struct stream *s)
{
    assert(!s->capture && s->context == current && e->context == current);
    pthread_mutex_lock(&lock);
    e->stream = s;
    e->after = s->queued;
    pthread_mutex_unlock(&lock);
    return enter();
}

int event_query(struct event *e, int *fired)
{
    assert(e->stream && e->context == current); /* A real one would call an unrecorded event complete. */
    pthread_mutex_lock(&lock);
    *fired = e->stream->sound >= e->after;
    pthread_mutex_unlock(&lock);
    return enter();
}
