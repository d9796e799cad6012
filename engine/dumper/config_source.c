#include "dumper/config_source.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/json.h"
#include "channel/exceptions.h"

#define LOOK_PERIOD_NS (250 * RD_MS) /* This finds the edits that inotify cannot see, such as another machine's. */
#define PATIENCE_NS (250 * RD_MS)

struct rd_config_source {
    _Atomic bool has_news;

    pthread_mutex_t lock;
    struct rd_config_news news;
    struct rd_config *to_follow; /* For the thread: a copy of the latest config that was given, */
    bool follow_changed;         /* or NULL if that has no file. */

    _Atomic bool started;
    pthread_t thread;
    int inotify_fd;                /* Negative where there is none to be had. */
    _Atomic bool inotify_sees_all; /* Otherwise every step asks the thread to look. */
    _Atomic uint32_t looks_wanted; /* Both are futexes. */
    _Atomic uint32_t looks_done;
    _Atomic bool stopping;
    _Atomic int owners; /* The dumper, and the thread. */
};

struct rd_config_source *rd_config_source_create(void)
{
    struct rd_config_source *source = calloc(1, sizeof(*source));
    if (source)
        *source = (struct rd_config_source){.lock = PTHREAD_MUTEX_INITIALIZER, .inotify_fd = -1, .owners = 1};
    return source;
}

static void disown(struct rd_config_source *source)
{
    if (atomic_fetch_sub_explicit(&source->owners, 1, memory_order_acq_rel) > 1) /* OWNER: the last one frees. */
        return;
    rd_config_destroy(source->news.config);
    rd_config_destroy(source->to_follow);
    rd_fd_close(source->inotify_fd);
    free(source);
}

/* Do now whatever file I/O the config will need, so that the step which takes it need not. */
static void prepare(const struct rd_config *config)
{
    if (config->rules.scene == RD_SCENE_DETAIL)
        rd_stacks_enable();
}

static const char *path_of_layer(const struct rd_config *config, size_t layer)
{
    return rd_json_text(json_array_get(config->layers, layer), "path");
}

static bool has_files(const struct rd_config *config)
{
    for (size_t i = 0; i < json_array_size(config->layers); i++)
        if (path_of_layer(config, i))
            return true;
    return false;
}

/* The config thread */

/* A file that is replaced or removed loses a link, which is an IN_ATTRIB. A symbolic link is watched too. */
static bool watch_files(int inotify_fd, const struct rd_config *config)
{
    const uint32_t changes = IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF;
    bool all_watched = true;
    for (size_t i = 0; i < json_array_size(config->layers); i++) {
        const char *path = path_of_layer(config, i);
        if (!path)
            continue;
        all_watched &= inotify_add_watch(inotify_fd, path, changes) >= 0;
        all_watched &= inotify_add_watch(inotify_fd, path, changes | IN_DONT_FOLLOW) >= 0;
    }
    return all_watched;
}

/* Take the edits into *followed, and put a copy of the result in `news`. */
static void read_edits(struct rd_config **followed, struct rd_config_news *news)
{
    bool changed = false;
    for (size_t i = 0; i < json_array_size((*followed)->layers); i++) {
        struct rd_config *edited;
        int rc = rd_config_reload(*followed, &edited, &news->problem);
        if (rc == 0)
            break;
        if (rc < 0)
            continue;
        edited->has_environment = true;
        rd_config_destroy(*followed);
        *followed = edited;
        changed = true;
    }
    if (changed && rd_config_for_dumper(&news->config, *followed, &news->problem) == 0)
        prepare(news->config);
}

static void publish_edits(struct rd_config_source *source, struct rd_config_news *news)
{
    pthread_mutex_lock(&source->lock);
    if (!source->follow_changed) { /* Otherwise the program has replaced the config that these were edits of. */
        source->news.problem = news->problem; /* An earlier problem may have been a file that was half written. */
        if (news->config) {
            struct rd_config *replaced = source->news.config;
            source->news.config = news->config;
            news->config = replaced;
        }
        rd_relaxed_store(&source->has_news, true);
    }
    pthread_mutex_unlock(&source->lock);
    rd_config_destroy(news->config);
}

static void look(struct rd_config_source *source, struct rd_config **followed)
{
    pthread_mutex_lock(&source->lock);
    if (source->follow_changed) {
        rd_config_destroy(*followed);
        *followed = source->to_follow;
        source->to_follow = NULL;
        source->follow_changed = false;
    }
    pthread_mutex_unlock(&source->lock);

    /* The watches come first, so that no edit falls between them and the look. */
    rd_relaxed_store(&source->inotify_sees_all, !*followed || watch_files(source->inotify_fd, *followed));
    struct rd_config_news news = {};
    if (*followed)
        read_edits(followed, &news);
    if (news.config || news.problem.code)
        publish_edits(source, &news);
}

static void *run_thread(void *arg)
{
    struct rd_config_source *source = arg;
    struct rd_config *followed = NULL;
    for (;;) {
        uint32_t ticket = atomic_load_explicit(&source->looks_wanted, memory_order_acquire); /* LOOK */
        if (rd_relaxed_load(&source->stopping))
            break;
        look(source, &followed);
        atomic_store_explicit(&source->looks_done, ticket, memory_order_release); /* LOOKED: pairs with await_look. */
        rd_futex_wake(&source->looks_done);
        rd_futex_wait(&source->looks_wanted, ticket, rd_now_ns() + LOOK_PERIOD_NS);
    }
    rd_config_destroy(followed);
    disown(source);
    return NULL;
}

/* Callers */

static uint32_t ask_for_look(struct rd_config_source *source)
{
    uint32_t ticket = atomic_fetch_add_explicit(&source->looks_wanted, 1, memory_order_release) + 1; /* LOOK */
    rd_futex_wake(&source->looks_wanted);
    return ticket;
}

/* A stall costs one wait. After that the thread is still behind, and nobody waits for it until it has caught up. */
static void await_look(struct rd_config_source *source)
{
    bool behind = rd_relaxed_load(&source->looks_done) != rd_relaxed_load(&source->looks_wanted);
    uint32_t ticket = ask_for_look(source);
    uint64_t deadline_ns = behind ? 0 : rd_now_ns() + PATIENCE_NS;
    for (;;) {
        uint32_t done = atomic_load_explicit(&source->looks_done, memory_order_acquire); /* LOOKED */
        if ((int32_t)(done - ticket) >= 0 || rd_now_ns() >= deadline_ns)
            return;
        rd_futex_wait(&source->looks_done, done, deadline_ns);
    }
}

/* The caller holds the lock. */
static int start_thread(struct rd_config_source *source, struct rd_error *err)
{
    if (source->inotify_fd < 0) {
        rd_placeholders_place();
        source->inotify_fd = rd_fd_keep(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
        rd_placeholders_remove();
    }
    rd_relaxed_add(&source->owners, 1);
    int rc = rd_thread_start(&source->thread, "ringdump-config", run_thread, source);
    if (rc < 0) {
        rd_relaxed_add(&source->owners, -1);
        return rd_fail_os(err, rc, "start the thread that follows the config's file");
    }
    atomic_store_explicit(&source->started, true, memory_order_release); /* STARTED: publishes `inotify_fd`. */
    return 0;
}

static bool is_started(struct rd_config_source *source)
{
    return atomic_load_explicit(&source->started, memory_order_acquire); /* STARTED */
}

int rd_config_source_give(struct rd_config_source *source, struct rd_config *config, struct rd_error *err)
{
    prepare(config);
    struct rd_config *to_follow = NULL;
    int rc = has_files(config) ? rd_config_for_dumper(&to_follow, config, err) : 0;
    bool follows_files = to_follow != NULL;

    pthread_mutex_lock(&source->lock);
    if (follows_files && !is_started(source))
        rc = start_thread(source, err);
    if (rc == 0) {
        rd_config_destroy(source->news.config);
        rd_config_destroy(source->to_follow);
        source->news = (struct rd_config_news){.config = config};
        source->to_follow = to_follow;
        source->follow_changed = true;
        rd_relaxed_store(&source->has_news, true);
    }
    pthread_mutex_unlock(&source->lock);

    if (rc < 0) {
        rd_config_destroy(config);
        rd_config_destroy(to_follow);
    } else if (follows_files) {
        await_look(source); /* Then the files are watched before the caller can edit them. */
    }
    return rc;
}

static bool inotify_has_events(struct rd_config_source *source)
{
    char events[4096];
    bool any = false;
    while (read(source->inotify_fd, events, sizeof(events)) > 0)
        any = true;
    return any;
}

bool rd_config_source_has_news(struct rd_config_source *source)
{
    if (is_started(source) && (inotify_has_events(source) || !rd_relaxed_load(&source->inotify_sees_all)))
        await_look(source);
    return rd_relaxed_load(&source->has_news); /* The lock orders the news itself. */
}

void rd_config_source_take(struct rd_config_source *source, struct rd_config_news *news)
{
    pthread_mutex_lock(&source->lock);
    *news = source->news;
    source->news.config = NULL;
    source->news.problem.code = 0;
    rd_relaxed_store(&source->has_news, false);
    pthread_mutex_unlock(&source->lock);
}

void rd_config_source_destroy(struct rd_config_source *source)
{
    if (!source)
        return;
    if (is_started(source)) {
        rd_relaxed_store(&source->stopping, true);
        ask_for_look(source);
        struct timespec deadline = rd_timespec(rd_clock_ns(CLOCK_REALTIME) + PATIENCE_NS);
        if (pthread_timedjoin_np(source->thread, NULL, &deadline) != 0)
            pthread_detach(source->thread);
    }
    disown(source);
}
